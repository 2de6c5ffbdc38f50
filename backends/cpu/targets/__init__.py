"""Triples, CPUs and their features."""
