"""Restoring and measuring SEM images."""
