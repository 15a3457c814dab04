"""DeBERTa, ELECTRA, BART, T5, nomic-bert and GTE against transformers, as it saves them and as they were published."""

import json

import numpy as np
import pytest

import bytemill
from bytemill.binding import machine
from bytemill.conversion.architectures.deberta import Deberta
from bytemill.conversion.recognition import recognize
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.folder import Folder
from bytemill.runtime.cache.folder import PackedCache
from tests.text.texts import TEXTS
from tests.text.tiny import TINY, converted, copy_of, edit_json, edit_weights, outputs, tiny_file, tiny_model

ENCODERS = TINY.parent / "tiny_encoders"
REFERENCES = dict(np.load(ENCODERS / "references.npz"))
NAMES = [name for name in REFERENCES if not name.endswith(("tagger", "splade"))]
CODE = {"auto_map": {"AutoConfig": "theirs--config.Config", "AutoModel": "model.Model"}}
LEFT_OVER = np.zeros((3, 16), np.float32)


def assert_close(found, wanted, tolerance=1e-5):
    assert (found.dtype, found.shape) == (np.float32, wanted.shape)
    assert abs(found - wanted).max() < tolerance * abs(wanted).max()


def edited(name, parent, **settings):
    edit_json((folder := copy_of(ENCODERS / name, parent)) / "config.json", **settings)
    return folder


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("int8", 0.08)])
def test_outputs_match_the_reference(name, precision, tolerance):
    assert_close(outputs(tiny_model(ENCODERS / name, precision)), REFERENCES[name], tolerance)


@pytest.mark.parametrize("precision", ["int16", "float16"])
@pytest.mark.parametrize("name", ["deberta-classifier", "bart-classifier"])
def test_sixteen_bits_are_close(name, precision):
    assert_close(outputs(tiny_model(ENCODERS / name, precision)), REFERENCES[name], 5e-3)


@pytest.mark.parametrize("name", ["deberta-reranker", "bart-classifier", "mt5-whole", "gte-masked"])
def test_a_text_has_the_same_bits_alone_and_on_every_instruction_set(name):
    model, former = tiny_model(ENCODERS / name, "int8"), machine.isa()
    together = outputs(model).tobytes()
    assert b"".join(outputs(model, slice(row, row + 1)).tobytes() for row in range(len(TEXTS))) == together
    try:
        for isa in bytemill.available_isas():
            machine.set_isa(isa)
            assert outputs(tiny_model(ENCODERS / name, "int8")).tobytes() == together
    finally:
        machine.set_isa(former)


def test_deberta_tags_tokens():
    assert_close(
        tiny_model(ENCODERS / "deberta-tagger").run({"text": TEXTS[:8]})["logits"], REFERENCES["deberta-tagger"]
    )


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("masked")])
def test_a_masked_language_model_gives_sparse_vectors(name):
    found, wanted = converted(ENCODERS / name, pooling="splade").run({"text": TEXTS[:4]}), REFERENCES[f"{name}.splade"]
    vectors = np.zeros_like(wanted)
    vectors[np.arange(4).repeat(np.diff(found["offsets"])), found["indices"]] = found["values"]
    assert_close(vectors, wanted)


def test_the_code_of_a_known_architecture_is_not_run(tmp_path):
    (edited("electra-masked", tmp_path, **CODE) / "model.py").write_text("raise SystemExit('it was run')")
    report = bytemill.convert(tmp_path / "electra-masked", tmp_path / "model.onnx", precision="float32")
    assert "auto_map" in report.notes[0]
    assert_close(outputs(bytemill.load(tmp_path / "model.onnx")), REFERENCES["electra-masked"])


@pytest.mark.parametrize(("name", "is_exported"), [("electra-masked", True), ("nomic-masked", False)])
def test_an_export_is_preferred_only_where_code_may_have_changed_the_architecture(name, is_exported, tmp_path):
    (folder := edited(name, tmp_path, **CODE)).joinpath("onnx").mkdir()
    (folder / "onnx/model.onnx").touch()
    assert bool(recognize(Folder(folder)).export) == is_exported


