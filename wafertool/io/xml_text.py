"""XML as text."""

import re
from xml.etree import ElementTree


def xml_text(root: ElementTree.Element) -> str:
    ElementTree.indent(root, " ")
    text = ElementTree.tostring(root, encoding="unicode")
    allowed = re.sub("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)  # XML has no way to write these
    return f'<?xml version="1.0" encoding="utf-8"?>\n{allowed}\n'
