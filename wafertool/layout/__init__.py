"""GDSII, OASIS and raster designs, drawn as area coverage."""
