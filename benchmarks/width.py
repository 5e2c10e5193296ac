"""Narrowed models beside Torch-Pruning's: python -m benchmarks.width FOLDER [--only NAME]."""

import argparse
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import sparsewidgets as sw
from tests.browser.lab import Lab

from .examples import BERT, GPT, RESNET, SMOL
from .measure import drag, heading, machine, row

_TEXT = "wikitext2-valid.txt", "wikitext2-test.txt"


@dataclass(frozen=True)
class Case:
    model: str
    files: tuple[str, str]
    sparsity: float
    target: float
    # Torch-Pruning does not know GPT-2's Conv1D, and its search for a Llama's groups did not end.
    peer_input: dict[str, torch.Tensor] | None = None


CASES = {
    "distilbert": Case(
        BERT, ("sst2-calibration.tsv", "sst2-test.tsv"), 0.75, 0.89, {"input_ids": torch.ones(1, 8).long()}
    ),
    "distilgpt2": Case(GPT, _TEXT, 0.5, 79),
    "smollm2": Case(SMOL, _TEXT, 0.25, 35),
    "resnet": Case(
        RESNET, ("photos/calibration", "photos/test"), 0.3, 0.7, {"pixel_values": torch.ones(1, 3, 224, 224)}
    ),
}


def by_torch_pruning(case: Case, plan: sw.Plan) -> torch.nn.Module:
    """The same groups, by its L2 importance."""
    import torch_pruning

    module: Any = sw.load(case.model).to_module()
    makers = [module.get_submodule(name.removesuffix(".weight")) for name in plan.layers.index]
    others = [
        each for each in module.modules() if isinstance(each, torch.nn.Linear | torch.nn.Conv2d) and each not in makers
    ]
    importance = torch_pruning.importance.GroupMagnitudeImportance(p=2)
    torch_pruning.pruner.MetaPruner(
        module,
        case.peer_input,
        importance,
        pruning_ratio=case.sparsity,
        ignored_layers=others,
        output_transform=lambda output: output.logits,
    ).step()
    return module  # type: ignore[no-any-return]


def quality(case: Case, folder: Path) -> None:
    heading(f"{case.model}, without {case.sparsity:.0%} of its hidden channels")
    examples = sw.Examples(folder / case.files[0], test=folder / case.files[1])
    began = time.perf_counter()
    plan = sw.plan(case.model, sw.Recipe(case.sparsity, score="obs", pattern="width", repair=True), data=examples)
    ranked = time.perf_counter()
    plan.repairs()
    print(f"{plan!r}, ranked in {ranked - began:.0f} s and repaired in {time.perf_counter() - ranked:.0f} s")
    plain = sw.Recipe(case.sparsity, pattern="width")
    peer = by_torch_pruning(case, plan) if case.peer_input else sw.plan(case.model, plain)
    with tempfile.TemporaryDirectory() as scratch:
        # What is measured is the export, as its real loader opens it.
        saved, architecture = plan.save(Path(scratch, "out")), type(plan.ranking.model.module)
        needs_ours = any("from_pretrained" in each for each in plan.warnings)
        loaded = sw.load(saved).to_module() if needs_ours else architecture.from_pretrained(saved)  # type: ignore[union-attr]
        table = sw.compare({"dense": case.model, "ours": loaded, "peer": peer}, data=examples)
        size = (saved / "model.safetensors").stat().st_size
    (_, dense), (_, ours), (_, theirs) = table.iterrows()
    met = ours["metric"] >= case.target if table.attrs["higher_is_better"] else ours["metric"] <= case.target
    figure = f"{ours['metric']:.4g} ± {ours['error']:.2g} (dense: {dense['metric']:.4g})"
    row(table.attrs["metric"], figure, f"{case.target:g}", met, f"{theirs['metric']:.4g}")
    print(f"Speed {ours['speed']:.2f}× ± {ours['spread']:.2f} (peer {theirs['speed']:.2f}×), file {size / 1e6:.1f} MB")
    print(f"Parameters {ours['parameters']:,.0f} (peer {theirs['parameters']:,.0f})")


def dragging(folder: Path) -> None:
    heading("Dragging the slider under the width pattern")
    with Lab() as lab:
        notebook, photos = lab.notebook(), str(folder.absolute() / "photos/test")
        notebook.show(f"sw.Explorer({RESNET!r}, recipe=sw.Recipe(pattern='width'), data={photos!r})")
        slider = notebook.page.get_by_role("slider", name="Sparsity", exact=True)
        notebook.page.locator(".sw-current circle").nth(2).wait_for(timeout=600_000)
        slowest, rate, fastest = sorted(drag(notebook.page, slider, slider).per_second for _ in range(3))
        row(RESNET, f"{rate:.1f} frames/s ({slowest:.0f} to {fastest:.0f})", "55", rate >= 55)
        notebook.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that docs/benchmarks/examples.md lists")
    parser.add_argument("--only", choices=[*CASES, "drag"])
    arguments = parser.parse_args()
    print(machine())
    warnings.simplefilter("ignore", UserWarning)
    for name, case in CASES.items():
        if arguments.only in (None, name):
            quality(case, arguments.folder)
    if arguments.only in (None, "drag"):
        dragging(arguments.folder)


if __name__ == "__main__":
    main()
