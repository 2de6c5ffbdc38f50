"""NumPy-like functions, composed of the primitives."""
