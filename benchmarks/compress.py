"""The search, and low precision: python -m benchmarks.compress FOLDER --only NAME."""

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import pandas as pd
import torch
import transformers

import sparsewidgets as sw
from sparsewidgets.plans.plan import candidate_of
from sparsewidgets.running.batches import forward
from sparsewidgets.running.latency import largest_batch, timings
from sparsewidgets.running.runnable import Runnable, opened
from sparsewidgets.search.judging import Judge, as_if_chosen_on
from sparsewidgets.tasks.prepared import Prepared, prepare

from .examples import BERT, RESNET, SMOL, first_windows
from .measure import heading, machine, row, seconds

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_KEPT_FROM_THE_SEARCH = 300  # rows of the training file


def searched(name: str, data: Any, **options: Any) -> sw.Best:
    print(f"\nsw.compress on {name}, with {options or 'no option'}", flush=True)
    began = time.perf_counter()
    best = sw.compress(name, data=data, **options)
    took, budget = time.perf_counter() - began, 60 * options.get("minutes", 3)
    print(best)
    heading(f"The winner is sw.{best.plan.recipe!r}, as {best.format}")
    row("time of the call", f"{took:.0f} s", f"{budget:.0f} s", took <= budget)
    return best


def on_unused(best: sw.Best, name: str, examples: Prepared) -> sw.Measurement:
    """The winner's figure, and what distillation gained there over the same recipe without it."""

    def observed(runnable: Runnable) -> torch.Tensor:
        with opened(runnable) as module:
            return examples.observe(module)

    ours = observed(candidate_of(best.plan, best.format).runnable())
    found = examples.measurement(ours, observed(best.plan.workspace.model))
    print(f"| {name} | {found!r} |", flush=True)
    if best.plan.recipe.distill:
        repaired = best.plan.with_recipe(replace(best.plan.recipe, distill=0), None)
        gain = examples.measurement(ours, observed(candidate_of(repaired, best.format).runnable()))
        print(f"| there, distillation over repair | {gain.describe_change()}, from {gain.dense:.4g} |", flush=True)
    else:
        print("| there, distillation over repair | nothing: the winner is not distilled |", flush=True)
    return found


def confirming(best: sw.Best) -> Prepared:
    part = Judge(best.plan.workspace.calibration, time.monotonic, 0).confirming
    assert part is not None
    return part.examples


def against_peer(best: sw.Best, name: str, recipe: sw.Recipe, target: float) -> sw.Plan:
    """The two files take turns, on the batch that the search times."""
    workspace = best.plan.workspace
    peer = sw.Plan(workspace, recipe, None)
    files = [candidate_of(peer, "onnx").runnable(), candidate_of(best.plan, best.format).runnable()]
    batch = largest_batch(workspace.task.data)
    with opened(files[0], timed=True) as first, opened(files[1], timed=True) as second, torch.no_grad():
        turns = [[seconds(partial(forward, each, batch), 5) for each in (first, second)] for _ in range(9)]
    low, ratio, high = statistics.quantiles(slow / quick for slow, quick in turns)
    _, theirs, ours = timings([workspace.model, *files], batch)
    print(f"| speed over torch | {ours.speed:.2f}× ± {ours.spread:.2f} | {theirs.speed:.2f}× ± {theirs.spread:.2f} |")
    row(f"speed over {name}", f"{ratio:.2f}× (quartiles {low:.2f}, {high:.2f})", f"{target:g}×", ratio >= target)
    print(f"| file | {best.bytes / 1e6:.1f} MB | {candidate_of(peer, 'onnx').size() / 1e6:.1f} MB |", flush=True)
    return peer


def classifier(minutes: float, target: float, folder: Path, out: Path) -> None:
    """The labels of the training rows are never read, and the model has been fine-tuned on those rows."""
    train, test = (pd.read_csv(folder / f"sst2-{each}.tsv", sep="\t", quoting=3) for each in ("train", "test"))
    given, unseen = train[:-_KEPT_FROM_THE_SEARCH], train[-_KEPT_FROM_THE_SEARCH:]
    examples = sw.Examples(list(given.iloc[:, 0]), test=folder / "sst2-test.tsv")
    best = searched(BERT, examples, goal="speed", bound=0.885, minutes=minutes)
    width = sw.Recipe(0.75, score="obs", pattern="width", precision="int8")
    peer = against_peer(best, "width at 75% as int8 ONNX", width, target)
    on_unused(best, "the test sentences that it was not chosen on", confirming(best))
    never_seen = sw.Examples(list(given.iloc[:10, 0]), test=unseen)
    on_unused(best, "training sentences that the search never saw", prepare(never_seen, best.plan.workspace.model))
    if best.format != "onnx":
        return
    best.report(best.save(out / "ours") / "report.html")
    peer.save(out / "peer", format="onnx")

    # From here on, only the saved folders, ONNX Runtime and transformers are used.
    tokenizer = transformers.AutoTokenizer.from_pretrained(out / "ours")
    test = test.iloc[test.iloc[:, 0].str.len().argsort()]
    texts = list(test.iloc[:, 0])
    batches = [tokenizer(texts[at : at + 8], padding=True, return_tensors="np") for at in range(0, len(texts), 8)]
    sessions = [onnxruntime.InferenceSession(out / each / "model.onnx") for each in ("ours", "peer")]

    def answers(session: Any) -> torch.Tensor:
        inputs = ({each.name: batch[each.name] for each in session.get_inputs()} for batch in batches)
        return torch.cat([torch.as_tensor(session.run(None, each)[0]).argmax(1) for each in inputs])

    ours, theirs = ((answers(each).numpy() == test.iloc[:, 1]).mean() for each in sessions)
    turns = [[seconds(partial(answers, each)) for each in sessions] for _ in range(3)]
    speed = statistics.median(slow / quick for quick, slow in turns)
    row("accuracy on all test sentences, in ONNX Runtime alone", f"{ours:.1%}", "88.5%", ours >= 0.885, f"{theirs:.1%}")
    row("speed over the peer there, in batches of 8 of like length", f"{speed:.2f}×", f"{target:g}×", speed >= target)


