"""A published tagger in process, from texts to entities, against ONNX Runtime, OpenVINO and CTranslate2 in float32."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from tokenizers import BertWordPieceTokenizer

from bytemill.tensors import Array

from .kernels.race import OURS, speed_ratio
from .peers.encoders import Embed, in_batches, peer_encoder
from .prose import workloads
from .report import Table, figure, with_progress
from .settings import Settings
from .text import PEERS_NOTE, converted, downloaded, in_each_batch_size, text_engines, token_count
from .timing import Contender, final, heat

NAME, LEAST_AGREEMENT = "bert-base-NER", 0.999
NOTE = (
    "Tokens a second, tokenizing included, in int16 against the peers in float32, and the share of tokens with the "
    "label that ONNX Runtime gives. Bytemill's time includes joining the tokens into entities, and the peers' does "
    f"not. {PEERS_NOTE}"
)


def labeller(folder: Path, engine: str, settings: Settings) -> Callable[[int], Embed]:
    """For a batch size, a function that gives each token's label."""
    encoder = peer_encoder(engine, "float32", folder, settings.output / "text" / NAME, settings.threads)
    stored = load_file(folder / "model.safetensors")
    weight, bias = stored["classifier.weight"].T.copy(), stored["classifier.bias"]
    tokenizer = BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=False)

    def label(batch: int, texts: list[str]) -> Array:
        rows = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
        return np.concatenate(in_batches(encoder, rows, batch, lambda states: (states @ weight + bias).argmax(1)))

    return lambda batch: partial(label, batch)


def run(settings: Settings) -> Iterator[Table]:
    table = Table("tagger", NOTE)
    # Longer texts would only time BERT-base again.
    loads = {row: requests for row, requests in [*workloads(halved=True).items()][:2] if settings.wants(row)}
    if not (loads and (folder := downloaded(f"hf://dslim/{NAME}"))):
        return
    (files := settings.output / "text").mkdir(exist_ok=True)
    model, engines = converted(folder, "int16", files / f"{NAME}.int16.onnx"), text_engines("int16", settings)
    peers = {engine: labeller(folder, engine, settings) for engine in {"onnxruntime", *engines}}
    for row, requests in with_progress(list(loads.items()), table.title):
        texts = [text for request in requests for text in request]
        agreement = np.mean(model.run({"text": texts})["logits"].argmax(1) == peers["onnxruntime"](1)(texts))
        if not agreement >= LEAST_AGREEMENT:
            raise SystemExit(f"Bytemill disagrees with float32 on {row}: {agreement:.2%} of the labels are the same")
        tokens = token_count(model, texts)
        heats = {OURS: heat(Contender(lambda requests=requests: [*map(model.predict, requests)]))}
        heats |= {engine: heat(*in_each_batch_size(peers[engine], requests, tokens)) for engine in engines}
        seconds = final(heats, [[OURS], engines], settings)
        cells = {who: figure(tokens / taken) for who, taken in seconds.items()}
        table.add({"Row": f"{NAME}, {row}", **cells, "Agreement": f"{agreement:.2%}"}, speed_ratio(seconds))
    yield table
