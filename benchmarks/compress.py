"""Low precision, ONNX, and the search for the best model: python -m benchmarks.compress FOLDER."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import onnxruntime
import pandas as pd
import torch
import transformers

import sparsewidgets as sw

from .examples import BERT, RESNET, SMOL, first_windows
from .measure import heading, machine, row, seconds


def search(folder: Path, out: Path) -> None:
    heading(f"sw.compress on {BERT}, for speed (the peer is torch's quantize_dynamic)")
    examples = sw.Examples(folder / "sst2-calibration.tsv", test=folder / "sst2-test.tsv")
    began = time.perf_counter()
    best = sw.compress(BERT, data=examples, goal="speed", bound=0.885)
    took = time.perf_counter() - began
    print(best)
    best.report(best.save(out) / "report.html")

    # From here on, only the saved folder, ONNX Runtime and transformers are used.
    table = pd.read_csv(folder / "sst2-test.tsv", sep="\t", quoting=3)
    tokenizer, session = (
        transformers.AutoTokenizer.from_pretrained(out),
        onnxruntime.InferenceSession(out / "model.onnx"),
    )
    dense = transformers.AutoModelForSequenceClassification.from_pretrained(BERT)
    peer = torch.ao.quantization.quantize_dynamic(dense, {torch.nn.Linear})
    torch.save(peer.state_dict(), out / "peer.pt")

    def ours(**batch: torch.Tensor) -> Any:
        return session.run(None, {each.name: batch[each.name].numpy() for each in session.get_inputs()})

    texts = list(table.iloc[:, 0])
    batches = [tokenizer(texts[at : at + 8], padding=True, return_tensors="pt") for at in range(0, len(texts), 8)]
    found = {}
    for name, model in {"dense": dense, "ours": ours, "peer": peer}.items():
        with torch.no_grad():
            model(**batches[0])
            began = time.perf_counter()
            answers = torch.cat([torch.as_tensor(model(**each)[0]).argmax(1) for each in batches])
        found[name] = time.perf_counter() - began, (answers.numpy() == table.iloc[:, 1]).mean()
    speed, peer_speed = (found["dense"][0] / found[name][0] for name in ("ours", "peer"))
    size, peer_size = ((out / name).stat().st_size / 1e6 for name in ("model.onnx", "peer.pt"))
    row("time of the search", f"{took:.0f} s", "600 s", took <= 600)
    row("speed, as the search timed it", f"{best.speed:.2f}×", "4.5×", best.speed >= 4.5)
    row("speed over all test sentences", f"{speed:.2f}×", "4.5×", speed >= 4.5, f"{peer_speed:.2f}×")
    row("file", f"{size:.1f} MB", "55 MB", size <= 55, f"{peer_size:.1f} MB")
    accuracy = found["ours"][1]
    row("accuracy over all of them", f"{accuracy:.1%}", "88.5%", accuracy >= 0.885, f"{found['peer'][1]:.1%}")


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
    parts = {each.__name__: each for each in (demo, search, rounding, resnet)}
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
