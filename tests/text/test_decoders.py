"""Decoders as embedders, classifiers and rerankers, against transformers and sentence-transformers."""

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
import onnx
import pytest

import bytemill
from bytemill.inputs.options import RunOptions
from bytemill.inputs.prefix import Prefix
from bytemill.inputs.text import Items
from bytemill.runtime.schedule import Cost
from bytemill.runtime.work import Limits
from bytemill.runtime.work.texts import TextWork
from tests.layers.harness import using
from tests.text.decoders import CASES, DECODERS, PAIRS, SINGLE, folder_of
from tests.text.texts import PLAIN
from tests.text.tiny import converted, converted_bytes, cosines, edit_json, edit_weights, load_bytes

REFERENCES = dict(np.load(DECODERS / "references.npz"))


def outputs(model, rows=slice(None)):
    (output,) = model.run({"text": Items((PAIRS if len(model.inputs) == 2 else SINGLE)[rows])}).values()
    return output


def refusal(folder):
    with pytest.raises(bytemill.UnsupportedModel) as caught:
        converted(folder)
    return str(caught.value)


@pytest.mark.parametrize("case", CASES)
def test_outputs_match_the_reference(case, tmp_path):
    found, wanted = outputs(converted(folder_of(case, tmp_path))), REFERENCES[case]
    assert found.shape == wanted.shape
    assert abs(found - wanted).max() < 3e-5 * abs(wanted).max()


@pytest.mark.parametrize("name", ["qwen3-embedder", "gemma-embedder", "llama-classifier", "qwen2-reranker"])
def test_the_default_precision_is_close_and_has_the_same_bits_alone_and_everywhere(name):
    content = converted_bytes(DECODERS / name)
    onnx.checker.check_model(onnx.load_from_string(content))
    together = outputs(model := load_bytes(content))
    assert abs(together - REFERENCES[name]).max() < 0.1 * abs(REFERENCES[name]).max()
    alone = np.concatenate([outputs(model, slice(row, row + 1)) for row in range(len(together))])
    assert alone.tobytes() == together.tobytes()
    for isa in bytemill.available_isas():
        with using(isa, 3):
            assert outputs(load_bytes(content)).tobytes() == together.tobytes()


@pytest.mark.parametrize(("name", "prefix"), [("qwen3-embedder", "model."), ("mistral-bare", "")])
def test_names_may_start_with_model_or_not(name, prefix, tmp_path):
    folder = folder_of(name, tmp_path)
    edit_weights(folder, lambda tensors: {prefix + key.removeprefix("model."): x for key, x in tensors.items()})
    np.testing.assert_allclose(outputs(converted(folder)), REFERENCES[name], atol=1e-5)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("rope_scaling", {"rope_type": "longrope", "short_factor": [1] * 6}),
        ("rope_scaling", {"rope_type": "yarn", "factor": 2, "mrope_section": [2, 4]}),
        ("rope_scaling", {"rope_type": "linear"}),
        ("partial_rotary_factor", 0.5),
        ("attn_logit_softcapping", 50.0),
        ("num_key_value_heads", 3),
        ("layer_types", ["linear_attention"] * 2),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(key, value, tmp_path):
    edit_json((folder := folder_of("gemma-embedder", tmp_path)) / "config.json", **{key: value})
    assert key in refusal(folder)


def test_a_decoder_with_code_of_its_own_must_say_whether_it_is_causal(tmp_path):
    edit_json((folder := folder_of("qwen3-embedder", tmp_path)) / "config.json", auto_map={"AutoModel": "own.Model"})
    assert "set is_causal" in refusal(folder)
    edit_json(folder / "config.json", is_causal=False)
    np.testing.assert_allclose(outputs(converted(folder)), REFERENCES["qwen3-embedder/bidirectional"], atol=1e-5)


@pytest.mark.parametrize("pooling", [{"include_prompt": False}, {"pooling_mode": ["lasttoken", "mean"]}])
def test_a_pooling_that_must_find_the_prompts_tokens_shares_none(pooling, tmp_path):
    edit_json((folder := folder_of("qwen3-embedder", tmp_path)) / "1_Pooling/config.json", **pooling)
    together = outputs(model := converted(folder))
    assert cosines(together[:, :32], REFERENCES["qwen3-embedder"]).min() > 0.99999
    assert outputs(model, slice(2, 3)).tobytes() == together[2].tobytes()


