"""A published BERT in the peers, from texts to vectors. Two of them read ONNX Runtime's fused operators."""

import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import load_file
from tokenizers import BertWordPieceTokenizer, Tokenizer

import bytemill
from bytemill.tensors import Array

from ..onnx_builder import GraphBuilder
from ..prose import sentences
from .onnx_engines import OPENVINO_DEFAULT, onnxruntime_session, openvino_request
from .onnx_layers import Feeds

FUSED, CTRANSLATE2 = "com.microsoft", "ctranslate2"
Embed = Callable[[list[str]], Array]
Encoder = Callable[[Feeds], Array]
Graph = Callable[[Path], onnx.ModelProto]


def fused_bert(folder: Path) -> onnx.ModelProto:
    """Written directly, because ONNX Runtime's optimizer no longer finds the attention in PyTorch's exports."""
    config, graph = json.loads((folder / "config.json").read_text()), GraphBuilder()
    stored = {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in load_file(folder / "model.safetensors").items()
    }
    common = {"domain": FUSED, "epsilon": config["layer_norm_eps"]}

    def pair(prefix: str) -> tuple[Array, Array]:
        return stored[f"{prefix}.weight"].T.copy(), stored[f"{prefix}.bias"]

    def close_block(prefix: str, branch: str, trunk: str) -> str:
        weight, bias = pair(f"{prefix}.dense")
        projected = graph.node("MatMul", branch, weight)
        return graph.node("SkipLayerNormalization", projected, trunk, *pair(f"{prefix}.LayerNorm"), bias, **common)

    ids, lengths = graph.input("ids", np.int32, ["texts", "tokens"]), graph.input("lengths", np.int32, ["texts"])
    positions = stored["embeddings.position_embeddings.weight"] + stored["embeddings.token_type_embeddings.weight"][0]
    tables = stored["embeddings.word_embeddings.weight"], positions
    trunk = graph.node("EmbedLayerNormalization", ids, "", *tables, "", *pair("embeddings.LayerNorm"), **common)
    graph.nodes[-1].output.append("mask_index")  # required, though `lengths` takes its place
    for block in (f"encoder.layer.{number}" for number in range(config["num_hidden_layers"])):
        projections = zip(*(pair(f"{block}.attention.self.{role}") for role in ("query", "key", "value")), strict=True)
        heads = config["num_attention_heads"]
        mixed = graph.node("Attention", trunk, *map(np.hstack, projections), lengths, domain=FUSED, num_heads=heads)
        trunk = close_block(f"{block}.attention.output", mixed, trunk)
        weight, bias = pair(f"{block}.intermediate.dense")
        widened = graph.node("BiasGelu", graph.node("MatMul", trunk, weight), bias, domain=FUSED)
        trunk = close_block(f"{block}.output", widened, trunk)
    model = graph.model("states", np.float32, ["texts", "tokens", config["hidden_size"]])
    model.opset_import.append(onnx.helper.make_opsetid(FUSED, 1))
    return model


def encoder_file(folder: Path, precision: str, path: Path, graph: Graph = fused_bert) -> Path:
    """Made at first use. int8 is ONNX Runtime's dynamic quantization, with a scale for each output."""
    from onnxruntime.quantization import quantize_dynamic

    if not path.exists():
        model, draft = graph(folder), path.with_suffix(".part")
        if precision == "float32":
            onnx.save(model, draft)
        else:
            logging.getLogger().setLevel(logging.ERROR)  # its advice to optimize the graph first
            options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            # As ONNX Runtime advises without VNNI: 8-bit weights would be no faster, and saturate its sums.
            in_7_bits = bytemill.available_isas()[-1] in ("avx2", "avx512")
            operators = ["MatMul", "Attention"]
            quantize_dynamic(model, draft, operators, per_channel=True, reduce_range=in_7_bits, extra_options=options)
        draft.rename(path)
    return path


