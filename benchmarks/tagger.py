"""A published tagger in process, from texts to entities, against ONNX Runtime and OpenVINO in float32."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from tokenizers import BertWordPieceTokenizer

from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .peers.encoders import encoder_file, encoder_in, in_batches
from .prose import long_workloads, workloads
from .report import Table, figure, with_progress
from .settings import Settings
from .text import PEER_BATCHES, converted, downloaded, token_count
from .timing import Contender, interleave, take_turn

NAME, LEAST_AGREEMENT = "bert-base-NER", 0.999
NOTE = (
    "Tokens a second, tokenizing included, in int16 against the peers in float32, and the share of tokens with the "
    "label that ONNX Runtime gives. Bytemill's time includes joining the tokens into entities, and the peers' does "
    "not. They take texts sorted by length, in the batch size that is fastest for each."
)


def labeller(folder: Path, engine: str, settings: Settings) -> Callable[[int, list[str]], Array]:
    """A peer, from a batch size and texts to each token's label."""
    path = encoder_file(folder, "float32", settings.output / "text" / f"{NAME}.float32.fused.onnx")
    encoder, stored = encoder_in(engine, path, settings.threads), load_file(folder / "model.safetensors")
    weight, bias = stored["classifier.weight"].T.copy(), stored["classifier.bias"]
    tokenizer = BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=False)

    def label(batch: int, texts: list[str]) -> Array:
        rows = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
        return np.concatenate(in_batches(encoder, rows, batch, lambda states: (states @ weight + bias).argmax(1)))

    return label


def each(function: Callable[[list[str]], object], requests: list[list[str]]) -> list[object]:
    return list(map(function, requests))


def run(settings: Settings) -> Iterator[Table]:
    table = Table("tagger", NOTE)
    loads = {row: requests for row, requests in (workloads() | long_workloads()).items() if settings.wants(row)}
    if not (loads and (folder := downloaded(f"hf://dslim/{NAME}"))):
        return
    (files := settings.output / "text").mkdir(exist_ok=True)
    model = converted(folder, "int16", files / f"{NAME}.int16.onnx")
    engines = ["onnxruntime", *["openvino"] * ("openvino" in settings.peers)]
    peers = {engine: labeller(folder, engine, settings) for engine in engines}
    for row in with_progress(list(loads), table.title):
        requests, contenders = loads[row], {OURS: Contender(partial(each, model.predict, loads[row]))}
        texts = [text for request in requests for text in request]
        agreement = np.mean(model.run({"text": texts})["logits"].argmax(1) == peers["onnxruntime"](1, texts))
        if not agreement >= LEAST_AGREEMENT:
            raise SystemExit(f"Bytemill disagrees with float32 on {row}: {agreement:.2%} of the labels are the same")
        sizes = [size for size in PEER_BATCHES if size <= 2 * len(requests[0])]
        for engine in filter(settings.peers.__contains__, peers):
            choices = [Contender(partial(each, partial(peers[engine], size), requests)) for size in sizes]
            contenders[engine] = min(choices, key=partial(take_turn, seconds=0))
        seconds, tokens = interleave(contenders, settings, turn_seconds=0.05), token_count(model, texts)
        cells = {who: figure(tokens / seconds[who]) for who in contenders}
        table.add({"Row": f"{NAME}, {row}", **cells, "Agreement": f"{agreement:.2%}"}, speed_ratio(seconds))
    yield table
