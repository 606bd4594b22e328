"""One ONNX file, traced from the modules that run in torch."""
