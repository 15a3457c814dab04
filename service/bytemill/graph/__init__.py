"""ONNX in, a small graph out.

`reader` opens a file, `translate` expands each ONNX node through `onnx_ops/` into the few
primitives of `primitives/`, and `rewrites/` fuses those. Only the first two import onnx.
"""
