"""People's labels for streets: a table, or crops that are sorted into folders."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from wafertool.dicing.attend import crop_name
from wafertool.dicing.chips import CLASSES, SIDES
from wafertool.dicing.streets import Streets
from wafertool.errors import WafertoolError
from wafertool.io.tables import Table

NEAR = 0.25  # of the pitch


def read_labels(paths: Sequence[Path], wafers: Sequence[Streets]) -> list[dict[int, str]]:
    """For each wafer, the labels by index among its streets. Give one path for each wafer, or one for all."""
    if len(paths) not in (1, len(wafers)):
        raise WafertoolError(
            f"There are {len(paths)} --labels for {len(wafers)} wafers. Give one for each, or one for all."
        )
    is_shared = len(paths) < len(wafers)
    wafer_names = {wafer.name.casefold() for wafer in wafers}
    if is_shared and len(wafer_names) < len(wafers):
        raise WafertoolError(f"{paths[0]}: cannot serve wafers whose photos share a name. Give --labels for each.")
    labels = []
    for path, wafer in zip(list(paths) * (len(wafers) // len(paths)), wafers, strict=True):
        labels.append(
            _from_folders(path, wafer)
            if path.is_dir()
            else _from_table(path, wafer, wafer_names if is_shared else None)
        )
        if not labels[-1]:
            raise WafertoolError(
                f"{path}: none of its labels matches a street of {wafer.name}. A table matches by x_px, y_px and side; "
                f"a crop by the name that `attend --crops` gave it, within a folder {', '.join(CLASSES)}."
            )
    return labels


def _from_table(path: Path, wafer: Streets, wafer_names: set[str] | None) -> dict[int, str]:
    """`wafer_names` are the case-folded names of the wafers that share the table, if several do."""
    table = Table.read(path, ("x_px", "y_px", "side", "class", *(["wafer"] if wafer_names else [])))
    # A street that is not yet labelled has an empty cell.
    table.rows = {line: row for (line, row), text in zip(table.rows.items(), table.texts("class"), strict=True) if text}
    if len(wafer.paths) > 1 and not {"row", "col"} <= set(table.columns):
        raise WafertoolError(f"{path}: chips in separate pictures are told apart by row and col. Add those columns.")

    def keys(places: np.ndarray, sides: list[int], addresses: np.ndarray | None) -> np.ndarray:
        """Only places with the same side, and if need be the same chip, come near each other."""
        exact = np.column_stack([sides] if addresses is None else [sides, addresses])
        return np.hstack([places, 1e9 * exact])

    found, by_chip = wafer.found, len(wafer.paths) > 1
    own = keys(
        np.array([chip.centre(side) for chip, side in found]),
        [side for _, side in found],
        np.array([(chip.row, chip.col) for chip, _ in found]) if by_chip else None,
    )
    sides = [SIDES.index(side) for side in table.choices("side", SIDES)]
    given = keys(table.numbers("x_px", "y_px"), sides, table.numbers("row", "col") if by_chip else None)
    distances, nearest = KDTree(own).query(given)
    names = table.texts("wafer") if wafer_names else [wafer.name] * len(table)
    labels: dict[int, str] = {}
    for line, name, distance, index, label in zip(
        table.rows, names, distances, nearest.tolist(), table.choices("class", CLASSES), strict=True
    ):
        if wafer_names and name.casefold() not in wafer_names:
            raise WafertoolError(
                f"{path}: line {line} has {name!r} for wafer, which is none of {', '.join(sorted(wafer_names))}. "
                "Correct or remove that row."
            )
        is_match = name.casefold() == wafer.name.casefold() and distance < NEAR * wafer.pitch_px.min()
        if is_match and labels.setdefault(index, label) != label:
            raise WafertoolError(f"{path}: line {line} gives a street a second, different class. Keep one.")
    return labels


def _from_folders(folder: Path, wafer: Streets) -> dict[int, str]:
    index = {crop_name(wafer, *street): number for number, street in enumerate(wafer.found)}
    labels: dict[int, str] = {}
    for path in sorted(folder.glob("*/*")):
        label = path.parent.name.lower()
        if path.name in index and label not in CLASSES:
            raise WafertoolError(f"{path.parent}: holds crops, but is no class. Name it one of {', '.join(CLASSES)}.")
        if path.name in index and labels.setdefault(index[path.name], label) != label:
            raise WafertoolError(f"{path}: lies in the folder {labels[index[path.name]]} too. Keep one.")
    return labels