def test_a_taggers_last_token_has_the_classifiers_logits_plus_its_bias(tmp_path):
    folder, bias = folder_of("llama-classifier", tmp_path), np.float32([1, 2, 3])
    edit_json(folder / "config.json", architectures=["LlamaForTokenClassification"])
    edit_weights(folder, lambda tensors: tensors | {"score.bias": bias})
    tags = converted(folder).run({"text": SINGLE[:3]})
    np.testing.assert_allclose(
        tags["logits"][tags["offsets"][1:] - 1], REFERENCES["llama-classifier"][:3] + bias, atol=1e-4
    )


def test_a_graph_whose_prefix_does_not_fit_is_refused():
    model = onnx.load_from_string(converted_bytes(DECODERS / "mistral-bare", precision="float32"))
    assert model.graph.output.pop().name == "prefix"
    with pytest.raises(bytemill.UnsupportedModel, match="do not fit a shared prefix"):
        load_bytes(model.SerializeToString())


def test_a_pooling_makes_an_embedder_of_a_bare_qwen3():
    assert converted(DECODERS / "qwen3-bare", pooling="last").description.kind == "embedder"


def test_a_classifier_that_is_named_as_qwen3_reranker_gets_its_template(tmp_path):
    folder = folder_of("qwen3-scorer/no-template", tmp_path)
    assert bytemill.load(folder).description.text.frame is None
    frame = bytemill.load(folder.rename(tmp_path / "Qwen3-Reranker-0.6B-seq-cls")).description.text.frame
    assert frame == converted(DECODERS / "qwen3-bare").description.text.frame


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages[-1].content }}", "roles query and document"),
        ("{% for m in messages %}{{ m.content | upper }}{% endfor %}", "roles query and document"),
        ("{% for m in messages %}{{ m.content[:999] }}{% endfor %}", "does more to a text"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('No pairs.') }}", "No pairs."),
        ("{% for a in range(99999) %}{% for b in range(99999) %}x{% endfor %}{% endfor %}", "writes more than"),
        ("{% if", "chat template failed"),
    ],
)
def test_a_template_that_cannot_be_followed_is_refused(template, message, tmp_path):
    ((folder := folder_of("qwen2-reranker", tmp_path)) / "chat_template.jinja").write_text(template)
    assert message in refusal(folder)


def test_a_score_may_be_one_logit_and_its_token_must_exist(tmp_path):
    folder, scores = folder_of("qwen2-reranker", tmp_path), []
    for token in (17, 40):
        edit_json(folder / "1_LogitScore/config.json", true_token_id=token, false_token_id=None)
        scores.append(outputs(converted(folder)))
    np.testing.assert_allclose(scores[0] - scores[1], REFERENCES["qwen2-reranker"], atol=1e-5)
    edit_json(folder / "1_LogitScore/config.json", true_token_id=9999)
    assert "logit of 9999" in refusal(folder)


@pytest.fixture(scope="module")
def reranker():
    return converted(DECODERS / "qwen3-bare", "int8", prompts={"code": "Find the function"})


def spelled(model, query, text, **options):
    (tokens,) = model.front_end.tokenize([(query, text)], **options)
    return model.front_end.decode(np.frombuffer(tokens.ids, np.int32).tolist(), skip_special_tokens=False), tokens


def test_the_document_is_cut_and_never_the_templates_end(reranker):
    end, long = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n", "first " + "word " * 10**5 + "last"
    whole, tokens = spelled(reranker, "why", "a cat", prompt_name="code")
    assert whole.endswith(f"<Instruct>: Find the function\n<Query>: why\n<Document>: a cat{end}") and not tokens.was_cut
    for options, kept in (({}, "<Document>: first word"), ({"truncation_side": "left"}, f"word last{end}")):
        found, tokens = spelled(reranker, "why", long, **options)
        assert "<Query>: why\n" in found and kept in found and found.endswith(end)
        assert (tokens.length, tokens.was_cut) == (300, True)
    few = spelled(reranker, "why", long, max_text_tokens=3)[1]
    assert few.was_cut and few.length - spelled(reranker, "why", "")[1].length in (2, 3)
    found, tokens = spelled(reranker, long, "a cat")
    assert "<Query>: first word" in found and found.endswith(f"<Document>: a cat{end}") and tokens.was_cut


def test_a_limit_that_leaves_no_room_beside_the_template_is_refused():
    with pytest.raises(bytemill.Error, match="template and prompt take"):
        converted(DECODERS / "qwen3-bare", max_tokens=20)


