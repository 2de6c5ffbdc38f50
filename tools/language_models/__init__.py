"""Language models beside llama.cpp, ONNX Runtime and PyTorch: python -m tools.language_models."""
