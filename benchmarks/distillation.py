"""What distillation gains over repair: python -m benchmarks.distillation FOLDER ROW."""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import sparsewidgets as sw

from .examples import BERT, GPT, RESNET, first_windows
from .measure import machine


class Row(NamedTuple):
    model: str
    recipe: sw.Recipe
    examples: Callable[[Path], sw.Examples]
    minutes: float | None  # None takes the steps of `distill=True`


# Distillation reads no label. Those of the test examples give the figures.
ROWS = {
    "distilbert": Row(
        BERT,
        sw.Recipe(0.885, pattern="structured"),
        lambda folder: sw.Examples(folder / "sst2-train.tsv", test=folder / "sst2-test.tsv", limit=512),
        None,
    ),
    "resnet": Row(
        RESNET,
        sw.Recipe(0.3, score="obs", allocation="measured", pattern="width"),
        lambda folder: sw.Examples(folder / "photos/calibration", test=folder / "photos/test"),
        10,
    ),
    "distilgpt2": Row(GPT, sw.Recipe(0.33, pattern="structured"), lambda folder: first_windows(folder, GPT), 5),
}


def report(row: Row, folder: Path) -> None:
    began = time.perf_counter()
    repaired = sw.plan(row.model, row.recipe, data=row.examples(folder))
    repaired.repairs()
    print(f"{repaired!r}\nRanked and repaired in {time.perf_counter() - began:.0f} s", flush=True)
    began = time.perf_counter()
    distilled = repaired.distill(minutes=row.minutes)
    print(f"Distilled in {time.perf_counter() - began:.0f} s. {distilled.distillation!r}", flush=True)
    calibration, examples = repaired.workspace.calibration, repaired.workspace.task.examples
    assert examples is not None
    dense, before, after = map(calibration.observe, (calibration.model, repaired.to_model(), distilled.to_model()))
    first, second = (examples.measurement(each, dense) for each in (before, after))
    gain = examples.measurement(after, before)
    print(f"Dense: {first.dense:.4g}\nRepaired: {first!r}\nDistilled: {second!r}")
    print(f"Change from repair: {gain.change:+.4g} ± {gain.change_error:.2g}, on the same examples")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/benchmarks/examples.md lists")
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--minutes", type=float, help="in place of the row's own")
    arguments = parser.parse_args()
    print(machine())
    warnings.simplefilter("ignore", UserWarning)
    row = ROWS[arguments.row]
    report(row._replace(minutes=arguments.minutes or row.minutes), arguments.folder)


if __name__ == "__main__":
    main()
