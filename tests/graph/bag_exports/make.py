"""Rewrites the files in this folder: PyTorch 2.13's exports of nn.EmbeddingBag, and its own answers.

It needs torch and onnxscript.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

FOLDER = Path(__file__).parent
MODES = ("sum", "mean", "max")
INPUTS = ["grid", "indices", "starts", "bounds", "weights"]


class Bags(nn.Module):
    """Each mode with 2-D indices, with offsets, and with the last offset included."""

    def __init__(self, padding):
        super().__init__()
        torch.manual_seed(0)
        self.plain = nn.ModuleDict({mode: nn.EmbeddingBag(11, 3, mode=mode) for mode in MODES})
        self.closed = nn.ModuleDict(
            {mode: nn.EmbeddingBag(11, 3, mode=mode, include_last_offset=True) for mode in MODES}
        )
        self.padded = nn.ModuleDict(
            {mode: nn.EmbeddingBag(11, 3, mode=mode, padding_idx=2) for mode in MODES * padding}
        )

    def forward(self, grid, indices, starts, bounds, weights):
        results = {"weighted": self.plain["sum"](indices, starts, weights)}
        for mode in MODES:
            results[f"grid_{mode}"] = self.plain[mode](grid)
            results[f"starts_{mode}"] = self.plain[mode](indices, starts)
            results[f"bounds_{mode}"] = self.closed[mode](indices, bounds)
        for mode, bag in self.padded.items():
            results[f"padded_grid_{mode}"], results[f"padded_starts_{mode}"] = bag(grid), bag(indices, starts)
        return results


def request(rows, length, lengths):
    grid, indices = torch.randint(11, (rows, length)), torch.randint(11, (sum(lengths),))
    grid[0], indices[: lengths[0]] = 2, 2  # bags of padding alone
    bounds = torch.tensor([0, *lengths]).cumsum(0)
    return grid, indices, bounds[:-1].clone(), bounds, torch.randn(sum(lengths))


def strip(graph):
    """The notes hold stack traces, with the paths of whoever ran this."""
    graph.ClearField("value_info")
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    for attribute in (attribute for node in graph.node for attribute in node.attribute if attribute.HasField("g")):
        strip(attribute.g)


def export(name, model, example, **options):
    path = FOLDER / f"{name}.onnx"
    torch.onnx.export(model.eval(), example, path, input_names=INPUTS, output_names=list(model(*example)), **options)
    saved = onnx.load(path)
    strip(saved.graph)
    path.write_bytes(saved.SerializeToString())


if __name__ == "__main__":
    torch.manual_seed(1)
    requests = {"first": request(3, 4, [2, 0, 3, 4]), "second": request(5, 2, [1, 6, 0, 3, 2, 0])}
    example, free = (
        requests["first"],
        {name: {0: f"{name}_count"} for name in INPUTS} | {"grid": {0: "rows", 1: "length"}},
    )
    shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in free.values()]
    export("fixed", Bags(padding=True), example, external_data=False)
    export("free", Bags(padding=True), example, external_data=False, dynamic_shapes=shapes)
    export("torchscript_fixed", Bags(padding=False), example, dynamo=False, opset_version=11)
    export("torchscript_free", Bags(padding=False), example, dynamo=False, dynamic_axes=free)
    arrays = {}
    for name, inputs in requests.items():
        tensors = dict(zip(INPUTS, inputs, strict=True)) | Bags(padding=True)(*inputs)
        arrays |= {f"{name}.{key}": tensor.detach().numpy() for key, tensor in tensors.items()}
    np.savez_compressed(FOLDER / "answers.npz", **arrays)
