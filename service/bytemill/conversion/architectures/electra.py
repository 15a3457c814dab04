"""ELECTRA: BERT with embeddings that may be narrower than its layers, and other heads."""

from bytemill.conversion.architectures.bert import Bert, MaskedNames
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights


class Electra(Bert):
    masked = MaskedNames("generator_predictions.dense", "generator_predictions.LayerNorm", "generator_lm_head", "gelu")

    def __init__(self, config: Config) -> None:
        super().__init__(config.with_defaults({"num_attention_heads": 4}))
        self.embedding_width = config.count("embedding_size", 128)

    def embed(self, graph: Builder, body: Weights) -> str:
        x = super().embed(graph, body)
        if self.embedding_width == self.width:
            return x
        return graph.linear(x, [body / "embeddings_project"], self.embedding_width, self.width)

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        return self.first_token_head(graph, x, root / "classifier.dense", "gelu", root / "classifier.out_proj", labels)
