"""For each widget: what a person may do to it, and what must hold once it is at rest."""

import warnings
import zlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import sparsewidgets as sw
from sparsewidgets.pruning.recipe import from_fields, to_fields
from sparsewidgets.pruning.schedule import sparsity_at

from .front_end import click, measured_places, send
from .page import Page


class User:
    """`actions` gives functions that each do one thing, through the browser's messages or from Python."""

    def __init__(self, random, folder, *, drops):
        self.random, self.folder = random, folder
        self.widget = self.open()
        self.page = Page(self.widget, drops=drops)

    def come_to_rest(self):
        """Stop what would go on for ever."""

    def pick(self, *choices):
        return self.random.choice(choices)

    def set(self, name, *choices):
        """From either side."""
        value = self.pick(*choices)
        if self.widget.trait_metadata(name, "sync") and self.random.random() < 0.7:
            self.page.write(**{name: value})
        else:
            setattr(self.widget, name, value)

    def cancel(self):
        """Mostly a lane that is at work, as the button does."""
        working = [job["lane"] for job in self.page.state["_progress"] or ()]
        send(self.widget, "cancel", lane=self.pick(*working, "update", "update", "load", "measure", "train"))


def small_net():
    return nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 4))


def zeros_in(module):
    return sum(int((each == 0).sum()) for each in module.parameters())


class ModelUser(User):
    def open(self):
        self.module, self.other = small_net(), self.folder / "other.safetensors"
        save_file({"0.weight": torch.randn(4, 8), "fc.weight": torch.randn(8, 4)}, self.other)
        self.data = torch.randn(6, 8), torch.randint(4, (6,))

    def source(self):
        return self.other if self.page.state["_model"]["name"] == self.other.name else self.module

    def model_actions(self):
        return [
            lambda: self.set("layer", "0.weight", "2.weight", "fc.weight", "0.bias"),
            lambda: send(self.widget, "refresh") if self.random.random() < 0.7 else self.widget.refresh(),
            lambda: send(self.widget, "load", source=str(self.pick(self.other, *[self.folder / "missing.pt"] * 3))),
        ]


class ExplorerUser(ModelUser):
    def open(self):
        super().open()
        return sw.Explorer(self.module, data=self.data, evaluate=zeros_in)

    def change_option(self):
        ramp = {"kind": "linear", "start": 0, "end": 10, "power": 2, "initial": 0, "every": 1}
        name, choices = self.pick(
            ("score", ["magnitude", "random", "wanda", "obs"]),
            ("allocation", ["uniform", "global", "lamp"]),
            ("pattern", ["unstructured", "2:4", "out-channels", "width", "structured", "nonsense"]),
            ("pins", [[], [["0.weight", 0.25]], [["0.weight", 0.5]], [["2.weight", 0.1234]]]),
            ("exclude", [[], ["2.weight"]]),
            ("schedule", [None, ramp]),
            ("include", [[], ["role:output"]]),
            ("repair", [False, True]),
        )
        self.page.write(_options=self.page.state["_options"] | {name: self.pick(*choices)})

    def actions(self):
        view, recipes = self.widget, [sw.Recipe(0.3), sw.Recipe(0.3, include="role:output"), sw.Recipe(pattern="2:4")]
        return [
            *self.model_actions(),
            *[self.change_option] * 4,
            lambda: self.set("sparsity", 0, 0.25, 0.5, 0.4321, 0.9, 7),
            lambda: self.set("step", None, 0, 4, 20),
            lambda: self.set("recipe", *recipes),
            lambda: click(view, self.pick("keep", "scan", "repair")),
            lambda: click(view, "find", goal="most", isRelative=False, format="compact", value=self.pick(40, 90)),
            lambda: send(view, self.pick("return", "forget"), id=self.pick(-1, *self.kept())),
            lambda: send(view, self.pick("resume", "resume", "predict", "own-examples")),
            lambda: self.page.write(_tab=self.pick("shape", "masks", "outputs", "results")),
        ]

    def kept(self):
        return [kept["id"] for kept in self.page.state["_kept"] or ()]

    def check(self):
        view, state = self.widget, self.page.state
        options, table, curve = state["_options"], state["_table"], state["_curve"]
        recipe = from_fields(options | {"sparsity": state["sparsity"], "pins": dict(options["pins"])})
        assert to_fields(view.recipe) == to_fields(recipe)
        looked_up = {"schedule": None, "pins": None, "repair": None}
        assert table["options"] | looked_up == options | looked_up
        assert list(dict(table["options"]["pins"])) == list(recipe.pins)
        with warnings.catch_warnings(action="ignore"):
            fresh = sw.plan(self.source(), replace(recipe, repair=False), step=state["step"], data=self.data)
        assert view.plan.layers.equals(fresh.layers)
        assert [layer["name"] for layer in table["layers"]] == list(fresh.layers.index)
        planes = np.frombuffer(zlib.decompress(table["counts"]), np.uint8).reshape(4, -1)
        counts = planes.T.copy().view("<u4").reshape(-1, 1001).cumsum(1)
        free = ~fresh.layers["pinned"].to_numpy()
        counts = counts // fresh.ranking.unit_sizes[:, None]
        assert counts[free, 250].tolist() == fresh.at(0.25).layers["pruned"][free].tolist()
        assert (state["_layer"] or {}).get("name") == (view.layer if view.layer in fresh.layers.index else None)
        assert (curve["table"], curve["pins"]) == (table["id"], options["pins"])
        if self.source() is self.module and not curve["paused"]:
            now = [sparsity_at(recipe.schedule, view.step, each) for each in (recipe.sparsity, *recipe.pins.values())]
            with warnings.catch_warnings(action="ignore"):
                finished = sw.plan(self.module, recipe, step=view.step, data=self.data)
                assert measured_places(view, repair=recipe.repair)[tuple(now)] == finished.measure(zeros_in)
            assert len(curve["points"]) >= (5 if curve["repair"] else 20)


