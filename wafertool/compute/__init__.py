"""Devices, threads, progress, and the one block mapper."""
