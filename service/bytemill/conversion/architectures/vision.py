"""What every image architecture provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

from bytemill.conversion.building.builder import Stage
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights
from bytemill.errors import UnsupportedModel


class VisionNetwork(ABC):
    """Its constructor reads config.json. Its stages lead from the pixels, channels first, to `[images, width]`."""

    processor: str  # the one that transformers uses if the folder names none
    first_weight: str  # by which the prefix of the body's weights is found
    head: str  # the classifier's module
    needs_calibration: bool  # for int8
    modules: tuple[str, ...] = ("embedder.", "embeddings.", "encoder.", "layernorm.")  # whose weights must all be read

    channels: int
    size: tuple[int, int] | None = None  # if the network takes only one
    width: int

    @abstractmethod
    def __init__(self, config: Config) -> None: ...

    @abstractmethod
    def stages(self, body: Weights, pixels: str) -> Iterator[Stage]: ...

    def fit(self, size: tuple[int, int] | None, file: str) -> None:
        """Take images of the size that the processor in `file` gives. It is None if that depends on the image."""
        if self.size and size != self.size:
            raise UnsupportedModel(f"{file} must bring every image to the model's image_size, {list(self.size)}")


def channels_in(config: Config) -> int:
    if (count := config.count("num_channels", 3)) not in (1, 3):
        raise config.unsupported("num_channels", "an image has 1 or 3")
    return count