class InspectorUser(ModelUser):
    def open(self):
        super().open()
        return sw.Inspector(self.module, data=self.data)

    def actions(self):
        return [
            *self.model_actions(),
            lambda: self.set("activation", None, "0", "1", "nowhere"),
            lambda: self.set("bins", 8, 33, 0),
            lambda: self.set("log_values", True, False),
            lambda: self.set("limits", None, "bf16"),
        ]

    def check(self):
        source = self.source()
        fresh = sw.Inspector(source, data=self.data if source is self.module else None)
        for name in ("layer", "activation", "bins", "log_values", "limits"):
            setattr(fresh, name, self.page.state[name])
        assert Page(fresh).state["_closeup"] == self.page.state["_closeup"]
        assert self.widget.summary.total_parameters == sw.summary(source).total_parameters
        fresh.close()


class ScalerLabUser(User):
    def open(self):
        return sw.ScalerLab(sw.Scenario("spike", steps=30))

    def actions(self):
        def change(name, *choices):
            return lambda: send(self.widget, "change", name=name, value=self.pick(*choices))

        return [
            change("rules", "pytorch", "deepspeed", "nonsense"),
            change("format", "fp16", "bf16"),
            change("steps", 20, 40),
            change("inject", None, 3, 35),
            change("compare", "deepspeed", "bf16"),
            lambda: self.set("step", 0, 15, 35),
            lambda: self.set("scenario", sw.Scenario("nan", steps=25), sw.Scenario("spike", steps=30)),
            lambda: self.set("clip_norm", None, 1.0, -1),
            lambda: self.set("inject", (), (5,), (38,)),
        ]

    def check(self):
        lab, state = self.widget, self.page.state
        options = {name: getattr(lab, name) for name in ("format", "clip_norm", "accumulate", "inject")}
        assert lab.history.equals(sw.simulate(lab.scenario, lab.scaler, **options))
        assert state["step"] in lab.history["step"].tolist()
        controls = state["_controls"]["replayable"]
        assert (controls["rules"], controls["format"]) == (lab.scaler.rules, lab.format)
        fresh = sw.ScalerLab(lab.scenario, lab.scaler, compare=lab.compare, **options)
        assert Page(fresh).state["_run"]["columns"] == state["_run"]["columns"]
        fresh.close()


class TrainingLabUser(User):
    def open(self):
        self.module, self.data = small_net(), [(torch.randn(6, 8), torch.randint(4, (6,)))]
        return sw.TrainingLab(self.module, data=self.data, steps=6)

    def actions(self):
        lab = self.widget
        return [
            lambda: self.set("method", "dense", "one-shot", "static", "nonsense"),
            lambda: self.set("sparsity", 0.5, 0.75, 7),
            lambda: self.set("steps", 4, 6),
            lambda: self.set("seed", 0, 1),
            lambda: self.set(
                "recipe", sw.Recipe(0.5), sw.Recipe(0.5, include="role:output"), replace(lab.recipe, sparsity=0.2)
            ),
            lambda: click(lab, self.pick("start", "start", "step", "reset", "pause")),
            lambda: click(lab, "start") if self.random.random() < 0.7 else lab.start("dense", "static"),
            lambda: send(lab, "choose", run=self.pick("nobody", *[run["name"] for run in self.page.state["_runs"]])),
        ]

    def check(self):
        lab, state = self.widget, self.page.state
        assert (lab.recipe.sparsity, lab.recipe.seed) == (state["sparsity"], state["seed"])
        settings = {name: getattr(lab, name) for name in ("recipe", "method", "steps", "learning_rate")}
        fresh = sw.TrainingLab(self.module, data=self.data, **settings)
        assert Page(fresh).state["_settings"] == state["_settings"]
        assert {run["name"]: run["state"] for run in state["_runs"]} == lab.runs["state"].to_dict()
        for run in state["_runs"]:
            if run["chosen"] and (steps := int(lab.runs["step"][run["name"]])):
                fresh.step(steps)
                assert lab.runs["loss"][run["name"]] == pytest.approx(fresh.runs["loss"].iloc[0])
        fresh.close()


class RunViewerUser(User):
    def open(self):
        self.steps = 0
        for name in "ab":
            self.write_run(name)
        return sw.RunViewer(self.folder)

    def write_run(self, name):
        self.steps += 1
        with sw.RunWriter(self.folder, name) as run:
            for tag in ("loss", self.pick("x", "y")):
                run.add_scalar(tag, self.random.random(), self.steps)

    def actions(self):
        return [
            lambda: self.set("runs", [], ["a"], ["b", "a"], ["c"]),
            lambda: self.set("tags", ["loss"], ["x", "loss"], ["y"]),
            lambda: self.set("smoothing", 0, 0.5, 7),
            lambda: self.set("follow", True, False),
            lambda: self.write_run("c"),
            lambda: send(self.widget, "refresh") if self.random.random() < 0.7 else self.widget.refresh(),
        ]

    def come_to_rest(self):
        self.widget.follow = False
        self.widget.refresh()

    def check(self):
        state = self.page.state
        scalars = sw.read_runs(self.folder).scalars
        assert self.widget.data.scalars.equals(scalars)
        chosen = scalars[scalars["run"].isin(state["runs"]) & scalars["tag"].isin(state["tags"])]
        drawn = {(each["run"], card["tag"]) for card in state["_cards"] for each in card["series"]}
        assert drawn == set(zip(chosen["run"], chosen["tag"], strict=True))


USERS = [ExplorerUser, InspectorUser, ScalerLabUser, TrainingLabUser, RunViewerUser]
