"""The words that a model expects around its texts, from its chat template.

The template is a program, so it runs only here, in jinja2's sandbox. A few probes show where it puts the texts.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, NoReturn

from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder, missing, within
from bytemill.errors import UnsupportedModel
from bytemill.inputs.description import Frame, Slot

_FILE, _SETTINGS = "chat_template.jinja", "tokenizer_config.json"
_MOST_CHARACTERS = 2**16
# A template must do the same to these as to any text.
_PROBES = ("a", "\n Two <b>'Words'</b> & {é}\n\n\"</think>\" \t", "a long text " * 400)
_STRUCTURED = ("content[0]", ".type", "'type'", '"type"', "message.content[")


class Chat(NamedTuple):
    """A template and its variables. If it `is_structured`, a message holds a list of parts in place of a string."""

    template: str
    variables: dict[str, Any]
    is_structured: bool


def chat_files(folder: Folder, subfolder: str) -> list[str]:
    return [*filter(folder.has, [within(subfolder, _FILE)])]


def chat_in(folder: Folder, subfolder: str, variables: dict[str, Any], form: str = "auto") -> Chat | None:
    """The folder's template, if it has one. `form` is the format that sentence-transformers gives to messages."""
    settings = folder.config(within(subfolder, _SETTINGS), optional=True)
    template = settings.values.get("chat_template")
    if isinstance(template, list):
        named = (Config(f"a chat_template in {settings.file}", entry) for entry in template)
        template = next((entry.get("template", "") for entry in named if entry.get("name", "") == "default"), None)
    template = next(map(folder.text, chat_files(folder, subfolder)), template)
    if not isinstance(template, str):
        return None
    specials = {
        key: token.get("content") if isinstance(token, dict) else token
        for key, token in settings.values.items()
        if key.endswith("_token") and isinstance(token, str | dict)
    }
    is_structured = any(sign in template for sign in _STRUCTURED) if form == "auto" else form == "structured"
    return Chat(template, {"add_generation_prompt": False} | specials | variables, is_structured)


def saved_chat(folder: Folder, subfolder: str, settings: Config) -> Chat | None:
    """The template, if the `settings` of sentence-transformers' Transformer module say that texts go through it."""
    (processing := settings.section("processing_kwargs")).refuse_others(["chat_template"])
    variables = processing.section("chat_template")
    variables.require({"restore_suffix": True, **dict.fromkeys(("max_length", "truncation", "continue_final_message"))})
    if "message" not in (modalities := settings.section("modality_config")):
        return None
    form = modalities.section("message").choice("format", ("auto", "flat", "structured"), "auto")
    if chat := chat_in(folder, subfolder, variables.values, form):
        return chat
    raise missing(within(subfolder, _FILE))


def frames_of(chat: Chat, takes_pairs: bool) -> tuple[Frame, Frame | None]:
    """Without a prompt, and with one if the template allows it.

    The messages are those of sentence-transformers: a prompt is the system's, and a pair is a query and a document.
    """
    render = _renderer(chat)
    roles = {"query": "query", "text": "document"} if takes_pairs else {"text": "user"}
    plain, prompted = _frame(render, roles), None
    with suppress(UnsupportedModel):
        prompted = _frame(render, {"prompt": "system"} | roles)
    return plain, prompted


def _frame(render: Callable[[dict[str, str]], str], roles: dict[str, str]) -> Frame:
    def with_texts(texts: dict[str, str]) -> str:
        return render({role: texts[name] for name, role in roles.items()})

    marks = {name: f"\ue000{name}\ue001" for name in roles}
    *parts, end = re.split("\ue000(prompt|query|text)\ue001", bare := with_texts(marks))
    names: list[Any] = parts[1::2]
    if names.count("text") != 1 or ("query" in roles and "query" not in names) or len(names) > 8:
        wanted = " and ".join(role for name, role in roles.items() if name != "prompt")
        raise UnsupportedModel(f"the model's chat template must write out the messages with the roles {wanted}")
    trims = {name: with_texts(marks | {name: f" {marks[name]} "}) == bare for name in roles}
    slots = (Slot(before=before, name=name, trims=trims[name]) for before, name in zip(parts[::2], names, strict=True))
    frame = Frame(slots=tuple(slots), end=end)
    for probe in _PROBES:
        texts = {"prompt": probe, "query": probe.swapcase(), "text": probe}
        before, text, after = frame.filled(**texts)
        if before + text + after != with_texts(texts):
            raise UnsupportedModel("the model's chat template does more to a text than to place it and trim it")
    return frame


def _renderer(chat: Chat) -> Callable[[dict[str, str]], str]:
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    def render(messages: dict[str, str]) -> str:
        listed = [
            {"role": role, "content": [{"type": "text", "text": text}] if chat.is_structured else text}
            for role, text in messages.items()
        ]
        written = ""
        try:
            for piece in compiled().generate(chat.variables | {"messages": listed, "raise_exception": refuse}):
                if len(written := written + piece) > _MOST_CHARACTERS:
                    refuse(f"it writes more than {_MOST_CHARACTERS:,} characters")
        except Exception as error:
            raise UnsupportedModel(f"the model's chat template failed: {error!s:.200}") from None
        return written

    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    compiled = cache(lambda: sandbox.from_string(chat.template))
    return render
