"""DINOv2: a ViT whose blocks' results are scaled, and whose grid of positions is resized to fit the image."""

import math

import numpy as np

from bytemill.conversion.architectures.vit import VIT_NAMES, Vit, first_token
from bytemill.conversion.building.builder import Builder
from bytemill.conversion.sources.config import Config
from bytemill.conversion.sources.weights import Weights
from bytemill.errors import UnsupportedModel
from bytemill.tensors import Array

_NAMES = VIT_NAMES._replace(
    norms=("norm1", "norm2"), up="mlp.fc1", down="mlp.fc2", scales=("layer_scale1", "layer_scale2")
)
_GATED_NAMES = _NAMES._replace(up="mlp.weights_in", down="mlp.weights_out")
_CUBIC = -0.75  # PyTorch's. Pillow's is -0.5


class Dinov2(Vit):
    processor = "bit"

    def __init__(self, config: Config) -> None:
        is_gated = config.get("use_swiglu_ffn", False)
        inner_width = int(config.count("hidden_size", 768) * config.number("mlp_ratio", 4))
        own: dict[str, object] = {"intermediate_size": inner_width}
        if is_gated:
            own = {"intermediate_size": (inner_width * 2 // 3 + 7) // 8 * 8, "hidden_act": "silu"}
        config = Config(config.file, config.values | own).with_defaults({"patch_size": 14, "layer_norm_eps": 1e-6})
        super().__init__(config, _GATED_NAMES if is_gated else _NAMES, is_gated)
        self._stored_grid, self.size = self.grid, None
        self._is_classifier = "Dinov2ForImageClassification" in config.get("architectures", [])
        self.width *= 1 + self._is_classifier

    def fit(self, size: tuple[int, int] | None, file: str) -> None:
        if size is None or not all(self.grid_of(size)):
            raise UnsupportedModel(f"{file} must bring every image to one size, of at least a patch; set a crop_size")
        self.grid = self.grid_of(size)

    def positions(self, module: Weights) -> Array:
        width = self.layers.width
        table = module.read("position_embeddings", (1, math.prod(self._stored_grid) + 1, width))[0]
        grid = table[1:].reshape(*self._stored_grid, width)
        for count in self.grid:
            grid = _resized(grid, count).swapaxes(0, 1)
        return np.concatenate([table[:1], grid.reshape(-1, width)], dtype=np.float32)

    def pool(self, body: Weights, graph: Builder, x: str) -> str:
        """A classifier also gets the mean of the patches."""
        if not self._is_classifier:
            return super().pool(body, graph, x)
        x = self.layers.norm(graph, x, body / "layernorm")
        one, end = (graph.constant(f"index_{at}", np.array([at], np.int64)) for at in (1, math.prod(self.grid) + 1))
        mean = graph.node("ReduceMean", graph.node("Slice", x, one, end, one), one, keepdims=0)
        return graph.node("Concat", first_token(graph, x), mean, axis=1)


def _resized(grid: Array, count: int) -> Array:
    """Bicubic along the first axis, with the edges repeated. It is written out, so that every CPU rounds alike."""
    places = (np.arange(count) + 0.5) * (len(grid) / count) - 0.5
    result = np.zeros((count, *grid.shape[1:]))
    for tap in np.floor(places) + np.arange(-1, 3)[:, None]:
        x = abs(places - tap)
        weights = np.where(x <= 1, ((_CUBIC + 2) * x - _CUBIC - 3) * x * x + 1, (((x - 5) * x + 8) * x - 4) * _CUBIC)
        result += weights[:, None, None] * grid[np.clip(tap.astype(int), 0, len(grid) - 1)]
    return result
