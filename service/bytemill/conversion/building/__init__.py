"""From what a source describes to an ONNX graph, with its front end's settings in the metadata."""
