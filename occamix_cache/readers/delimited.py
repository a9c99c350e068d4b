"""Read CSV and TSV as spreadsheets save them."""

import csv
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from statistics import mode

from ..errors import OcCaMixError
from ..limits import MAX_TEXT_TABLE_BYTES
from ..options import option
from ..text import first_few, format_bytes, printable
from .cells import Table
from .columns import Column, Columns
from .paths import Finder

Row = tuple[int, list[str]]  # a line's number and its cells

_SEPARATORS = ",;\t|"
_TOP = 200  # rows, in which the separator and the header are looked for
_USUAL_HEADING = re.compile(r"(?i)(image|img|file|photo|label|class|target)?[ _]?(name|path|id)?s?")


def read_delimited(path: Path, columns: Columns | None, finder: Finder) -> Table:
    title = printable(str(path))
    if path.stat().st_size > MAX_TEXT_TABLE_BYTES:
        raise OcCaMixError(
            f"Expected a table of up to {format_bytes(MAX_TEXT_TABLE_BYTES)}, but {title} has "
            f"{format_bytes(path.stat().st_size)}. Save it as Parquet."
        )
    try:
        separator = max(_SEPARATORS, key=lambda separator: _fit(path, separator, finder))
        top = list(islice(_rows(path, separator), _TOP))
        start, header = _find_header(title, top, columns, finder)
        width = len(header) or mode([len(cells) for _, cells in top[start:]] or [0])
        return _gather(title, islice(_rows(path, separator), start, None), header, width)
    except UnicodeError as error:
        raise OcCaMixError(
            f"Expected CSV or TSV in UTF-8, or a .parquet file, but {title} is in another encoding "
            f'or format ({error}). Save it as "CSV UTF-8".'
        ) from error


def _rows(path: Path, separator: str, *, strict: bool = True) -> Iterator[Row]:
    """The rows that are not empty."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise OcCaMixError(
                    f"Expected a row of cells on line {line} of {printable(str(path))}, but could "
                    f"not read it: {error}. Check its quotation marks."
                ) from error


def _names_picture(cells: list[str], finder: Finder) -> bool:
    return any(finder.has_suffix(cell) or finder.finds(cell) for cell in cells)


def _fit(path: Path, separator: str, finder: Finder) -> tuple[int, int]:
    """How many of the first rows name a picture, and how many are divided at all."""
    rows = [cells for _, cells in islice(_rows(path, separator, strict=False), _TOP)]
    return sum(_names_picture(row, finder) for row in rows), sum(len(row) > 1 for row in rows)


def _find_header(
    title: str, top: list[Row], columns: Columns | None, finder: Finder
) -> tuple[int, list[str]]:
    """The index of the first row of data, and the header if there is one. Titles lie above it."""
    rows = [cells for _, cells in top]
    wanted = {column.casefold() for column in columns or () if isinstance(column, str)}
    for at, cells in enumerate(rows):
        if wanted and wanted <= {cell.casefold() for cell in cells}:
            return at + 1, cells

    filled = [sum(map(bool, cells)) for cells in rows]
    with_pictures = [at for at, cells in enumerate(rows) if _names_picture(cells, finder)]
    first = with_pictures[0] if with_pictures else len(rows)
    usual = mode([filled[at] for at in with_pictures] or filled or [0])
    # pandas leaves one heading empty, that of its index.
    above = [at for at in range(first) if filled[at] >= max(usual - 1, min(usual, 2))]
    headers = [
        at for at in above if any(cell and _USUAL_HEADING.fullmatch(cell) for cell in rows[at])
    ] or above
    if len(headers) > 1 and with_pictures:
        raise OcCaMixError(
            f"{title} can be read in several ways: its header may be on any of the lines "
            f"{first_few([top[at][0] for at in headers])}, as none of them names a picture that is "
            f"there. Give two of its headings with {option('columns')}."
        )
    return (headers[0] + 1, rows[headers[0]]) if headers else (first, [])


def _gather(title: str, rows: Iterable[Row], header: list[str], width: int) -> Table:
    lines = array("q")
    columns: list[list[str]] = [[] for _ in range(width)]
    for line, cells in rows:
        if cells == header:  # where tables were joined end to end
            continue
        if len(cells) != width:
            if any(cells[width:]):
                raise OcCaMixError(
                    f"Expected {width} cells on line {line} of {title}, but found {len(cells)}: "
                    f"{first_few(cells)}. Put quotation marks around a cell that has the "
                    "separator in it."
                )
            cells += [""] * (width - len(cells))
        lines.append(line)
        for column, cell in zip(columns, cells, strict=False):
            column.append(cell)
    named: dict[Column, list[str]] = {}
    for position, column in enumerate(columns):
        heading = header[position] if header else ""
        if heading or any(column):
            named[heading if heading and header.count(heading) == 1 else position] = column
    return Table(title, named, lines)
