"""The gradients that are built of operators above their own. Importing this attaches them."""

from glowpy.ops.gradients import arrays, control, windows

__all__ = ["arrays", "control", "windows"]
