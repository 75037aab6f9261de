"""A table of features, as `vtl` wrote it or as a spreadsheet saved it again."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.io.tables import Table, decode_text

NOT_FEATURES = ("", "image", "label", "x_px", "y_px", "focus_nm", "dose_percent")
# Numeric identifiers follow the order of the rows, and thereby leak the label or imitate a drift.
IDENTIFIER_COLUMN = re.compile(
    r"(.*[_.-])?(id|uid)|#|no\.?|nr\.?|number|index|idx|unnamed:_\d+"
    r"|(row|wafer|lot|slot|run|batch|sample|serial|die|image|frame|file)[_.-]?(id|no\.?|nr\.?|num|number|index|#)?"
)
SUMMARIES = ("total", "grand total", "sum", "average", "mean")  # rows that a spreadsheet's user adds


@dataclass(frozen=True)
class Features:
    table: Table
    names: list[str]

    @classmethod
    def read(cls, path: Path) -> "Features":
        """`-` is standard input. A column with no number in it, or with identifiers, is no feature."""
        if str(path) == "-":
            if not (text := decode_text(sys.stdin.buffer.read(), "standard input")).strip("\ufeff \t\r\n"):
                raise WafertoolError("Standard input is empty, where a table was expected. Did the step before fail?")
            table = Table(text, ["image"], "standard input")
        else:
            table = Table.read(path, ["image"])
        names = [name for name in table.columns if name not in NOT_FEATURES and not IDENTIFIER_COLUMN.fullmatch(name)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise WafertoolError(f"{table.name}: has two columns called {twice[0]}. Keep one.")
        table.rows = {
            line: row
            for (line, row), image in zip(table.rows.items(), table.texts("image"), strict=True)
            if image.lower().rstrip(":") not in SUMMARIES
        }
        names = [name for name in names if _holds_numbers(table.texts(name))]
        if not names:
            raise WafertoolError(f"{table.name}: has no rows of features. Make it with `wafertool vtl`.")
        return cls(table, names)

    @property
    def images(self) -> list[str]:
        return self.table.texts("image")

    def values(self, names: Sequence[str] | None = None) -> np.ndarray:
        if missing := [name for name in names or () if name not in self.table.columns]:
            raise WafertoolError(f"{self.table.name}: lacks the column {missing[0]}. Make it with the same --features.")
        return self.table.numbers(*(names or self.names))

    def labels(self) -> np.ndarray:
        """Labels that differ only in letter case are one. An empty one is a row that is not labelled."""
        if "label" not in self.table.columns:
            raise WafertoolError(f"{self.table.name}: has no column label. Add one, or pass --model to apply one.")
        texts = self.table.texts("label")
        spelling = {text.casefold(): text for text, _ in reversed(Counter(texts).most_common())}
        return np.array([spelling[text.casefold()] for text in texts])


def _holds_numbers(texts: list[str]) -> bool:
    """Or is meant to, so that a number with a unit after it is an error and not a column that goes missing."""
    starts = [re.match(r"[-+−]?[\d.,]+([eE][-+]?\d+)?", text) for text in texts]
    return any(start and start.end() == len(start.string) for start in starts) or (bool(starts) and all(starts))
