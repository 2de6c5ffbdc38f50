"""The operators that ONNX Runtime's tools write, and that ONNX does not define."""
