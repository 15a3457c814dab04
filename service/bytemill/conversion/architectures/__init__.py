"""The architectures that can be converted, one file each, by the `model_type` in config.json."""

from bytemill.conversion.architectures.bart import Bart
from bytemill.conversion.architectures.bert import Bert
from bytemill.conversion.architectures.clip import ClipText, ClipVision
from bytemill.conversion.architectures.deberta import Deberta
from bytemill.conversion.architectures.dinov2 import Dinov2
from bytemill.conversion.architectures.distilbert import DistilBert
from bytemill.conversion.architectures.electra import Electra
from bytemill.conversion.architectures.encoder import Encoder
from bytemill.conversion.architectures.gemma import Gemma3
from bytemill.conversion.architectures.llama import Llama, Mistral
from bytemill.conversion.architectures.modernbert import ModernBert
from bytemill.conversion.architectures.mpnet import MpNet
from bytemill.conversion.architectures.qwen import Qwen2, Qwen3
from bytemill.conversion.architectures.resnet import ResNet
from bytemill.conversion.architectures.roberta import Roberta
from bytemill.conversion.architectures.rotary_bert import Gte, NomicBert
from bytemill.conversion.architectures.siglip import SiglipText, SiglipVision
from bytemill.conversion.architectures.t5 import T5
from bytemill.conversion.architectures.vision import VisionNetwork
from bytemill.conversion.architectures.vit import Vit

ENCODERS: dict[str, type[Encoder]] = {
    "bart": Bart,
    "bert": Bert,
    "camembert": Roberta,
    "deberta-v2": Deberta,
    "distilbert": DistilBert,
    "electra": Electra,
    "gte": Gte,
    "gemma3_text": Gemma3,
    "llama": Llama,
    "mistral": Mistral,
    "modernbert": ModernBert,
    "mpnet": MpNet,
    "mt5": T5,
    "new": Gte,
    "nomic_bert": NomicBert,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "roberta": Roberta,
    "t5": T5,
    "xlm-roberta": Roberta,
}
TWO_TOWERS: dict[str, tuple[type[Encoder], type[VisionNetwork]]] = {
    "clip": (ClipText, ClipVision),
    "siglip": (SiglipText, SiglipVision),
}
VISION_NETWORKS: dict[str, type[VisionNetwork]] = {"dinov2": Dinov2, "resnet": ResNet, "vit": Vit}
