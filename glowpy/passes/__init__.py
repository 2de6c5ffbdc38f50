"""Graph rewrites. `glowpy.compiler.pipeline` puts them in order."""

from glowpy.passes.fusion import Fused, FusionRules, fuse
from glowpy.passes.rewrite import Rule, rebuild, rewrite, rule

__all__ = ["Fused", "FusionRules", "Rule", "fuse", "rebuild", "rewrite", "rule"]
