"""The memory and time that sampling a large table takes: python -m benchmarks.reading."""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import sparsewidgets as sw
from sparsewidgets.tasks.kinds.classifier import Classifier
from sparsewidgets.tasks.reading import read

from .measure import extra_megabytes, heading, in_new_process, machine, row

_ROWS_AT_ONCE = 200_000
_MAX_MEGABYTES = 300


def parts(size: float) -> Iterator[tuple[list[str], int]]:
    """Different texts of about 200 letters: first those of class 0, and then as many of class 1."""
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=draw.randint(2, 9))) for _ in range(5000)]
    clauses = [" ".join(draw.choices(words, k=15)) for _ in range(_ROWS_AT_ONCE)]
    count = 2 * int(size / (2 * sum(map(len, clauses))) / 2 + 1)
    for part in range(count):
        yield [f"{clause}, {clauses[at - part - 1]}" for at, clause in enumerate(clauses)], int(part >= count / 2)


def write(path: Path, size: float) -> None:
    if path.suffix == ".parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        schema = pa.schema({"text": pa.string(), "label": pa.int64()})
        with pq.ParquetWriter(path, schema, compression="none") as writer:
            for texts, label in parts(size):
                writer.write_table(pa.table({"text": texts, "label": [label] * len(texts)}, schema))
        return
    with path.open("w", encoding="utf-8") as file:
        file.write("text,label\n" if path.suffix == ".csv" else "")
        for texts, label in parts(size):
            if path.suffix == ".csv":
                file.writelines(f'"{text}",{label}\n' for text in texts)
            else:
                file.writelines(json.dumps({"text": text, "label": label}) + "\n" for text in texts)


def sample(path: Path) -> tuple[str, float]:
    found, began = [], time.process_time()
    megabytes = extra_megabytes(lambda: found.append(read(sw.Examples(path), Classifier.layout)))
    took, [contents] = time.process_time() - began, found
    share = sum(int(each.label) for each in contents.rows) / len(contents.rows)
    taken = f"{len(contents.rows):,} of {contents.total:,} rows, {share:.1%} of class 1"
    return f"{megabytes:.0f} MB, {took:.0f} s of CPU, {taken}", megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1)
    size = parser.parse_args().gigabytes * 1e9
    print(machine())
    heading("Sampling a sorted table")
    for ending in ("csv", "jsonl", "parquet"):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder) / f"sorted.{ending}", size)
            measured, megabytes = in_new_process(sample, path)
            work = f"{path.name}, {path.stat().st_size / 1e9:.2f} GB"
            row(work, measured, f"{_MAX_MEGABYTES} MB", megabytes < _MAX_MEGABYTES)


if __name__ == "__main__":
    main()
