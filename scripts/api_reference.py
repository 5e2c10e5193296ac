"""Write docs/api.md from the docstrings: python -m scripts.api_reference"""

import functools
import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import traitlets

import sparsewidgets as sw

PAGE = Path(__file__).parent.parent / "docs/api.md"
INTRODUCTION = """\
# API reference

<!-- Made from the docstrings by `python -m scripts.api_reference`. Change those, and run it again. -->

This page lists every public call and type, under `import sparsewidgets as sw`. Python's `help` adds remarks and
examples. The [glossary](glossary.md) explains the terms, and the [manual](../README.md#manual) each topic. A call that
draws returns its matplotlib figure, and one that writes a report or an export returns the path.
"""
USUAL = "These arguments mean the same wherever a call does not describe them itself:"
_CALLBACKS = [f"sparsewidgets.integrations.{trainer}.PruningCallback" for trainer in ("transformers", "lightning")]
# A public name that no topic lists is an error, so that it cannot be missing from the page.
TOPICS = {
    "Widgets": "Explorer Inspector TrainingLab ScalerLab RunViewer",
    "Loading and inspecting": "load Model Layer summary Summary weights Weight activations Activation histogram "
    "Histogram importance",
    "Pruning and compressing": "Recipe Schedule plan Plan Distillation DistillationCost load_masks Masks "
    "compress Best BoundNotMet",
    "Measuring": "Examples Measurement compare sensitivity find_sparsity Found",
    "Pruning while training": "Pruner PrunerStatistics Rewire masks_from_zeros " + " ".join(_CALLBACKS),
    "Overflows": "read_scaler_log diagnose Verdict headroom ScalerWatch Overflow",
    "Loss scaling": "cast Cast LossScaler ScaleCollapse MixedPrecision ScalerStatistics Scenario simulate",
    "TensorBoard runs": "RunWriter read_runs Runs",
    "Figures": "plots",
    "The demo": "demo",
    "Errors": "Error",
}
# Members that only the package's own folders call, and that may change.
INTERNAL = {
    "Activation": "real_values",
    "Histogram": "bulk",
    "Layer": "work_device slabs chunks copy",
    "Model": "using_devices",
    "Plan": "candidate masked_layers work_mask to_model with_recipe",
}
# Users get these from a call, and do not make them.
RETURNED_ONLY = (
    "Activation Best BoundNotMet Cast Error Found Histogram Layer Masks Measurement Model Overflow Plan "
    "PrunerStatistics Runs ScaleCollapse ScalerStatistics Summary Verdict Weight"
)
# A return value that the summary, or the introduction, has told already.
_EVIDENT = {"The file.", "The folder.", "The recipe.", "The matplotlib figure."}
_TIMES_FOR_USUAL = 3
_WIDTH = 110


@dataclass(frozen=True)
class Items:
    """A list of names with their descriptions, under a title of Google's style."""

    owner: str
    title: str
    described: dict[str, str]


def page() -> str:
    if unlisted := set(dir(sw)) - set(" ".join(TOPICS.values()).split()):
        raise LookupError(f"Add these to TOPICS in {Path(__file__).name}: {', '.join(sorted(unlisted))}")
    parts: list[str | Items] = []
    first_with: dict[Any, str] = {}
    for topic, names in TOPICS.items():
        parts.append(f"## {topic}")
        for name, value in _entries(names.split()):
            parts.extend(entry(name, value, first_with))
    usual = usual_arguments(parts)
    opening = [INTRODUCTION.rstrip(), USUAL, "\n".join(_item(*each) for each in sorted(usual.items()))]
    return "\n\n".join([*opening, *without_repeats(parts, usual)]) + "\n"


def entry(name: str, value: Any, first_with: dict[Any, str]) -> Iterator[str | Items]:
    """`first_with` has the class under which each method stands, so that an inherited one is described once."""
    yield f"### {_heading(name, value)}"
    docstring, is_called = inspect.getdoc(value) or "", value.__name__ not in RETURNED_ONLY.split()
    if is_called:
        yield textwrap.fill(f"`{_call(name, value)}`", _WIDTH, break_on_hyphens=False)
    yield from sections(name, docstring, remarks=not is_called)
    members = dict(_members(value)) if inspect.isclass(value) else {}
    attributes = re.findall(r"^ {4}(\w+):", docstring.partition("Attributes:")[2], re.MULTILINE)
    members = {key: each for key, each in members.items() if key not in attributes}
    methods = {key: each for key, each in members.items() if inspect.isroutine(each) and not _is_property(each)}
    traits = {key: each.help for key, each in members.items() if isinstance(each, traitlets.TraitType)}
    traits |= {key: "As above." for key in traits if key in inspect.signature(value).parameters}
    properties = {key: inspect.getdoc(each) or "" for key, each in members.items() if _is_property(each)}
    for title, listed in {"Traits": traits, "Properties": properties}.items():
        if listed:
            yield Items(name, title, {key: " ".join(text.split()) for key, text in listed.items()})
    if inherited := {
        f"{key}()": f"As for `{first_with[each]}`." for key, each in methods.items() if each in first_with
    }:
        yield Items(name, "Inherited", inherited)
    for key, each in methods.items():
        if first_with.setdefault(each, name) == name:
            method, owner = getattr(value, key), f"{value.__name__}.{key}"
            yield f"#### `{_call(owner, method)}`"
            yield from sections(owner, inspect.getdoc(method) or "")


