"""The architectures that can be converted, one file each, by the `model_type` in config.json."""

from bytemill.conversion.architectures.bert import Bert
from bytemill.conversion.architectures.dinov2 import Dinov2
from bytemill.conversion.architectures.distilbert import DistilBert
from bytemill.conversion.architectures.encoder import Encoder
from bytemill.conversion.architectures.modernbert import ModernBert
from bytemill.conversion.architectures.mpnet import MpNet
from bytemill.conversion.architectures.resnet import ResNet
from bytemill.conversion.architectures.roberta import Roberta
from bytemill.conversion.architectures.vision import VisionNetwork
from bytemill.conversion.architectures.vit import Vit

ENCODERS: dict[str, type[Encoder]] = {
    "bert": Bert,
    "camembert": Roberta,
    "distilbert": DistilBert,
    "modernbert": ModernBert,
    "mpnet": MpNet,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
}
VISION_NETWORKS: dict[str, type[VisionNetwork]] = {"dinov2": Dinov2, "resnet": ResNet, "vit": Vit}
