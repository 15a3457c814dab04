"""ONNX in, a small graph out.

`onnx/` opens a file and writes each of its nodes in the few `primitives/`, `rewrites/` fuses those, and `packing`
arranges their weights. All of them make nodes through `builders/`. `ir/` says what a graph is, and `sizes/` what a
size is before a request has fixed it. Only `onnx/` imports onnx.
"""