def embedder(folder: Path, out: Path) -> None:
    best = searched(MINILM, folder / "xquad-en.json")
    against_peer(best, "int8 ONNX alone", sw.Recipe(0, precision="int8"), 1)
    found = on_unused(best, "the questions that it was not chosen on", confirming(best))
    holds = as_if_chosen_on(found, best.table.metric["dense"]) >= best.bound
    row("change there, as a share of the dense figure", f"{found.change / found.dense:+.2%}", "-1%", holds)


def language_model(folder: Path, out: Path) -> None:
    best = searched(SMOL, folder / "wikitext2-valid.txt", goal="size", within=0.1, minutes=10)
    size = max(file.stat().st_size for file in best.save(out).iterdir())
    row(f"file, as {best.format}", f"{size / 1e6:.1f} MB", "100 MB", size < 1e8)
    unseen = sw.Examples(folder / "wikitext2-valid.txt", test=folder / "wikitext2-test.txt", test_limit=32)
    found = on_unused(best, "test text that the search never saw", prepare(unseen, best.plan.workspace.model))
    row(
        "change there, as a share of the dense figure",
        f"{found.change / found.dense:+.1%}",
        "+10%",
        found <= 1.1 * found.dense,
    )


def rounding(folder: Path, out: Path) -> None:
    heading(f"{SMOL} in float32, opened by from_pretrained (the peer is rounding alone)")
    load = transformers.AutoModelForCausalLM.from_pretrained
    source = load(SMOL, dtype=torch.float32)
    examples = first_windows(folder, SMOL)
    text = (folder / "wikitext2-test.txt").read_text("utf-8")
    windows = (
        transformers.AutoTokenizer.from_pretrained(SMOL)(text, return_tensors="pt").input_ids[0, : 8 * 256].view(8, 256)
    )

    def perplexity(module: Any) -> float:
        with torch.no_grad():
            return float(module(windows, labels=windows).loss.exp())

    def exported(precision: str, *, repair: bool) -> tuple[float, str]:
        plan = sw.plan(source, sw.Recipe(0, precision=precision, repair=repair), data=examples)
        took = seconds(lambda: plan.save(out, overwrite=True))
        value, size = perplexity(load(out)), (out / "model.safetensors").stat().st_size / 1e6
        return value, f"{value:.2f} (previewed: {plan.measure():.2f}), {size:.1f} MB, {took:.0f} s"

    dense = perplexity(source)
    row("dense", f"{dense:.2f}", "24.23", abs(dense - 24.23) < 0.24)
    value, words = exported("int8", repair=False)
    row("int8", words, "within 0.5%", abs(value / dense - 1) <= 0.005)
    print(f"| fp8 | {exported('fp8', repair=False)[1]} |")
    value, words = exported("int4", repair=True)
    row("int4, repaired", words, "28.2; aim 26.5", value <= 28.2, exported("int4", repair=False)[1])


def resnet(folder: Path, out: Path) -> None:
    examples = sw.Examples(folder / "photos/calibration", test=folder / "photos/test")
    sw.plan(RESNET, sw.Recipe(0, precision="int8"), data=examples).save(out, format="onnx")
    print((out / "README.md").read_text("utf-8"))


def demo(folder: Path, out: Path) -> None:
    heading("sw.compress on the demo")
    began = time.perf_counter()
    best = sw.compress(sw.demo.model(), data=sw.demo.data(), evaluate=sw.demo.accuracy, bound=0.97, quiet=True)
    took = time.perf_counter() - began
    row(best.summary[0], f"{took:.0f} s, with the demo's training", "60 s", took < 60)


def main() -> None:
    parts: dict[str, Callable[[Path, Path], None]] = {
        "demo": demo,
        "classifier": partial(classifier, 3, 1.7),
        "classifier-long": partial(classifier, 10, 2.5),
        "embedder": embedder,
        "language-model": language_model,
        "rounding": rounding,
        "resnet": resnet,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/benchmarks/examples.md lists")
    parser.add_argument("--only", choices=parts, nargs="+")
    arguments = parser.parse_args()
    print(machine())
    warnings.simplefilter("ignore")
    for name in arguments.only or parts:
        with tempfile.TemporaryDirectory() as out:
            parts[name](arguments.folder, Path(out))


if __name__ == "__main__":
    main()
