"""Numbers as spreadsheets write them: either decimal mark, with or without digit grouping."""

import math
import re
import unicodedata
from dataclasses import dataclass

OTHER_MARK = {".": ",", ",": "."}
_PLAIN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<group>[., '’])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d+)?")
_AMBIGUOUS = r"[-+−]?[1-9]\d{0,2}([.,])\d{3}"  # 1.234 or 1,234


class AmbiguousNumberError(ValueError):
    """The mark in a number such as 1.234 may be a decimal mark or a thousands separator."""


@dataclass(frozen=True)
class NumberFormat:
    """How one table's ambiguous numbers are read. A mark that is in neither field makes them an error."""

    decimal_mark: str
    group_marks: str

    @classmethod
    def infer(cls, cell_lines: str, default_mark: str) -> "NumberFormat":
        """Infer the format from the unambiguous numbers in `cell_lines`, which has one cell on each line.

        `default_mark` is the decimal mark if they use neither mark, or both.
        """

        def has_cell(pattern: str) -> bool:
            return re.search(rf"^ *(?!{_AMBIGUOUS} *$)[-+−]?{pattern} *$", cell_lines, re.MULTILINE) is not None

        present = [mark for mark in OTHER_MARK if mark in cell_lines]
        used = {mark for mark in present if has_cell(rf"[\d{OTHER_MARK[mark]}]*[{mark}]\d+([eE][-+]?\d+)?")}
        decimal_mark = used.pop() if len(used) == 1 else default_mark
        group_marks = [
            mark
            for mark in present
            if mark != decimal_mark and has_cell(rf"\d{{1,3}}([{mark}]\d{{3}})+([{OTHER_MARK[mark]}]\d+)?")
        ]
        return cls(decimal_mark, "".join(group_marks))

    def parse_number(self, text: str) -> float:
        """Raise ValueError unless `text` is a finite number."""
        # NFKC would turn a superscript or a fraction into digits.
        if not text.isascii() and any(unicodedata.category(character) == "No" for character in text):
            raise ValueError(text)
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
        ambiguous = re.fullmatch(_AMBIGUOUS, text)
        if ambiguous and ambiguous[1] not in self.decimal_mark + self.group_marks:
            raise AmbiguousNumberError(text)
        if not (ambiguous and ambiguous[1] in self.decimal_mark) and (grouped := _GROUPED.fullmatch(text)):
            text = text.replace(grouped["group"], "")
        if _PLAIN.fullmatch(text) and math.isfinite(value := float(text.replace(",", "."))):
            return value
        raise ValueError(text)
