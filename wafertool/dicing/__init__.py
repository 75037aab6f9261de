"""Judging the streets of a diced wafer."""
