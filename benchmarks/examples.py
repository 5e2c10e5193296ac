"""Dense figures from raw files, and the methods to start from: python -m benchmarks.examples FOLDER."""

import argparse
import warnings
from pathlib import Path

import sparsewidgets as sw
from sparsewidgets.pruning.calibration import Calibration
from sparsewidgets.pruning.ranking import Ranking
from sparsewidgets.running.task import Task

from .measure import heading, machine, row

GPT, SMOL = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT, RESNET = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "microsoft/resnet-50"
METHODS = {
    "magnitude": sw.Recipe(),
    "global": sw.Recipe(allocation="global"),
    "LAMP": sw.Recipe(allocation="lamp"),
    "Wanda": sw.Recipe(score="wanda"),
    "Wanda, per-output": sw.Recipe(score="wanda", pattern="per-output"),
}


def dense(folder: Path) -> None:
    heading("Dense figures (the peer is a separate script's, with plain transformers)")
    text = sw.Examples(folder / "wikitext2-valid.txt", test=folder / "wikitext2-test.txt")
    reviews = sw.Examples(folder / "sst2-calibration.tsv", test=folder / "sst2-test.tsv")
    photos = sw.Examples(folder / "photos/calibration", test=folder / "photos/test")
    cases = [
        (GPT, text, 61.96, 0.62),
        (SMOL, text, 24.23, 0.24),
        (BERT, reviews, 0.906, 0.003),
        (RESNET, photos, 0.95, 0.02),
    ]
    for name, examples, expected, margin in cases:
        found = sw.plan(name, sw.Recipe(0), data=examples).measure()
        row(name, repr(found), f"within {margin:g}", abs(found - expected) <= margin, f"{expected:g}")


def methods(folder: Path) -> None:
    """On the calibration files alone, so that the choice does not depend on the test files."""
    sentences = (folder / "sst2-calibration.tsv").read_text("utf-8").splitlines()[1:]
    to_translate = ["translate English to German: " + line.partition("\t")[0] for line in sentences]
    for name, examples, sparsity in [
        (GPT, sw.Examples(folder / "wikitext2-valid.txt", limit=4, test_limit=3), 0.5),
        ("google-t5/t5-small", sw.Examples(to_translate, limit=16, test_limit=16), 0.5),
        (BERT, sw.Examples(folder / "sst2-calibration.tsv", limit=64), 0.7),
        (RESNET, sw.Examples(folder / "photos/calibration", limit=12), 0.6),
    ]:
        calibration = Calibration(sw.load(name), Task(examples))
        for label, recipe in METHODS.items():
            plan = sw.Plan(Ranking(calibration, recipe), recipe, None).at(sparsity)
            print(f"| {name} at {sparsity:.0%} | {label} | {plan.measure()!r} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/benchmarks/examples.md lists")
    parser.add_argument("--only", choices=["dense", "methods"])
    arguments = parser.parse_args()
    print(machine())
    warnings.simplefilter("ignore", UserWarning)
    for part in (dense, methods):
        if arguments.only in (None, part.__name__):
            part(arguments.folder)


if __name__ == "__main__":
    main()
