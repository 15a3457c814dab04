"""Writes the same tensors in each form that PyTorch has, and their values. Run it where PyTorch is installed."""

from pathlib import Path

import numpy as np
import torch

HERE = Path(__file__).parent

torch.manual_seed(0)
tensors, base = torch.nn.Linear(3, 2).state_dict(), torch.randn(6, 5)
tensors |= {"whole": base, "tied": base, "transposed": base.T, "part": base[1:5:2, 2:], "empty": base[:0]}
tensors |= {"half": base.half(), "brain": base.bfloat16(), "double": base.double(), "scalar": torch.tensor(2.5)}
tensors |= {"position_ids": torch.arange(4).expand(1, -1), "flags": base > 0, "parameter": torch.nn.Parameter(base + 1)}
for name, options in {
    "zip": {},
    "zip4": {"pickle_protocol": 4},
    "old": {"_use_new_zipfile_serialization": False},
}.items():
    torch.save(tensors, HERE / f"{name}.bin", **options)
np.savez_compressed(HERE / "values.npz", **{name: x.detach().double().numpy() for name, x in tensors.items()})