def test_deberta_comes_back_from_the_cache(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(tiny_file(ENCODERS / "deberta-classifier", "int16"))
    first, again = (outputs(bytemill.load(path, PackedCache(tmp_path / "cache"))) for _ in range(2))
    assert first.tobytes() == again.tobytes()


def test_deberta_v3_as_published(tmp_path):
    folder = edited("deberta-classifier", tmp_path, pos_att_type="P2C | c2p", attention_head_size=8, legacy=...)
    spare = ("position_embeddings.weight", "position_embeddings._weight", "word_embeddings._weight")
    edit_weights(folder, lambda tensors: tensors | {f"deberta.embeddings.{name}": LEFT_OVER for name in spare})
    assert_close(outputs(converted(folder)), REFERENCES["deberta-classifier"])


@pytest.mark.parametrize(("reach", "total"), [(512, 87297), (1024, 198564)])
def test_debertas_buckets_at_their_published_sizes(reach, total):
    """The totals are those of transformers' buckets, which a distance on the wrong side of a boundary would change."""
    settings = {"vocab_size": 1, "num_hidden_layers": 1, "position_buckets": 256, "max_relative_positions": reach}
    assert sum(map(Deberta(Config("", settings))._bucket, range(reach))) == total


def test_a_lower_limit_keeps_debertas_distances(tmp_path):
    model = converted(ENCODERS / "deberta-classifier", max_tokens=40)
    assert_close(outputs(model, slice(3)), REFERENCES["deberta-classifier"][:3])


@pytest.mark.parametrize("name", ["bart-classifier", "t5-embedder"])
@pytest.mark.parametrize(
    "kept", [["encoder.embed_tokens"], ["decoder.embed_tokens"], ["shared", "encoder.embed_tokens"]]
)
def test_a_shared_word_table_may_be_saved_under_any_of_its_names(name, kept, tmp_path):
    def renamed(tensors):
        (shared,) = (key for key in tensors if key.endswith("shared.weight"))
        table = tensors.pop(shared)
        version = {shared.replace("shared.weight", "encoder.version"): LEFT_OVER} if name.startswith("bart") else {}
        return tensors | version | {shared.replace("shared", other): table for other in kept}

    edit_weights(folder := edited(name, tmp_path), renamed)
    assert_close(outputs(converted(folder)), REFERENCES[name])


def nomic_as_published(parent, **changes):
    folder = edited("nomic-masked", parent)
    size = json.loads((folder / "config.json").read_text())["vocab_size"]
    settings = {"model_type": "nomic_bert", "architectures": ["NomicBertForPreTraining"], "vocab_size": size, **CODE}
    settings |= {"n_embd": 16, "n_inner": 24, "n_layer": 2, "n_head": 2, "n_positions": 96, "type_vocab_size": 2}
    settings |= {"activation_function": "swiglu", "layer_norm_epsilon": 1e-12, "rotary_scaling_factor": None}
    settings |= {"rotary_emb_base": 1000, "rotary_emb_fraction": 1.0, "rotary_emb_scale_base": None}
    settings |= dict.fromkeys(["causal", "prenorm", "parallel_block", "use_rms_norm", "rotary_emb_interleaved"], False)
    settings |= dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False)
    (folder / "config.json").write_text(json.dumps(settings | changes))
    (folder / "model.py").write_text("raise SystemExit('the code of a model was run')")
    return folder


def test_nomic_as_published(tmp_path):
    edit_weights(folder := nomic_as_published(tmp_path), lambda old: {k.replace("nomic_", ""): old[k] for k in old})
    assert_close(outputs(converted(folder)), REFERENCES["nomic-masked"])


def test_nomic_with_scaled_angles_stops_where_they_would_change(tmp_path):
    model = converted(nomic_as_published(tmp_path, rotary_scaling_factor=2, n_positions=8192, max_trained_positions=96))
    assert_close(outputs(model), REFERENCES["nomic-masked"])


def test_gte_as_published(tmp_path):
    settings = {"model_type": "new", "architectures": ["NewModel", "NewForTokenClassification"], **CODE}
    settings |= {"position_embedding_type": "rope", "layer_norm_type": "layer_norm", "pack_qkv": True}
    settings |= {"logn_attention_scale": False, "logn_attention_clip1": False, "unpad_inputs": False}
    settings |= {"rope_parameters": ..., "rope_theta": 500, "rope_scaling": {"type": "ntk", "factor": 4.0}}
    folder = edited("gte-masked", tmp_path, **settings)
    edit_weights(folder, lambda old: {f"new.{key.removeprefix('new.').removeprefix('gte.')}": old[key] for key in old})
    assert_close(outputs(converted(folder)), REFERENCES["gte-masked"])


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("deberta-classifier", "pos_att_type", "p2p|c2p"),
        ("deberta-classifier", "position_buckets", 1),
        ("deberta-classifier", "position_buckets", 190),
        ("deberta-reranker", "conv_kernel_size", 4),
        ("deberta-reranker", "conv_groups", 2),
        ("bart-classifier", "decoder_start_token_id", 10**6),
        ("bart-classifier", "tie_word_embeddings", False),
        ("mt5-whole", "architectures", ["MT5ForSequenceClassification"]),
        ("mt5-whole", "relative_attention_max_distance", 3),
        ("nomic-masked", "moe_every_n_layers", 2),
        ("nomic-masked", "rotary_emb_fraction", 0.5),
        ("nomic-masked", "rotary_emb_interleaved", True),
        ("nomic-masked", "activation_function", "gelu"),
        ("gte-masked", "logn_attention_scale", True),
        ("gte-masked", "position_embedding_type", "absolute"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(name, key, value, tmp_path):
    with pytest.raises(bytemill.UnsupportedModel, match=key):
        converted(edited(name, tmp_path, **{key: value}))
