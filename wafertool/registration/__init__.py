"""Finding the layout in the photo: a global search, then local shifts."""
