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
        self._paths = paths
        self._loaded: dict[Column, list[object]] = {}
        self._groups: list[tuple[Path, int]] = []
        with _opened(paths[0]) as file:
            schema = file.schema_arrow
        self.class_names = _class_names(schema)
        sizes, rows = [], []
        for path in paths:
            with _opened(path) as file:
                if (file.schema_arrow.names, _class_names(file.schema_arrow)) != (
                    schema.names,
                    self.class_names,
                ):
                    raise OcCaMixError(
                        f"Expected {printable(str(path))} to have the columns and classes of "
                        f"{printable(paths[0].name)} ({first_few(schema.names)}), but they differ. "
                        f"Set {option('root')} to one file, or to a pattern for those that belong "
                        "together."
                    )
                self._groups += [(path, group) for group in range(file.num_row_groups)]
                sizes += [file.metadata.row_group(g).num_rows for g in range(file.num_row_groups)]
                rows.append(file.metadata.num_rows)
        self._starts = list(accumulate(rows, initial=0))
        if sum(rows) > MAX_TABLE_ROWS:
            raise OcCaMixError(
                f"Expected up to {MAX_TABLE_ROWS:,} rows, but {self.title} has {sum(rows):,}. "
                "Build a cache for each part of it."
            )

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
            if content and self._has_content(content):
                self.images[field.name] = PackedImages(
                    partial(_read_group, self._groups, content), sizes
                )
        self.names = list(self._leaves)

    def _has_content(self, leaf: str) -> bool:
        """Hugging Face leaves `bytes` empty where it writes only the images' paths."""
        for path, group in self._groups:
            with _opened(path) as file:
                chunks = file.metadata.row_group(group)
                for chunk in map(chunks.column, range(chunks.num_columns)):
                    empty = chunk.statistics.null_count if chunk.statistics else 0
                    if chunk.path_in_schema == leaf and empty != chunks.num_rows:
                        return True
        return False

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
            f"{printable(str(error).strip().rstrip('.'))}. Fetch it again, or move it away."
        ) from error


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
