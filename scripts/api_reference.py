"""Write docs/api.md from the docstrings: python -m scripts.api_reference"""

import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import traitlets

import sparsewidgets as sw

PAGE = Path(__file__).parent.parent / "docs/api.md"
INTRODUCTION = """\
# API reference

<!-- Made from the docstrings by `python -m scripts.api_reference`. Change those, and run it again. -->

This page lists every public call and type. Its examples assume `import sparsewidgets as sw` and `import torch`, and the
tests run them. The [glossary](glossary.md) explains the terms, and the [manual](../README.md#manual) each topic.
"""
_CALLBACKS = [f"sparsewidgets.integrations.{trainer}.PruningCallback" for trainer in ("transformers", "lightning")]
# A public name that no topic lists is an error, so that it cannot be missing from the page.
TOPICS = {
    "Widgets": "Explorer Inspector TrainingLab ScalerLab RunViewer",
    "Loading and inspecting": "load Model Layer summary Summary weights Weight activations Activation histogram "
    "Histogram importance",
    "Pruning and compressing": "Recipe Schedule plan Plan load_masks Masks compress Best BoundNotMet",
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
_LISTS = {"Args": "Arguments", "Attributes": "Attributes", "Raises": "Raises"}
_WIDTH = 110


def page() -> str:
    if unlisted := set(dir(sw)) - set(" ".join(TOPICS.values()).split()):
        raise LookupError(f"Add these to TOPICS in {Path(__file__).name}: {', '.join(sorted(unlisted))}")
    topics = {topic: dict(_entries(names.split())) for topic, names in TOPICS.items()}
    rows = [f"| {topic} | {', '.join(_link(*each) for each in entries.items())} |" for topic, entries in topics.items()]
    parts = [INTRODUCTION.rstrip(), "\n".join(["| Topic | Names |", "|---|---|", *rows])]
    for topic, entries in topics.items():
        parts.append(f"## {topic}")
        for name, value in entries.items():
            parts.extend(entry(name, value))
    return "\n\n".join(parts) + "\n"


def anchor(heading: str) -> str:
    """The name that GitHub gives a heading, for links to it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def entry(name: str, value: Any) -> Iterator[str]:
    yield f"### {_heading(name, value)}"
    if value.__name__ not in RETURNED_ONLY.split():
        yield _call(name, value)
    yield from markdown(docstring := inspect.getdoc(value) or "")
    members = dict(_members(value)) if inspect.isclass(value) else {}
    attributes = re.findall(r"^ {4}(\w+):", docstring.partition("Attributes:")[2], re.MULTILINE)
    members = {key: each for key, each in members.items() if key not in attributes}
    methods = {key: each for key, each in members.items() if inspect.isroutine(each) and not _is_property(each)}
    traits = {key: each.help for key, each in members.items() if isinstance(each, traitlets.TraitType)}
    properties = {key: inspect.getdoc(each) or "" for key, each in members.items() if _is_property(each)}
    for title, listed in {"Traits": traits, "Properties": properties}.items():
        if listed:
            yield f"**{title}**"
            yield "\n".join(_item(key, " ".join(text.split())) for key, text in listed.items())
    for key in methods:
        yield f"#### `{value.__name__}.{key}`"
        yield _call(key, getattr(value, key))
        yield from markdown(inspect.getdoc(getattr(value, key)) or "")


def markdown(docstring: str) -> Iterator[str]:
    """The paragraphs of a docstring in Google's style."""
    prose, *sections = re.split(r"^(\w+):\n(?= {4})", docstring, flags=re.MULTILINE)
    if prose.strip():
        yield prose.strip()
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if title in _LISTS:
            yield f"**{_LISTS[title]}**"
            items = (item.partition(": ") for item in re.split(r"\n+(?=\S)", body))
            yield "\n".join(_item(name, text.replace("\n    ", "\n  ")) for name, _, text in items)
        elif title == "Example":
            yield f"```pycon\n{body}\n```"
        else:
            yield f"**{title}:** {body}"


def _heading(name: str, value: Any) -> str:
    """The word keeps `sw.Plan` and `sw.plan` from sharing an anchor."""
    return f"class `{name}`" if inspect.isclass(value) else f"`{name}`"


def _link(name: str, value: Any) -> str:
    return f"[`{name}`](#{anchor(_heading(name, value))})"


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
    arguments = re.sub(r"<class '([\w.]+)'>", r"\1", arguments).replace("'", '"')
    lines = textwrap.fill(name + arguments, _WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    return f"```py\n{lines}\n```"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")
