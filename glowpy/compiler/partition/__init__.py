"""Splitting a function into parts, each for one device, and running them."""

from glowpy.compiler.partition.partitioner import Partitioner

__all__ = ["Partitioner"]