def openvino_int8_file(folder: Path, floats: Path, path: Path, *, is_bert: bool) -> Path:
    """Made at first use by NNCF, as OpenVINO advises: a BERT is calibrated, and a decoder's weights are compressed."""
    if not path.exists():
        import nncf
        import openvino

        network = openvino.Core().read_model(floats)
        if is_bert:
            tokenizer = BertWordPieceTokenizer(str(folder / "vocab.txt"))
            samples = [padded([tokenizer.encode(text).ids]) for text in sentences()[::16]]
            options = {"subset_size": len(samples), "model_type": nncf.ModelType.TRANSFORMER}
            network = nncf.quantize(network, nncf.Dataset(samples), **options)
        else:
            network = nncf.compress_weights(network, mode=nncf.CompressWeightsMode.INT8_SYM)
        openvino.save_model(network, path, compress_to_fp16=False)
    return path


def in_ctranslate2(folder: Path, precision: str, path: Path, threads: int) -> Encoder:
    """Its copy of the model is made at first use, in float32, and quantized as it loads."""
    import ctranslate2

    if not path.exists():
        draft = path.with_suffix(".part")
        ctranslate2.converters.TransformersConverter(str(folder)).convert(str(draft), force=True)
        draft.rename(path)
    encoder = ctranslate2.Encoder(str(path), compute_type=precision, intra_threads=threads)
    view = ctranslate2.StorageView.from_array
    return lambda feeds: np.array(encoder.forward_batch(view(feeds["ids"]), view(feeds["lengths"])).last_hidden_state)


def encoder_in(engine: str, path: Path, threads: int) -> Encoder:
    if engine == "onnxruntime":
        session = onnxruntime_session(path, threads)
        return lambda feeds: session.run(None, feeds)[0]
    request = openvino_request(path, None, threads, in_float32=engine != OPENVINO_DEFAULT)
    return lambda feeds: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def peer_encoder(
    engine: str, precision: str, folder: Path, stem: Path, threads: int, graph: Graph = fused_bert
) -> Encoder:
    """The model in `folder`, in the engine's own fastest form of "int8" or "float32". Its files begin with `stem`."""

    def onnx_file(precision: str) -> Path:
        return encoder_file(folder, precision, Path(f"{stem}.{precision}.fused.onnx"), graph)

    if engine == CTRANSLATE2:
        return in_ctranslate2(folder, precision, Path(f"{stem}.{engine}"), threads)
    if engine != "onnxruntime" and precision == "int8":
        path = openvino_int8_file(folder, onnx_file("float32"), Path(f"{stem}.int8.xml"), is_bert=graph is fused_bert)
        return encoder_in(engine, path, threads)
    return encoder_in(engine, onnx_file(precision), threads)


def padded(rows: list[list[int]]) -> Feeds:
    lengths = list(map(len, rows))
    ids = [row + [0] * (max(lengths) - len(row)) for row in rows]
    return {"ids": np.array(ids, np.int32), "lengths": np.array(lengths, np.int32)}


def in_batches(encoder: Encoder, rows: list[list[int]], batch: int, head: Callable[[Array], Array]) -> list[Array]:
    """What `head` makes of each text's token vectors. The texts run sorted by length, to keep the padding small."""
    order, results = sorted(range(len(rows)), key=lambda index: len(rows[index])), {}
    for part in (order[start : start + batch] for start in range(0, len(rows), batch)):
        states = encoder(padded([rows[index] for index in part]))
        results |= {index: head(text[: len(rows[index])]) for index, text in zip(part, states, strict=True)}
    return [results[index] for index in range(len(rows))]


def embedders(folder: Path, encoder: Encoder, max_tokens: int) -> Callable[[int], Embed]:
    """For a batch size, a function that gives each text's mean vector."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(max_tokens)

    def embed(batch: int, texts: list[str]) -> Array:
        rows = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        sums = np.array(in_batches(encoder, rows, batch, lambda states: states.sum(0)))
        return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))

    return lambda batch: partial(embed, batch)
