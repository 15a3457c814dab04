"""The primitives that every ONNX operator is written in: their types and constant values."""