def sections(owner: str, docstring: str, *, remarks: bool = False) -> Iterator[str | Items]:
    """The summary and the lists of a docstring in Google's style. The manual has a call's remarks and examples."""
    prose, *rest = re.split(r"^(\w+):\n(?= {4})", docstring, flags=re.MULTILINE)
    if prose.strip():
        yield prose.strip() if remarks else prose.strip().partition("\n\n")[0]
    for title, indented in zip(rest[::2], rest[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title in ("Args", "Attributes"):
            items = (item.partition(": ") for item in re.split(r"\n+(?=\S)", body))
            yield Items(owner, title, {name: text for name, _, text in items})
        elif title == "Raises":
            yield "**Raises** " + re.sub(r"^(\S+):", r"`\1`:", body, flags=re.MULTILINE)
        elif title != "Example" and body not in _EVIDENT:
            yield f"**{title}:** {body}"


def usual_arguments(parts: Iterable[str | Items]) -> dict[str, str]:
    """Each argument that several calls describe in the same words, with the most frequent of those."""
    lists = [part for part in parts if isinstance(part, Items) and part.title == "Args"]
    counts = Counter(pair for part in lists for pair in part.described.items())
    return dict(pair for pair, times in reversed(counts.most_common()) if times >= _TIMES_FOR_USUAL)


def without_repeats(parts: Iterable[str | Items], usual: dict[str, str]) -> Iterator[str]:
    """The parts as Markdown, without the usual arguments. A long description that comes again points to the first."""
    first: dict[tuple[str, str], str] = {}
    for part in parts:
        if isinstance(part, str):
            yield part
            continue
        names_by_text: dict[str, list[str]] = {}
        for name, text in part.described.items():
            if part.title == "Args" and usual.get(name) == text:
                continue
            earlier = first.get((name, text)) if len(text.split()) > 5 else None
            first.setdefault((name, text), part.owner)
            pointer = "As above." if earlier == part.owner else f"As for `{earlier}`."
            names_by_text.setdefault(pointer if earlier else text, []).append(name)
        if names_by_text:
            if part.title != "Args":
                yield f"**{part.title}**"
            yield "\n".join(_item("`, `".join(names), text) for text, names in names_by_text.items())


def _heading(name: str, value: Any) -> str:
    """The word keeps `sw.Plan` and `sw.plan` from sharing an anchor."""
    return f"class `{name}`" if inspect.isclass(value) else f"`{name}`"


def _item(name: str, text: str) -> str:
    return f"- `{name}`: {text}" if text else f"- `{name}`"


def _entries(names: list[str]) -> Iterator[tuple[str, Any]]:
    for name in names:
        home, _, last = name.rpartition(".")
        value = getattr(import_module(home) if home else sw, last)
        if inspect.ismodule(value):
            yield from ((f"sw.{name}.{each}", getattr(value, each)) for each in value.__all__)
        else:
            yield name if home else f"sw.{name}", value


def _is_property(member: Any) -> bool:
    return isinstance(member, property | functools.cached_property)


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    """Ours, without the overrides that only another library calls."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("sparsewidgets")]
    foreign = {name for base in kind.__mro__ if base not in ours for name in vars(base)} - {"close"}
    seen = foreign | set(INTERNAL.get(kind.__name__, "").split())
    for base in ours:
        for name, member in vars(base).items():
            if not name.startswith("_") and name not in seen:
                seen.add(name)
                yield name, member


def _call(name: str, function: Any) -> str:
    """Annotations are left out: they name private types, and are printed differently by each version of Python."""
    signature = inspect.signature(function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    arguments = str(signature.replace(parameters=plain, return_annotation=signature.empty))
    return name + re.sub(r"<class '([\w.]+)'>", r"\1", arguments).replace("'", '"')


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
