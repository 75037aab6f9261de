"""A KLayout marker database (.lyrdb)."""

from xml.etree.ElementTree import Element, SubElement

from wafertool.io.results import BOX_UM, CLASSES, Identity, Results
from wafertool.io.xml_text import xml_text


def lyrdb(results: Results, identity: Identity) -> str:
    root, defects, cell = Element("report-database"), results.defects, results.summary["cell"]
    _add(root, "description", f"Defects of wafer {identity.wafer}, lot {identity.lot}")
    _add(root, "generator", "wafertool")
    _add(root, "top-cell", cell)
    categories = SubElement(root, "categories")
    for name in CLASSES:
        _add(SubElement(categories, "category"), "name", name)
    _add(SubElement(SubElement(root, "cells"), "cell"), "name", cell)
    items = SubElement(root, "items")
    columns = results.classes, defects.numbers(*BOX_UM, "score").tolist(), defects.texts("id"), defects.texts("die")
    for kind, (x0, y0, x1, y1, score), number, die in zip(*columns, strict=True):
        item = SubElement(items, "item")
        _add(item, "category", f"'{kind}'")
        _add(item, "cell", cell)
        values = SubElement(item, "values")
        label = f"defect {number} {die}".strip().replace("\\", "\\\\").replace("'", "\\'")
        for value in (f"box: ({x0},{y0};{x1},{y1})", f"float: {score}", f"text: '{label}'"):
            _add(values, "value", value)
    return xml_text(root)


def _add(parent: Element, tag: str, text: str) -> None:
    SubElement(parent, tag).text = text
