"""Rasters, artifacts, models and tables on disk."""
