"""What a decoder is for, where sentence-transformers has not saved that with it. Its config.json does not say."""

import re
from dataclasses import replace

from bytemill.conversion.sources.chat_templates import Chat, chat_files, chat_in
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.sources.sentence_modules import Modules

PRESUMED_ANSWERS = "yes", "no"
# The words that Qwen3-Reranker was trained with. They are in its README, and not among its files.
_QWEN3_RERANKER = Chat(
    """\
<|im_start|>system
Judge whether the Document meets the requirements based on the Query and the Instruct provided. \
Note that the answer can only be "yes" or "no".<|im_end|>
<|im_start|>user
<Instruct>: {{ messages[0].content if messages[2:] else instruction }}
<Query>: {{ messages[-2].content }}
<Document>: {{ messages[-1].content }}<|im_end|>
<|im_start|>assistant
{{ "<think>\\n\\n</think>\\n\\n" }}""",
    {"instruction": "Given a web search query, retrieve relevant passages that answer the query"},
    is_structured=False,
)


def with_purpose(modules: Modules, folder: Folder, class_name: str, is_causal: bool) -> Modules:
    """A language model ranks by "yes" and "no" if its template is for that, or it is Qwen3. Another one embeds.

    A classifier gets a template only if that is written for ranking, or it is named as a copy of Qwen3-Reranker.
    """
    if modules.pooling or modules.answers or modules.chat:
        return modules
    chat = chat_in(folder, modules.path, {})
    if chat and not all(re.search(f"[\"']{role}[\"']", chat.template) for role in ("query", "document")):
        chat = None
    files, is_qwen3 = modules.files + chat_files(folder, modules.path), class_name.startswith("Qwen3")
    if class_name.endswith("ForCausalLM"):
        if chat or is_qwen3:
            return replace(modules, files=files, chat=chat or _QWEN3_RERANKER, answers=PRESUMED_ANSWERS)
        return replace(modules, files=files, usual_pooling="last" if is_causal else "mean")
    if not class_name.endswith("ForSequenceClassification"):
        return modules
    is_copy = is_qwen3 and "qwen3-reranker" in (folder.hub_name or "/".join(folder.root.parts[-2:])).lower()
    return replace(modules, files=files, chat=chat or (_QWEN3_RERANKER if is_copy else None))
