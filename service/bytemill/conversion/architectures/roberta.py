"""RoBERTa, XLM-RoBERTa and CamemBERT: BERT with positions that start after the padding id, and another head."""

from bytemill.conversion.architectures.bert import Bert, MaskedNames
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights


class Roberta(Bert):
    masked = MaskedNames("lm_head.dense", "lm_head.layer_norm", "lm_head.decoder", "gelu")

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.count_positions_after(config.count("pad_token_id", 1, least=0))

    def classify(self, graph: Builder, body: Weights, root: Weights, x: str, labels: int) -> str:
        return self.first_token_head(graph, x, root / "classifier.dense", "tanh", root / "classifier.out_proj", labels)
