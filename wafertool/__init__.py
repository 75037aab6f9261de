"""Inspect semiconductor wafers from their layout and one photo."""

__version__ = "0.2.0"
