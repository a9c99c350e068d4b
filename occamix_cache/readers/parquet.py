"""Read Parquet files, as pandas and Hugging Face write them, without loading their images."""

import contextlib
import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import OcCaMixError
from ..limits import MAX_TABLE_ROWS
from ..options import option
from ..text import first_few, printable
from .cells import Table
from .columns import Column
from .packed import PackedImages

_BUFFER = 1 << 20  # bytes; without one, pyarrow reads a whole row group at once
_BATCH = 16  # images


class ParquetTable(Table):
    """Files with the same columns, end to end. A column is read when it is first asked for."""

    def __init__(self, paths: Sequence[Path]) -> None:
        more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
        super().__init__(printable(f"{paths[0]}{more}"), {})
        self._loaded: dict[Column, list[object]] = {}
        footers = self._read_footers(paths)
        self._paths = list(footers)
        schema = pq.read_schema(self._paths[0])
        self.class_names = _class_names(schema)
        self._starts = list(accumulate((f.num_rows for f in footers.values()), initial=0))
        if self._starts[-1] > MAX_TABLE_ROWS:
            raise OcCaMixError(
                f"Expected up to {MAX_TABLE_ROWS:,} rows, but {self.title} has "
                f"{self._starts[-1]:,}. Build a cache for each part of it."
            )
        groups = {
            (path, number): footer.row_group(number)
            for path, footer in footers.items()
            for number in range(footer.num_row_groups)
        }

        self._leaves: dict[Column, str | None] = {}  # what holds each column's cells
        for field in schema:
            if field.name.startswith("__index_level_"):  # pandas' index
                continue
            parts = [part.name for part in field.type] if pa.types.is_struct(field.type) else []
            content = f"{field.name}.bytes" if "bytes" in parts else None
            leaf = f"{field.name}.path" if "path" in parts else None if content else field.name
            if "binary" in str(field.type) and not pa.types.is_nested(field.type):
                content, leaf = field.name, None
            self._leaves[field.name] = leaf
            if content and any(_has_values(group, content) for group in groups.values()):
                read = partial(_read_group, list(groups), content)
                self.images[field.name] = PackedImages(read, [g.num_rows for g in groups.values()])
        self.names = list(self._leaves)

    def _read_footers(self, paths: Sequence[Path]) -> dict[Path, pq.FileMetaData]:
        footers, layouts = {}, []
        for path in paths:
            try:
                with _opened(path) as file:
                    footers[path] = file.metadata
                    layouts.append((file.schema_arrow.names, _class_names(file.schema_arrow)))
            except OcCaMixError as error:
                self.unreadable[path.name] = str(error)
                continue
            if layouts[-1] != layouts[0]:
                raise OcCaMixError(
                    f"Expected {printable(str(path))} to have the columns and classes of the "
                    f"files before it ({first_few(layouts[0][0])}), but they differ. Set "
                    f"{option('root')} to one file, or to a pattern for those that belong together."
                )
        if not footers:
            raise OcCaMixError(self.unreadable[paths[0].name])
        return footers

    def cells(self, column: Column) -> Sequence[object]:
        leaf = self._leaves[column]
        if leaf is None:
            return [None] * self._starts[-1]
        if column not in self._loaded:
            self._loaded[column] = []
            for path in self._paths:
                with _opened(path) as file:
                    cells = file.read([leaf], use_threads=False).flatten().column(0)
                    self._loaded[column] += cells.to_pylist()
        return self._loaded[column]

    def place(self, row: int) -> str:
        number = bisect_right(self._starts, row) - 1
        return f"row {row - self._starts[number]} of {printable(str(self._paths[number]))}"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=_BUFFER, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise OcCaMixError(
            f"Expected a whole Parquet file at {printable(str(path))}, but could not read it: "
            f"{printable(str(error).strip().rstrip('.'))}. Fetch it again."
        ) from error


def _has_values(group: pq.RowGroupMetaData, leaf: str) -> bool:
    """Hugging Face leaves `bytes` empty where it writes only the images' paths."""
    chunks = map(group.column, range(group.num_columns))
    statistics = next(chunk.statistics for chunk in chunks if chunk.path_in_schema == leaf)
    return not statistics or statistics.null_count != group.num_rows


def _read_group(groups: Sequence[tuple[Path, int]], leaf: str, block: int) -> Iterator[bytes]:
    path, group = groups[block]
    with _opened(path) as file:
        for batch in file.iter_batches(_BATCH, [group], [leaf], use_threads=False):
            cells = batch.column(0)
            for cell in cells.field(0) if pa.types.is_struct(cells.type) else cells:
                yield cell.as_py() or b""


def _class_names(schema: pa.Schema) -> dict[Column, list[str]]:
    """The names of each `ClassLabel`."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: [str(name) for name in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("names")
        }
    except (TypeError, KeyError, ValueError):  # Hugging Face did not write it
        return {}
