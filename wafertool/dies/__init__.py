"""Dies: where they lie, what kills them, and which to ship."""
