"""DistilBERT: BERT under other names, without token types."""

from bytemill.conversion.architectures.bert import Bert, LayerNames, MaskedNames, SettingNames
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights


class DistilBert(Bert):
    settings = SettingNames("dim", "hidden_dim", "n_layers", "n_heads", "activation")
    modules = LayerNames(
        layers="transformer.layer",
        qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attention_output="attention.out_lin",
        attention_norm="sa_layer_norm",
        expand=("ffn.lin1",),
        contract="ffn.lin2",
        output_norm="output_layer_norm",
    )
    masked = MaskedNames("vocab_transform", "vocab_layer_norm", "vocab_projector")

    def __init__(self, config: Config) -> None:
        # `sinusoidal_pos_embds` only chooses the initial values of a table that is saved like any other.
        super().__init__(config)
        self.type_count = 0
        self.epsilon = 1e-12  # fixed, whatever config.json says

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        return self.first_token_head(graph, x, root / "pre_classifier", "relu", root / "classifier", labels)
