"""nomic-bert and GTE: BERT with rotary positions in place of a table, and a gated feed-forward block.

Both were published with code and names of their own. transformers 5 has other names, and saves either.
"""

from collections.abc import Collection

from bytemill.conversion.architectures.bert import Bert, Biases, LayerNames, MaskedNames
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.rotary import rotary_in
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights

_NAMES_IN_5 = LayerNames(
    layers="layers",
    qkv=("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    attention_output="self_attn.o_proj",
    attention_norm="post_attention_layernorm",
    expand=("mlp.up_proj", "mlp.gate_proj"),
    contract="mlp.down_proj",
    output_norm="post_mlp_layernorm",
)
# nomic-bert's own settings, which are GPT-2's and more.
_NOMIC_SETTINGS = {
    "n_embd": "hidden_size",
    "n_inner": "intermediate_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_positions": "max_position_embeddings",
    "layer_norm_epsilon": "layer_norm_eps",
    "rotary_emb_base": "rope_theta",
}
_NOMIC_GATES = {"swiglu": "silu", "geglu": "gelu", "glu": "sigmoid"}
_NOMIC_OPTIONS = (
    *("moe_every_n_layers", "prenorm", "parallel_block", "causal", "use_rms_norm"),
    *("rotary_emb_interleaved", "rotary_emb_scale_base", "rotary_head_dim"),
)


class _RotaryBert(Bert):
    is_gated = comes_with_code = True
    position_kind = "rope"

    def __init__(self, config: Config, base: float) -> None:
        super().__init__(config)
        config.require({"head_dim": self.head_size})
        self.position_rows, self.rotary = 0, rotary_in(config, self.head_size, config.number("rope_theta", base))

    def fit(self, tensors: Collection[str]) -> None:
        if any(name.endswith(f"{_NAMES_IN_5.output_norm}.weight") for name in tensors):
            self.modules = _NAMES_IN_5

    def attend(self, graph: Builder, body: Weights, layer: Weights, qkv: str) -> str:
        return graph.attention(qkv, self.heads, self.head_size, rotary=graph.rotary(self.rotary, self.max_tokens))


class NomicBert(_RotaryBert):
    modules = LayerNames(
        embedding_norm="emb_ln",
        layers="encoder.layers",
        qkv=("attn.Wqkv",),
        attention_output="attn.out_proj",
        attention_norm="norm1",
        expand=("mlp.fc11", "mlp.fc12"),
        contract="mlp.fc2",
        output_norm="norm2",
    )
    masked = MaskedNames(norm="cls.predictions.transform.layer_norm")

    def __init__(self, config: Config) -> None:
        config.require(dict.fromkeys(_NOMIC_OPTIONS) | {"rotary_emb_fraction": 1})
        renamed = {name: config.values[own] for own, name in _NOMIC_SETTINGS.items() if own in config}
        gate = _NOMIC_GATES[config.choice("activation_function", _NOMIC_GATES, "swiglu")]
        super().__init__(config.with_defaults({"max_position_embeddings": 2048, "hidden_act": gate, **renamed}), 1000)
        config.require({"num_heads_kv": self.heads})
        self.biases = Biases(*(config.get(f"{part}_bias", False) for part in ("qkv_proj", "mlp_fc1", "mlp_fc2")))
        if (
            "rotary_scaling_factor" in config
        ):  # past this length, the angles would depend on the longest text in a batch
            self.max_positions = min(self.max_positions, config.count("max_trained_positions", 2048))


class Gte(_RotaryBert):
    modules = LayerNames(
        qkv=("attention.qkv_proj",),
        attention_output="attention.o_proj",
        attention_norm="attn_ln",
        expand=("mlp.up_gate_proj",),
        contract="mlp.down_proj",
        output_norm="mlp_ln",
    )
    masked = MaskedNames("lm_head.dense", "lm_head.norm", "lm_head.decoder")
    biases = Biases(expand=False)

    def __init__(self, config: Config) -> None:
        config.require({"layer_norm_type": "layer_norm", "pack_qkv": True, "logn_attention_scale": False})
        base = 10_000 if config.get("model_type", "") == "new" else 160_000
        super().__init__(config.with_defaults({"max_position_embeddings": 8192, "type_vocab_size": 1}), base)

    def fit(self, tensors: Collection[str]) -> None:
        super().fit(tensors)
        if "lm_head.layer_norm.weight" in tensors:
            self.masked = self.masked._replace(norm="lm_head.layer_norm")
