"""What users stored with a release opens whole, and goes on as it did there."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file

import sparsewidgets as sw

from . import stored

RELEASES = sorted((Path(__file__).parent / "files").iterdir())
FIRST_RELEASE = "908d9d2"  # it pruned vocabulary heads, and neither narrowed nor rounded
SMALLER = [
    release / "smaller" / name for release in RELEASES if release.name != FIRST_RELEASE for name in stored.SMALLER
]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(params=stored.MODELS)
def folder(release, request):
    return release / request.param


@pytest.fixture
def answers(folder):
    return torch.load(folder / "answers.pt")


@pytest.fixture
def dense(folder, answers):
    module = stored.MODELS[folder.name]().eval()
    module.load_state_dict(answers["dense"])
    return module


def assert_same(found, expected):
    torch.testing.assert_close(dict(found), dict(expected), rtol=0, atol=0)


@pytest.mark.parametrize("file", ["recipe.json", "export", "compact"])
def test_a_recipe_prunes_the_same_weights(folder, answers, dense, file):
    recipe = sw.Recipe.load(folder / file)
    plan = sw.plan(dense, recipe)
    assert (recipe.sparsity, recipe.schedule, recipe.seed) == (0.6, stored.RECIPE.schedule, 3)
    assert_same({name: plan.mask(name) for name in plan.layers.index}, answers["masks"])
    assert ("lm_head.weight" in answers["masks"]) == ((folder.parent.name, folder.name) == (FIRST_RELEASE, "untied"))


@pytest.mark.parametrize("form", ["export", "compact"])
def test_an_export_holds_every_weight_and_mask(folder, answers, form):
    model = sw.load(folder / form)
    found = {name: layer.read() for layer in model.layers.values() for name in (layer.name, *layer.aliases)}
    assert_same(found, {name: value * answers["masks"].get(name, 1) for name, value in answers["dense"].items()})
    assert_same(sw.load_masks(folder / form), answers["masks"])


def test_an_export_runs_in_its_own_loader(folder, answers):
    if folder.name == "untied":
        module = transformers.AutoModelForCausalLM.from_pretrained(folder / "export")
    else:
        module = stored.tied()
        module.load_state_dict(load_file(folder / "export/model.safetensors"))
    torch.testing.assert_close(stored.logits(module), answers["logits"])


@pytest.mark.parametrize("export", SMALLER, ids=lambda path: f"{path.parents[1].name}-{path.name}")
def test_a_narrowed_or_rounded_export_opens_whole(export):
    everything = torch.load(export.parent / "answers.pt")
    answers, dense = everything[export.name], stored.deep().eval()
    dense.load_state_dict(everything["dense"])
    recipe = sw.Recipe.load(export)
    assert recipe == stored.SMALLER[export.name]
    assert sw.plan(dense, recipe, data=everything["data"]).parameters_kept == answers["kept"]
    assert_same(sw.load_masks(export), answers["masks"])
    modules = [sw.load(export).to_module(), sw.load(export).load_into(dense)]
    if export.name in ("width", "depth") or (export.name == "int4" and find_spec("compressed_tensors")):
        modules.append(transformers.AutoModelForCausalLM.from_pretrained(export))
    for module in modules:
        torch.testing.assert_close(stored.logits(module), answers["logits"])


@pytest.mark.parametrize(
    ("fields", "head", "classes"),
    [
        ({"version": 1}, True, True),
        ({"version": 2, "selection": 1}, True, True),
        ({"version": 2}, False, True),
        ({"version": 3}, False, False),
    ],
)
def test_a_recipe_of_each_version_selects_the_layers_that_it_did(tmp_path, fields, head, classes):
    file = tmp_path / "recipe.json"
    file.write_text(json.dumps({"format": "sparsewidgets-recipe", "sparsity": 0, "pattern": "out-channels"} | fields))
    recipe = sw.Recipe.load(file)
    assert ("lm_head.weight" in sw.plan(stored.untied(), recipe).layers.index) == head
    assert ("fc2.weight" in sw.plan(sw.demo.model(trained=False), recipe).layers.index) == classes


def test_masks_attach(folder, answers, dense):
    torch.testing.assert_close(stored.logits(sw.load_masks(folder / "export").attach(dense)), answers["logits"])


def test_a_pruner_resumes(folder, answers):
    states, module = torch.load(folder / "training.pt"), stored.MODELS[folder.name]().eval()
    optimizer, pruner = stored.pruning(module)
    module.load_state_dict(states["module"])
    optimizer.load_state_dict(states["optimizer"])
    pruner.load_state_dict(states["pruner"])
    stored.prune_for(stored.STEPS - stored.SAVED_AT, module, optimizer, pruner)
    torch.testing.assert_close(module.state_dict(), answers["trained"])
    assert pruner.history.to_dict("list") == answers["history"]
    assert list(pruner.masks) == list(answers["masks"])


def test_scalers_resume(release):
    saved = json.loads((release / "scalers.json").read_text("utf-8"))
    for rules, state in saved["states"].items():
        scaler = sw.LossScaler()
        scaler.load_state_dict(state)
        found = [[scaler.update(overflow), scaler.scale] for overflow in stored.OVERFLOWS[stored.SAVED_AT :]]
        assert (scaler.rules, found) == (rules, saved["scales"][rules])


def test_mixed_precision_resumes(release):
    saved, (weight, mixed) = torch.load(release / "mixed.pt"), stored.mixing()
    weight.data.copy_(saved["weight"])
    mixed.load_state_dict(saved["mixed"])
    stored.mix_for(stored.OVERFLOWS[stored.SAVED_AT :], weight, mixed)
    assert torch.equal(mixed.master(weight), saved["master"])
    assert mixed.history["scale"].tolist() == saved["scales"]


def test_pickled_values_open(release):
    values = torch.load(release / "values.pt", weights_only=False)
    assert (values["recipe"].pins, values["recipe"].schedule) == (stored.RECIPE.pins, stored.RECIPE.schedule)
    assert values["recipe"] == sw.Recipe.load(release / "tied/recipe.json")
    assert sw.plan(stored.tied(), values["recipe"]).layers["pinned"].tolist() == [False, True]
    assert (values["rewire"], values["scaler"].scale) == (sw.Rewire("random", every=7), 32)
    assert int(values["masks"]["0.weight"].sum()) == values["statistics"].pruned == 8
    assert values["attached"](*[torch.ones(3, 4)] * 3)[0].shape == (3, 4)
    assert (values["histogram"].counts.tolist(), values["activation"].units) == ([2, 3], 4)
    assert (values["cast"].overflowed, values["verdict"].kind) == (0.5, sw.diagnose(sw.simulate("nan")).kind)


@pytest.fixture(params=[each for each in RELEASES if each.name != FIRST_RELEASE], ids=lambda path: path.name)
def objects(request):
    pytest.importorskip("pandas", "3", reason="Its tables were pickled by pandas 3, which older ones cannot read.")
    return torch.load(request.param / "objects.pt", weights_only=False)


def test_pickled_results_open(objects):
    answers, examples, summary = objects["answers"], objects["examples"], objects["summary"]
    assert repr(objects["measurement"]) == answers["measurement"]
    fresh = vars(sw.Examples(["good", "bad"], labels=[1, 0], length=8, kind="classifier"))
    assert {name: getattr(examples, name) for name in fresh} == fresh
    assert (summary.to_dict()["total_parameters"], summary.macs, len(summary.layers)) == (44, 40 * 36, 4)
    assert objects["overflow"] == sw.Overflow(3, "fc", "forward", 8.0)
    errors = [(type(each), str(each)) for each in objects["errors"]]
    assert errors == [(sw.Error, "One."), (sw.ScaleCollapse, "Two."), (sw.BoundNotMet, "Three.")]


def test_pickled_models_open(objects):
    answers = objects["answers"]
    assert_same({each.name: each.values for each in objects["weights"]}, answers["dense"])
    assert_same(objects["model"].state_dict(), answers["dense"])
    assert sw.plan(objects["model"], sw.Recipe(0.5)).parameters_kept == 44 - 18
    found = {name: layer.read() for name, layer in objects["state dict"].layers.items()}
    torch.testing.assert_close(found, answers["state dict"])
    assert (objects["origin"].folder, objects["origin"].weights) == (Path("export"), "model.safetensors")
    narrowed = sw.load(objects["narrowed"]).load_into(stored.mlp())
    torch.testing.assert_close(narrowed(torch.ones(4)), answers["narrowed"])


def test_pickled_loss_scaling_opens(objects):
    answers, (weight, mixed), (fresh_weight, fresh) = objects["answers"], objects["mixed"], stored.mixing()
    assert repr(objects["scaler statistics"]) == repr(mixed.statistics) == answers["scaler statistics"]
    stored.mix_for(stored.OVERFLOWS[: stored.SAVED_AT], fresh_weight, fresh)
    assert mixed.scaler.state_dict() == fresh.scaler.state_dict()
    assert torch.equal(mixed.master(weight), fresh.master(fresh_weight))
    assert mixed.history.equals(fresh.history)
    assert [sw.simulate(each)["scale"].tolist() for each in objects["scenarios"]] == answers["scenarios"]


def test_a_resumed_pruner_saves_a_state_that_resumes_with_the_same_layers(folder, answers, dense):
    pruner = stored.pruning(dense)[1]
    pruner.load_state_dict(torch.load(folder / "training.pt")["pruner"])
    later = stored.pruning(dense)[1]
    later.load_state_dict(pruner.state_dict())
    assert list(later.masks) == list(answers["masks"])
    assert_same(later.masks, pruner.masks)
