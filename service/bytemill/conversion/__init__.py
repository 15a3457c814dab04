"""Hugging Face models: finding their files, converting them to one ONNX file, and loading them by name."""
