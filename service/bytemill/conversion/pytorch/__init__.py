"""The extra `export`: a model that transformers or timm can load becomes an ONNX graph. Only this imports them."""
