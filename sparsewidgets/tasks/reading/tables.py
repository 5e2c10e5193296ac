"""A sample of the rows of any table, and the tables that are in memory or in Arrow's formats."""

import bisect
import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import Error
from .cells import is_blank, plain
from .sampling import chosen, sampled

MAX_STREAMED_ROWS = 500_000  # a stream does not say how long it is, and may have no end
_FETCHED = 256


class Row(NamedTuple):
    place: int  # among the rows of the source, from 0
    number: int  # by which the user finds it
    cells: dict[str, Any]  # without the blank ones, so that rows with different keys take no more room


@dataclass(frozen=True)
class Table:
    name: str
    rows: list[Row]
    total: int
    header: list[str] = field(default_factory=list)  # empty if only the rows name their cells
    unit: str = "row"
    #: For a column of class ids, the names that its dataset has for them.
    class_names: Mapping[str, list[str]] = field(default_factory=dict)

    @cached_property
    def columns(self) -> dict[str, list[Any]]:
        """The filled cells of each column."""
        found: dict[str, list[Any]] = {name: [] for name in self.header}
        for row in self.rows:
            for name, cell in row.cells.items():
                found.setdefault(name, []).append(cell)
        return found

    def where(self, row: Row) -> str:
        return f"{self.unit} {row.number:,} of {self.name}"


def cells_of(record: Mapping[Any, Any]) -> dict[str, Any]:
    """The filled cells. Those of a record inside the record get names such as "answers.text"."""
    cells: dict[str, Any] = {}
    for name, value in record.items():
        is_nested = isinstance(value, dict) and "bytes" not in value  # which is a picture of datasets
        inside = {f"{name}.{part}": cell for part, cell in value.items()} if is_nested else {str(name).strip(): value}
        cells |= {column: cell for column, cell in inside.items() if not is_blank(cell)}
    return cells


def distinct(names: Iterable[Any]) -> list[str]:
    """A column without a name gets its number, and so does one whose name is taken."""
    found: dict[str, None] = {}
    for number, given in enumerate(names, 1):
        name = str(number) if is_blank(given) else str(given).strip()
        found[f"{name} ({number})" if name in found else name] = None
    return list(found)


def is_instance(value: Any, module: str, name: str) -> bool:
    """This imports nothing: if the library is not loaded, no value can be of its class."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_table(value: Any) -> bool:
    """Whether it is a DataFrame, or a Dataset or an IterableDataset of datasets."""
    is_dataset = all(hasattr(type(value), name) for name in ("features", "with_format", "iter"))
    return is_dataset or is_instance(value, "pandas", "DataFrame")


def from_object(table: Any, seed: int) -> Table:
    if is_instance(table, "pandas", "DataFrame"):
        places = chosen(len(table), seed)
        return replace(from_records("the table", _frame_records(table, places), seed), total=len(table))
    if hasattr(table, "__len__"):
        # In Arrow's format, no picture is decoded and no transform runs.
        stored, places = table.with_format("arrow"), chosen(len(table), seed)
        records = (pair for part in _parts(places) for pair in zip(part, stored[part].to_pylist(), strict=True))
        found = replace(from_records("the dataset", records, seed), total=len(table))
    else:
        found = from_records("the dataset", _streamed(table), seed)
    return replace(found, class_names=_class_names(table.features.to_dict() if table.features else {}))


def from_records(name: str, records: Iterable[tuple[int, Mapping[Any, Any]]], seed: int, unit: str = "row") -> Table:
    """Each record comes after its place in the source."""
    rows, total = sampled(records, lambda _, each: Row(each[0], each[0] + 1, cells_of(each[1])), seed)
    return Table(name, rows, total, unit=unit)


def from_parquet(path: Path, seed: int) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def records(file: Any) -> Iterator[tuple[int, Mapping[Any, Any]]]:
        places, start = chosen(file.metadata.num_rows, seed), 0
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(_FETCHED, row_groups=[group], use_threads=False):
                if part := places[bisect.bisect_left(places, start) : bisect.bisect_left(places, start + len(batch))]:
                    yield from zip(part, batch.take([place - start for place in part]).to_pylist(), strict=True)
                start += len(batch)

    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            about = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
            names = _class_names(about.get("info", {}).get("features", {}))
            return replace(
                from_records(path.name, records(file), seed), total=file.metadata.num_rows, class_names=names
            )
    except (pa.ArrowException, OSError, ValueError) as error:
        raise Error(f"Cannot read {path.name} as Parquet: {error}") from error


def _parts(places: list[int]) -> Iterator[list[int]]:
    return (places[start : start + _FETCHED] for start in range(0, len(places), _FETCHED))


def _frame_records(frame: Any, places: list[int]) -> Iterator[tuple[int, Mapping[Any, Any]]]:
    header = distinct(frame.columns)
    for part in _parts(places):
        rows = frame.iloc[part]
        for place, cells in zip(part, rows.astype(object).where(rows.notna(), None).to_numpy().tolist(), strict=True):
            yield place, dict(zip(header, map(plain, cells), strict=True))


def _streamed(stream: Any) -> Iterator[tuple[int, Mapping[Any, Any]]]:
    records = enumerate(stream.with_format(None))
    yield from itertools.islice(records, MAX_STREAMED_ROWS)
    if next(records, None):
        raise Error(
            f"The dataset has more than {MAX_STREAMED_ROWS:,} rows, which is the limit for a stream. "
            "Pass a part of it, such as dataset.shuffle(seed=0).take(50_000)."
        )


def _class_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """The names in each ClassLabel, or list of them."""
    inner = {column: each.get("feature", each) for column, each in features.items() if isinstance(each, dict)}
    return {
        column: list(each["names"])
        for column, each in inner.items()
        if isinstance(each, dict) and each.get("_type") == "ClassLabel" and "names" in each
    }
