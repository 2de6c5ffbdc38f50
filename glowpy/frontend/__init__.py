"""From a model in any format, and the user's sizes, to a function."""

from glowpy.frontend.sized_model import SizedModel

__all__ = ["SizedModel"]
