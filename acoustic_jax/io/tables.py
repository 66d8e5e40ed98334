"""Reading and writing label files, as people and spreadsheets save them."""

import csv
import dataclasses
import io
import math
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from acoustic_jax.errors import UserError, fault, listing
from acoustic_jax.io.files import atomic

MAX_BYTES = 2**28
MAX_TARGETS = 10**8  # The limit on clips times classes.
_DELIMITERS = "\t;,|"
_MAX_TITLE_ROWS = 20
_SYNONYMS = {
    "file": "path",
    "filename": "path",
    "scene_label": "label",
    "event_label": "label",
    "recording_id": "recording",
    "event_onset": "onset",
    "event_offset": "offset",
}
# Other names for a column, which apply only if no column has the standard name.
_FALLBACK_NAMES = {
    "path": ("file_name", "filepath", "file_path", "fname", "audio", "audio_file", "clip"),
    "label": ("labels", "class", "class_name", "category", "scene", "event", "event_labels"),
    "recording": ("identifier",),
}
_ENCODINGS = ("utf-8", "windows-1252")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # As in 1,200: thousands or a decimal?
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclasses.dataclass(frozen=True)
class Row:
    """A table row: its file and line for messages, its cells by column, and the decimal mark."""

    where: str
    cells: dict[str, str]
    decimal: str = "."

    def text(self, column: str) -> str:
        if not self.cells.get(column):
            cause = "is empty" if column in self.cells else "is not one of the columns"
            raise UserError(f"{self.where}: {column} {cause}")
        return self.cells[column]

    def number(self, column: str) -> float:
        """Parses a cell. A bad or ambiguous one is reported through `fault`, and gives NaN."""
        text = self.cells.get(column, "")
        try:
            value = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            cause = f"{text!r}, not a finite number" if text else "missing"
        elif (grouped := _GROUPED.fullmatch(text)) and grouped[1] != self.decimal:
            cause = f"{text!r}, which is ambiguous; write {value * 1000:.0f} or {value:g}"
        else:
            return value
        clip = f" of {self.cells['path']}" if self.cells.get("path") else ""
        fault(f"{self.where}: {column}{clip} is {cause}")
        return math.nan

    @property
    def path(self) -> str:
        """The `path` cell with forward slashes and no `./`."""
        return posixpath.normpath(self.text("path").replace("\\", "/"))

    @property
    def label(self) -> str:
        """The `label` cell, without the apostrophe that `label_cell` may have added."""
        text = self.cells.get("label", "")
        return text[1:] if text[:1] == "'" and text[1:].startswith(_FORMULA_STARTS) else text


def canonical(label: str) -> str:
    """Normalises a label's letter case, spacing and Unicode form, for comparisons."""
    return " ".join(unicodedata.normalize("NFC", label).casefold().split())


def spellings(labels: Iterable[str]) -> dict[str, str]:
    """Maps each canonical label to its first spelling, sorted by canonical label."""
    first: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        first.setdefault(canonical(label), label)
    return dict(sorted(first.items()))


def check_size(path: Path, clips: int, classes: int) -> None:
    if clips * classes > MAX_TARGETS:
        raise UserError(
            f"{path}: {clips} clips times {classes} labels is over the limit of {MAX_TARGETS:,}; "
            "does the label column hold something else?"
        )


def target_of(labels: Iterable[str], classes: Iterable[str]) -> tuple[float, ...]:
    """Returns the multi-hot vector of `labels`. `classes` must already be canonical."""
    keys = set(map(canonical, labels))
    return tuple(1.0 if key in keys else 0.0 for key in classes)


def _column_names(cells: Sequence[str]) -> list[str]:
    names = [re.sub(r"[\s-]+", "_", cell.casefold()) for cell in cells]
    names = [_SYNONYMS.get(name, name) for name in names]
    for name, others in _FALLBACK_NAMES.items():
        if name not in names and len(found := set(others).intersection(names)) == 1:
            names[names.index(found.pop())] = name
    return names


def _decimal_mark(cells: Sequence[str], delimiter: str) -> str:
    """Returns "," if a number can only have a decimal comma or semicolons suggest it, else "."."""
    commas = (cell for cell in cells if "," in cell and re.fullmatch(r"[-+]?\d+,\d+", cell))
    if not all(map(_GROUPED.fullmatch, commas)):
        return ","
    points = (cell for cell in cells if re.fullmatch(r"[-+]?\d+\.\d+", cell))
    return "," if delimiter == ";" and not any(points) else "."


