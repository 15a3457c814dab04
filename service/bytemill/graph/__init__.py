"""ONNX in, a small graph out.

`reader` opens a file, `translate` expands each ONNX node through `operators/` into the few
primitives of `ops/`, and `rewrites/` fuses those. Only the first two import onnx.
"""
