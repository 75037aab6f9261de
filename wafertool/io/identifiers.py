"""Lot, wafer and step names in the text formats."""

import re


def sanitize_identifier(text: str) -> str:
    """Readers split on spaces and semicolons even within quotes, and expect ASCII."""
    return re.sub(r'[^!-~]|[";\\]', "_", text) or "_"
