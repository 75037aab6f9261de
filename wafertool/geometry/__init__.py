"""Lengths with units, pixel windows and affine transforms."""
