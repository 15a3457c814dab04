"""A published decoder as an embedder, and what texts gain by sharing their first tokens, as a causal reranker's do."""

import random
from collections.abc import Iterator
from functools import partial

from bytemill.runtime.text_model import TextModel

from .peers.llama import llama
from .prose import sentences, workloads
from .report import Table, figure
from .settings import Settings
from .text import converted, downloaded, embed, embed_all, race_model, table_for
from .timing import Contender, interleave

NAME, SOURCE = "smollm2", "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
DOCUMENTS, DOCUMENT_TOKENS, PREFIX_TOKENS = 8, 100, (80, 300)
PREFIX_NOTE = (
    f"Milliseconds for {DOCUMENTS} texts of {DOCUMENT_TOKENS} tokens after one prefix, such as a reranker's "
    "instruction and query: in one request, which computes the prefix once, and in a request each."
)


def prose(model: TextModel, tokens: int, seed: int) -> str:
    text = " ".join(random.Random(seed).sample(sentences(), tokens // 4))
    return " " + model.front_end.decode([piece.id for piece in model.front_end.pieces(text)[:tokens]])


def time_prefix(table: Table, model: TextModel, tokens: int, settings: Settings) -> None:
    texts = [prose(model, tokens, -1) + prose(model, DOCUMENT_TOKENS, seed + 2) for seed in range(DOCUMENTS)]
    requests = {"together": [texts], "alone": [[text] for text in texts]}
    contenders = {how: Contender(partial(embed_all, partial(embed, model), some)) for how, some in requests.items()}
    if len({contender.result().tobytes() for contender in contenders.values()}) > 1:
        raise SystemExit("sharing a prefix changed the bits")
    seconds = interleave(contenders, settings, turn_seconds=0)
    table.add({"Row": f"prefix of {tokens}"} | {how: figure(1e3 * time) for how, time in seconds.items()})


def run(settings: Settings) -> Iterator[Table]:
    if not (folder := downloaded(SOURCE)):
        return
    race, prefixes = table_for("decoder", "int8"), Table("shared_prefix", PREFIX_NOTE)
    race_model({"int8": race}, NAME, folder, workloads(halved=True), settings, llama)
    yield race
    model = converted(folder, "int8", settings.output / "text" / f"{NAME}.int8.onnx")
    for tokens in PREFIX_TOKENS:
        if settings.wants(f"prefix of {tokens}"):
            time_prefix(prefixes, model, tokens, settings)
    yield prefixes
