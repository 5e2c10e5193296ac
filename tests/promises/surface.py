"""What a program can rely on: names, arguments, members, traits, columns and command flags.

To pin a release, run this file with that release installed: python surface.py surfaces/COMMIT.json
"""

import argparse
import inspect
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import anywidget
import pandas as pd
import torch

import sparsewidgets as sw
from sparsewidgets import cli


def arguments(function):
    """By name: its place if it can be given by position, and its default if it has one."""
    found = {}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        facts = {} if parameter.default is parameter.empty else {"default": repr(parameter.default)}
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            facts["place"] = place
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}
        found[stars.get(parameter.kind, parameter.name)] = facts
    return {"arguments": found}


def members(value):
    found = {}
    inherited = dir(anywidget.AnyWidget()) if isinstance(value, anywidget.AnyWidget) else ()
    for name in dir(value):
        if not name.startswith("_") and name not in inherited and not (isinstance(value, dict) and name in dir(dict)):
            member = getattr(value, name)
            found[name] = arguments(member) if inspect.isroutine(member) else {}
            if isinstance(member, pd.DataFrame):
                found[name] = {"columns": {str(column): {} for column in member.columns}}
    if inherited:
        traits = {name: trait for name, trait in value.traits().items() if name in found}
        found["traits"] = {name: {"read_only": trait.read_only} for name, trait in traits.items()}
    return found


def samples(folder):
    """One value of each type that a public call returns."""
    module, data = sw.demo.model(trained=False), tuple(part[:8] for part in sw.demo.data())
    plan, optimizer = sw.plan(module, sw.Recipe(), data=data), torch.optim.SGD(module.parameters(), 0.1)
    trained = sw.demo.model(trained=False)
    pruner = sw.Pruner(trained, sw.Recipe(), torch.optim.SGD(trained.parameters(), 0.1))
    with sw.RunWriter(folder / "runs") as writer:
        writer.add_scalar("loss", 1, 0)
    return {
        "model": sw.load(module),
        "layer": sw.load(module).layer("fc1.weight"),
        "summary": sw.summary(module, data=data),
        "weight": sw.weights(module)[0],
        "activation": sw.activations(module, data)["fc1"],
        "histogram": sw.histogram(torch.ones(3)),
        "recipe": sw.Recipe(),
        "schedule": sw.Schedule("cubic"),
        "plan": plan,
        "found": sw.find_sparsity(module, sw.Recipe(), max_bytes=10**6),
        "masks": sw.masks_from_zeros(module),
        "pruner": pruner,
        "pruner statistics": pruner.statistics,
        "rewire": sw.Rewire(),
        "cast": sw.cast(torch.ones(3)),
        "scaler": sw.LossScaler(),
        "scenario": sw.Scenario(),
        "verdict": sw.diagnose(sw.simulate("healthy")),
        "mixed precision": sw.MixedPrecision(optimizer),
        "scaler statistics": sw.MixedPrecision(optimizer).statistics,
        "writer": writer,
        "runs": sw.read_runs(folder / "runs"),
        "explorer": sw.Explorer(module),
        "inspector": sw.Inspector(module),
        "scaler lab": sw.ScalerLab(),
        "training lab": sw.TrainingLab(),
        "run viewer": sw.RunViewer(folder / "runs"),
    }


def command_flags():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=LookupError) as parse:
        try:
            cli.main(["summary"])
        except LookupError:
            return _flags(parse.call_args.args[0])


def _flags(parser):
    found = {}
    for action in parser._actions:
        if isinstance(action.choices, dict):
            found |= {name: _flags(command) for name, command in action.choices.items()}
        else:
            found |= {flag: {"required": action.required} for flag in action.option_strings or [action.dest]}
    return found


def surface(folder):
    names = {}
    for prefix, owner in {"sw": sw, "sw.demo": sw.demo, "sw.plots": sw.plots}.items():
        for name in owner.__all__:
            value = getattr(owner, name)
            is_built_in = isinstance(value, type) and issubclass(value, Exception | dict)  # those have no signature
            names[f"{prefix}.{name}"] = arguments(value) if callable(value) and not is_built_in else {}
    values = samples(folder)
    found = {"names": names, "values": {key: members(value) for key, value in values.items()}}
    for value in values.values():
        if isinstance(value, anywidget.AnyWidget):
            value.close()
    return found | {"command": command_flags()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sections = surface(Path(scratch))
    lines = (
        json.dumps(section)
        + ": {\n"
        + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in rows.items())
        + "\n}"
        for section, rows in sections.items()
    )
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
