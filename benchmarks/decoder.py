"""A published decoder as an embedder, and what texts gain by sharing their first tokens, as a causal reranker's do."""

import random
from collections.abc import Iterator
from functools import partial

from bytemill.runtime.text_model import TextModel

from .peers.llama import llama
from .prose import sentences, workloads
from .report import Table, figure
from .settings import Settings
from .text import converted, downloaded, embed_all, race_model
from .timing import Contender, interleave

NAME, SOURCE = "smollm2", "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
DOCUMENTS, DOCUMENT_TOKENS, PREFIX_TOKENS = 20, 100, (80, 300)
RACE_NOTE = (
    "SmolLM2-135M's last token, in tokens a second, and the mean cosine with float32. The peers take texts sorted by "
    "length, in the batch size that is fastest for each. ONNX Runtime is in int8, and OpenVINO has the float32 file."
)
PREFIX_NOTE = (
    f"Milliseconds for {DOCUMENTS} texts of {DOCUMENT_TOKENS} tokens after one prefix, such as a reranker's "
    "instruction and query: in one request, which computes the prefix once, and in a request each."
)


def prose(model: TextModel, tokens: int, seed: int) -> str:
    text = " ".join(random.Random(seed).sample(sentences(), tokens // 4))
    return " " + model.front_end.decode([piece.id for piece in model.front_end.pieces(text)[:tokens]])


def time_prefix(table: Table, model: TextModel, tokens: int, settings: Settings) -> None:
    texts = [prose(model, tokens, -1) + prose(model, DOCUMENT_TOKENS, seed + 2) for seed in range(DOCUMENTS)]
    embed = partial(embed_all, lambda some: model.run({"text": some})["embedding"])
    requests = {"together": [texts], "alone": [[text] for text in texts]}
    contenders = {how: Contender(partial(embed, some)) for how, some in requests.items()}
    if len({contender.result().tobytes() for contender in contenders.values()}) > 1:
        raise SystemExit("sharing a prefix changed the bits")
    seconds = interleave(contenders, settings, turn_seconds=0)
    table.add({"Row": f"prefix of {tokens}"} | {how: figure(1e3 * time) for how, time in seconds.items()})


def run(settings: Settings) -> Iterator[Table]:
    if not (folder := downloaded(SOURCE)):
        return
    race, prefixes = Table("decoder", RACE_NOTE), Table("shared_prefix", PREFIX_NOTE)
    race_model(race, NAME, folder, "int8", workloads(), settings, llama)
    yield race
    model = converted(folder, "int8", settings.output / "text" / f"{NAME}.int8.onnx")
    for tokens in PREFIX_TOKENS:
        if settings.wants(f"prefix of {tokens}"):
            time_prefix(prefixes, model, tokens, settings)
    yield prefixes
