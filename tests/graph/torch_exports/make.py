"""Rewrites the files in this folder, which are PyTorch 2.13's own exports. It needs torch and onnxscript."""

from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).parent


def block(channels, outputs, size, activation, **options):
    conv = nn.Conv2d(channels, outputs, size, bias=False, **{"padding": size // 2, **options})
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=1.0), activation)


class Sampler(nn.Module):
    """A piece each of ResNet, MobileNetV3, EfficientNet, ShuffleNet, DenseNet, Inception and an MLP."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(block(3, 8, 3, nn.Hardswish(), stride=2), nn.MaxPool2d(3, 2, ceil_mode=True))
        self.expand = nn.Sequential(block(8, 16, 1, nn.ReLU6()), block(16, 16, 5, nn.SiLU(), groups=16))
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.project = block(16, 8, 1, nn.Identity())
        self.branch = block(4, 4, 2, nn.LeakyReLU(0.1), padding="same")
        self.grow = nn.Sequential(nn.BatchNorm2d(8, momentum=1.0), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1))
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(24, 32), nn.ReLU(), nn.Linear(32, 10))

    def forward(self, x):
        x = self.stem(x)
        wide = self.expand(x)
        left, right = torch.relu(x + self.project(wide * self.gate(wide))).chunk(2, dim=1)
        batch, _, height, width = x.shape
        x = torch.cat([left, self.branch(right)], 1).view(batch, 2, 4, height, width)
        x = x.transpose(1, 2).reshape(batch, -1, height, width)
        x = torch.cat([x, self.grow(x), functional.avg_pool2d(x, 3, 1, 1)], 1)
        return self.head(x.mean([2, 3]))


class Repeater(nn.Module):
    def __init__(self, axis):
        super().__init__()
        self.axis = axis

    def forward(self, x, repeats):
        return x.repeat_interleave(repeats, self.axis)


def export(name, model, example, **options):
    path = FOLDER / f"{name}.onnx"
    torch.onnx.export(model, (example,), path, input_names=["x"], output_names=["y"], **options)
    # Its notes hold stack traces, with the paths of whoever ran this.
    saved = onnx.load(path, load_external_data=False)
    for part in (saved.graph, *saved.graph.node):
        part.ClearField("metadata_props")
    path.write_bytes(saved.SerializeToString())


if __name__ == "__main__":
    torch.manual_seed(0)
    model, x = Sampler(), torch.randn(2, 3, 32, 32)
    model(x)  # settles the batch norms
    model.eval()
    free = {0: "batch", 2: "height", 3: "width"}
    export("default", model, x)
    export("free", model, x, dynamic_shapes=(free,))
    export("torchscript", model, x, dynamo=False, dynamic_axes={"x": free})
    for axis in (0, 1):
        torch.onnx.export(
            Repeater(axis),
            (torch.zeros(3, 2, 3).movedim(0, axis), torch.tensor([1, 2, 3])),
            FOLDER / f"repeat_interleave_{axis}.onnx",
            input_names=["x", "repeats"],
            output_names=["y"],
            dynamo=False,
            dynamic_axes={"x": {axis: "n"}, "repeats": {0: "n"}},
        )
    export("half", model.half(), x.half())
