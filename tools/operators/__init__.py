"""The operator benchmark: small graphs at real sizes, timed against ONNX Runtime."""
