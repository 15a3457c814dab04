"""From an ONNX file to a graph: `reader` opens it, and `translate` expands each node through `operators/`."""
