"""Operators and control flow whose shapes depend on data."""
