"""Describing, classifying and monitoring images and wafer maps by a few named numbers."""
