"""`glowpy model-compiler`, which takes the flags of Glow's."""
