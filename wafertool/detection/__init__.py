"""A photo and its reference in, scores and regions out. Nothing here knows a layout or a golden network."""
