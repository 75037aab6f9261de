"""The published golden-die methods, and layout-to-SEM synthesis."""
