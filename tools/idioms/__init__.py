"""Small PyTorch programs, exported by both exporters and compiled once for a range of sizes."""