def read_text(path: Path) -> str:
    """Decodes as a byte-order mark says, or else as UTF-8, or else as Windows-1252."""
    from bs4 import UnicodeDammit  # Slow to import, and `predict` may read no table.

    if path.is_dir() or not path.exists():
        raise UserError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path}: a text file may have at most {MAX_BYTES >> 20} MiB")
    if not (data := path.read_bytes()):
        raise UserError(f"{path}: the file is empty")
    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text, expected = decoded.unicode_markup or "", (decoded.detector.sniffed_encoding, *_ENCODINGS)
    if (
        "\0" in text
        or decoded.contains_replacement_characters
        or decoded.original_encoding not in expected
    ):
        raise UserError(f"{path}: is not text; save a table as CSV, in UTF-8")
    return text.lstrip("\ufeff")


def _split(
    path: Path, text: str, delimiter: str, limit: int | None = None
) -> list[tuple[int, list[str]]]:
    """Returns the non-empty rows, or the first `limit` of them, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells):
                rows.append((reader.line_num, cells))
            if len(rows) == limit:
                break
    except csv.Error as error:
        if limit is None:
            raise UserError(f"{path}, line {reader.line_num}: {error}") from error
    return rows


def read_table(path: Path, required: Sequence[str], *, headerless: Sequence[str] = ()) -> list[Row]:
    """Reads the rows under the header that has the `required` columns.

    If there is no such header, `headerless` names the first columns; if it is empty, this raises.
    """
    text = read_text(path)
    tops = {delimiter: _split(path, text, delimiter, _MAX_TITLE_ROWS) for delimiter in _DELIMITERS}
    if not tops["\t"]:
        raise UserError(f"{path}: the file is empty")
    headers = [
        (delimiter, line, names)
        for delimiter, top in tops.items()
        for line, cells in top
        if set(required) <= set(names := _column_names(cells))
    ]
    if headers:
        delimiter, header_line, names = max(headers, key=lambda header: len(header[2]))
        if repeated := sorted({name for name in names if name and names.count(name) > 1}):
            raise UserError(f"{path}, line {header_line}: repeated columns: {listing(repeated)}")
    elif headerless:
        delimiter = max(tops, key=lambda key: sum(len(cells) > 1 for _, cells in tops[key]))
        delimiter = "\t" if re.search(r"\S\t\S", text) else delimiter  # Early rows may lack tabs.
        header_line, names = 0, [*headerless, *[""] * max(len(c) for _, c in tops[delimiter])]
    else:
        raise UserError(
            f"{path}: expected a header with the columns {', '.join(required)}; "
            f"the file starts with {text.strip().splitlines()[0][:100]!r}"
        )

    rows, lines = [], _split(path, text, delimiter)
    decimal = _decimal_mark([cell for _, cells in lines for cell in cells], delimiter)
    header = next((cells for line, cells in lines if line == header_line), [""])
    if not headers and "." not in lines[0][1][0] and "." in lines[-1][1][0]:
        raise UserError(
            f"{path}, line {lines[0][0]}: {lines[0][1][0]!r} is not a file's name; if this is a "
            f"header, it needs the columns {', '.join(required)}"
        )
    for line, cells in lines:
        # Tables that were joined repeat their header.
        if line <= header_line or (
            cells[0].casefold() == header[0].casefold() and _column_names(cells) == names
        ):
            continue
        cells += [""] * (len(names) - len(cells))
        row = Row(f"{path}, line {line}", dict(zip(names, cells, strict=False)), decimal)
        if any(cells[len(names) :]):
            fault(
                f"{row.where}: {len(cells)} cells under {len(names)} columns; "
                f"put a cell that contains {delimiter!r} in double quotes"
            )
        elif "\n" in row.cells.get("path", "") + row.label:
            fault(f"{row.where}: a path or label runs over lines; is a quote left open?")
        elif row.cells.get("path") == "":
            fault(f"{row.where}: path is empty")
        else:
            rows.append(row)
    return rows


def path_cell(name: str) -> str:
    """The same path, written so that a spreadsheet does not take it for a formula."""
    return f"./{name}" if name.startswith((*_FORMULA_STARTS, "\t", "\r", " ")) else name


def label_cell(label: str) -> str:
    """The label, written so that a spreadsheet does not take it for a formula."""
    return f"'{label}" if label.startswith(_FORMULA_STARTS) else label


def write_table(path: Path, rows: Iterable[Sequence[object]], delimiter: str = ",") -> None:
    with (
        atomic(path) as scratch,
        scratch.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(rows)
