"""CSV tables, as wafertool writes them and as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import TextIO

import numpy as np

from wafertool.errors import WafertoolError, reading
from wafertool.io.number_format import AmbiguousNumberError, NumberFormat

MAX_BYTES = 1 << 30
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
SEPARATORS = ",;\t|"
SUMMARY_LABELS = ("total", "totals", "grand total", "sum", "average", "mean")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(stream: TextIO, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)


def save_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as stream:
        write_table(stream, columns, rows)


def _as_text(value: object) -> object:
    """A spreadsheet would run a name like `=cmd()` as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


def decode_text(content: bytes, name: str) -> str:
    """Decode UTF-8, UTF-16 or cp1252, the encodings in which spreadsheets save text."""
    import chardet

    encoding = chardet.detect(content, max_bytes=max(len(content), 1), include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise WafertoolError(f"{name}: is not text in UTF-8, UTF-16 or cp1252. Save it as CSV.")
    return content.decode(encoding)


class Table:
    """The rows under the first line that names all the `required` columns, in any case and with any separator.

    `rows` maps line numbers to cells. Empty rows, repeated headers and trailing summary rows are not in it.
    """

    def __init__(self, text: str, required: Sequence[str], name: str) -> None:
        self.name = name
        lines = io.StringIO(text.replace("\ufeff", "").replace("\0", ""), newline="").readlines()
        try:
            self.separator, header, header_line = self._find_header(lines, required)
            self.rows = self._read_rows(lines, header, header_line)
        except csv.Error as error:
            raise WafertoolError(f"{name}: cannot be parsed as CSV ({error}). Check its quotes.") from error
        self.columns = _normalize_header(header, required)
        self._check_widths()
        self._drop_summary_rows()

    @classmethod
    def read(cls, path: Path, required: Sequence[str]) -> "Table":
        with reading(path, "a table"):
            if path.stat().st_size > MAX_BYTES:
                raise WafertoolError(f"{path}: is past the limit of {MAX_BYTES >> 30} GiB for a table. Split it.")
            return cls(decode_text(path.read_bytes(), str(path)), required, str(path))

    @classmethod
    def of(cls, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> "Table":
        write_table(text := io.StringIO(), columns, rows)
        return cls(text.getvalue(), columns, "the table")

    def _find_header(self, lines: list[str], required: Sequence[str]) -> tuple[str, list[str], int]:
        """Return the separator, the header's cells and the number of its last line."""
        readers = [csv.reader(lines, delimiter=separator, skipinitialspace=True) for separator in SEPARATORS]
        missing = list(required)
        for candidates in zip_longest(*readers, fillvalue=[]):
            for separator, reader, cells in zip(SEPARATORS, readers, candidates, strict=True):
                columns = _normalize_header(cells, required)
                missing = min(missing, [column for column in required if column not in columns], key=len)
                if not missing:
                    return separator, cells, reader.line_num
        detail = f" The closest line lacks {', '.join(missing)}." if len(missing) < len(required) else ""
        raise WafertoolError(
            f"{self.name}: no line names the columns {', '.join(required)}.{detail} Add them as a header."
        )

    def _read_rows(self, lines: list[str], header: list[str], header_line: int) -> dict[int, list[str]]:
        # The appended line is a row of its own unless an unclosed quote has absorbed the rest of the file.
        reader = csv.reader([*lines[header_line:], "end"], delimiter=self.separator, skipinitialspace=True)
        rows, first_line = {}, header_line + 1
        for row in reader:
            rows[first_line], first_line = row, header_line + reader.line_num + 1
        line, last_row = rows.popitem()
        if line <= len(lines) or last_row != ["end"]:
            raise WafertoolError(f"{self.name}: line {line} opens a quote that is never closed. Close or remove it.")
        return {line: row for line, row in rows.items() if "".join(row).strip() not in ("", "```") and row != header}

    def _check_widths(self) -> None:
        for line, row in self.rows.items():
            if "".join(row[len(self.columns) :]).strip():
                raise WafertoolError(f"{self.name}: line {line} has more values than the header. Quote or remove them.")

    def _drop_summary_rows(self) -> None:
        """Drop trailing rows whose only text is a label such as `Total`, unless earlier rows use it as a value."""
        for line in list(self.rows)[::-1]:
            words = [cell for cell in self.rows[line] if re.search(r"[^\W\d_]{2}", cell)]
            if len(words) != 1 or words[0].strip().lower().rstrip(":") not in SUMMARY_LABELS:
                return
            if sum(words[0] in row for row in self.rows.values()) > 1:
                return
            del self.rows[line]

    def __len__(self) -> int:
        return len(self.rows)

    def texts(self, column: str) -> list[str]:
        if (count := self.columns.count(column)) != 1:
            raise WafertoolError(f"{self.name}: has {count} columns named {column}, but exactly one is required.")
        index = self.columns.index(column)
        cells = (row[index].strip() if index < len(row) else "" for row in self.rows.values())
        return [cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell for cell in cells]

    def choices(self, column: str, allowed: Sequence[str]) -> list[str]:
        texts = [text.lower() for text in self.texts(column)]
        for line, text in zip(self.rows, texts, strict=True):
            if text not in allowed:
                raise WafertoolError(
                    f"{self.name}: line {line} has {text!r} for {column}. Write one of {', '.join(allowed)}."
                )
        return texts

    def numbers(self, *columns: str, otherwise: str | None = None) -> np.ndarray:
        """The columns side by side, one row a line. The column `otherwise` fills their empty cells."""
        return np.array([self._column(column, otherwise) for column in columns], float).T

    def _column(self, column: str, otherwise: str | None) -> Iterable[float]:
        texts = self.texts(column)
        if otherwise:
            texts = [text or other for text, other in zip(texts, self.texts(otherwise), strict=True)]
        if self._number_format.decimal_mark == ".":
            with suppress(ValueError):  # most tables hold plain numbers, which can be read all at once
                if np.isfinite(values := np.array(texts, float)).all() and "_" not in "".join(texts):
                    return values
        return [self._parse_number(text, line, column) for line, text in zip(self.rows, texts, strict=True)]

    @cached_property
    def _number_format(self) -> NumberFormat:
        # Spreadsheets separate by semicolons in the locales whose decimal mark is a comma.
        cell_lines = "\n".join(map("\n".join, self.rows.values()))
        return NumberFormat.infer(cell_lines, default_mark="," if self.separator == ";" else ".")

    def _parse_number(self, text: str, line: int, column: str) -> float:
        try:
            return self._number_format.parse_number(text)
        except AmbiguousNumberError:
            digits = re.sub("[.,]", "", text)
            remedy = f"Write {digits} if that is a thousands separator, or {text}0 if it is a decimal mark."
        except ValueError:
            remedy = "Write a plain number, like 1234.5."
        raise WafertoolError(f"{self.name}: line {line} has {text!r} for {column}. {remedy}")


def _normalize_header(cells: list[str], required: Sequence[str]) -> list[str]:
    """Return lower-case column names. A spelling such as `X (µm)` stands for a required column `x_um`."""
    names = [cell.strip().strip('"').lower().replace(" ", "_") for cell in cells]
    aliases = (re.sub(r"[\W_]+", "_", re.sub("[µμ]", "u", name)).strip("_") for name in names)
    return [
        alias if alias in required and alias not in names else name for name, alias in zip(names, aliases, strict=True)
    ]
