"""The layers of neural networks, composed of the primitives."""