def test_a_query_is_computed_once_for_all_slices_with_the_bits_of_each_pair_alone(reranker, monkeypatch):
    query, texts = PLAIN[2], [f"{number} {PLAIN[number % 8]}" for number in range(40)] + [""] * 2
    alone = np.concatenate([reranker.run({"query": query, "text": text})["score"] for text in texts])
    tokens, runs = reranker.front_end.tokenize([(query, text) for text in texts]), []
    network, run = reranker._network, type(reranker._network).run
    monkeypatch.setattr(type(network), "run", lambda self, feeds: runs.append(feeds) or run(self, feeds))
    assert reranker.run({"query": query, "text": texts})["score"].tobytes() == alone.tobytes()
    shared = len(runs[0]["prefix_rows"])
    assert len(runs) > 2 and shared > 80 and not any(len(feeds["prefix_rows"]) for feeds in runs[1:])
    computed = [len(feeds["ids"]) for feeds in runs]
    assert max(computed) <= 512 and sum(computed) <= shared + sum(text.length - shared + 1 for text in tokens)


def test_requests_that_share_slices_get_the_bits_of_each_pair_alone(reranker, monkeypatch):
    """Two take turns, each with its own prefix, and a short one has the rest of a slice."""
    requests = [[(query, text) for text in PLAIN * 2] for query in PLAIN[:2]] + [[("why", "a cat")]]
    works = [reranker.work({"text": Items(pairs)}, RunOptions(), Limits()) for pairs in requests]
    added, split = [], Prefix.split
    monkeypatch.setattr(Prefix, "split", lambda *given: added.append(found := split(*given)) or found)
    waiting, held = list(works), works[0].held_bytes
    while waiting := [work for work in (*waiting[1:], waiting[0]) if work.outcome is None]:
        TextWork.run(waiting, Cost(2**30, 2**50))
    assert works[0].turns > 2 and works[0].held_bytes > held
    assert sum(len(feeds["prefix_rows"]) > 0 for _, feeds in added[1::2]) == 3  # the other calls found the cost
    for work, pairs in zip(works, requests, strict=True):
        alone = [reranker.run({"text": Items([pair])})["score"] for pair in pairs]
        assert work.outcome["score"].tobytes() == np.concatenate(alone).tobytes()


def test_routes_serve_a_reranker_and_the_vectors_of_tokens_that_share_a_prompt(text_server, reranker):
    files = {"ranker": converted_bytes(DECODERS / "qwen3-bare"), "qwen": converted_bytes(DECODERS / "qwen3-embedder")}
    http, texts = text_server.http, PLAIN[:3]
    for name, content in files.items():
        http.put(f"/v2/repository/models/{name}", content=content).raise_for_status()
    try:
        ranks = http.post("/rerank?model=ranker", json={"query": "why", "texts": texts}).json()
        together = http.post("/embed_all?model=qwen", json={"inputs": texts}).json()
        assert together == [http.post("/embed_all?model=qwen", json={"inputs": text}).json()[0] for text in texts]
    finally:
        for name in files:
            http.delete(f"/v2/repository/models/{name}").raise_for_status()
    wanted = 1 / (1 + np.exp(-reranker.run({"query": "why", "text": texts})["score"]))
    np.testing.assert_allclose([rank["score"] for rank in ranks], sorted(wanted)[::-1], rtol=1e-6)


def test_huge_channels_that_meet_small_weights_need_no_int16(tmp_path):
    """The edits leave what the model computes as it was."""

    def with_huge_channels(tensors):
        tensors = {name: x.astype(np.float32) for name, x in tensors.items()}
        for layer in ("layers.0.", "layers.1."):
            tensors[layer + "mlp.up_proj.weight"][5] *= 16
            tensors[layer + "mlp.down_proj.weight"][:, 5] /= 16
            tensors[layer + "input_layernorm.weight"][9] *= 16
            for role in "qkv":
                tensors[layer + f"self_attn.{role}_proj.weight"][:, 9] /= 16
        return tensors

    edit_weights(folder := folder_of("qwen3-embedder", tmp_path), with_huge_channels)
    report = bytemill.convert(folder, tmp_path / "model.onnx")
    assert (report.precision, report.in_int16) == ("int8", ())
    assert cosines(outputs(bytemill.load(tmp_path / "model.onnx")), REFERENCES["qwen3-embedder"]).mean() > 0.999
