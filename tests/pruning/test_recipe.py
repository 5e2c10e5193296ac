import copy
import dataclasses
import json
import math
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsewidgets as sw

FULL = sw.Recipe(
    0.625,
    allocation="global",
    pins={"é*": 0.1, "Fc.weight": 0},
    include=["a"],
    exclude=["b"],
    schedule=sw.Schedule("polynomial", 5, 90, power=1.5, initial=0.1, every=5),
    seed=3,
)
VERSION_1 = """{"format": "sparsewidgets-recipe", "version": 1, "sparsity": 0.625, "score": "magnitude",
"allocation": "global", "pattern": "unstructured", "pins": {"é*": 0.1, "Fc.weight": 0.0}, "include": ["a"],
"exclude": ["b"], "seed": 3,
"schedule": {"kind": "polynomial", "start": 5, "end": 90, "power": 1.5, "initial": 0.1, "every": 5}}"""


@pytest.mark.parametrize(
    ("kind", "halfway"),
    [("constant", 0.8), ("linear", 0.4), ("polynomial", 0.2), ("exponential", 0.7343), ("cubic", 0.7)],
)
def test_schedules_follow_their_formulas(kind, halfway):
    schedule = sw.Schedule(kind, 100, 300, power=2)
    assert schedule.sparsity(200, 0.8) == pytest.approx(halfway, abs=5e-5)
    assert schedule.sparsity(99, 0.8) == (0.8 if kind == "constant" else 0)
    assert schedule.sparsity(300, 0.8) == schedule.sparsity(10**9, 0.8) == 0.8


def test_cubic_equals_torchs_scheduler():
    from torch.ao.pruning import CubicSL

    schedule = sw.Schedule("cubic", 10, 110, initial=0.2)
    for step in range(10, 130):
        assert schedule.sparsity(step, 0.9) == pytest.approx(CubicSL.sparsity_compute_fn(0.2, 0.9, step, 10, 1, 100))


def test_every_holds_the_sparsity_between_updates_and_equal_ends_cut_once():
    assert [sw.Schedule("linear", 1, 9, every=4).sparsity(step, 1) for step in range(10)] == [0] * 5 + [0.5] * 4 + [1]
    assert [sw.Schedule("cubic", 5, 5).sparsity(step, 0.5) for step in (4, 5)] == [0, 0.5]


@given(
    st.sampled_from(["linear", "polynomial", "exponential", "cubic"]),
    st.floats(0, 1),
    st.floats(0, 1),
    st.floats(0.1, 9),
)
def test_schedules_never_fall_or_pass_the_target(kind, initial, target, power):
    values = [sw.Schedule(kind, 3, 40, initial=initial, power=power).sparsity(step, target) for step in range(45)]
    assert values == sorted(values)
    assert values[-1] == target


def test_a_recipe_is_a_frozen_value():
    with pytest.raises(dataclasses.FrozenInstanceError):
        FULL.sparsity = 0.1
    with pytest.raises(TypeError):
        FULL.pins["x"] = 0.1
    assert {
        pickle.loads(pickle.dumps(FULL)),
        copy.deepcopy(FULL),
        eval(repr(FULL), {"Recipe": sw.Recipe, "Schedule": sw.Schedule}),
    } == {FULL}
    assert sw.Recipe(pins={"a*": 0, "*b": 1}) != sw.Recipe(pins={"*b": 1, "a*": 0})
    assert (sw.Recipe().sparsity, sw.Recipe(1).sparsity) == (0.5, 1.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sw.Recipe(50), "For 50%, write 0.5"),
        (lambda: sw.Recipe(math.nan), "finite"),
        (lambda: sw.Recipe(True), "must be a number"),
        (lambda: sw.Recipe("0.5"), "must be a number"),
        (lambda: sw.Recipe(allocation="globl"), "Choose from: uniform, global"),
        (lambda: sw.Recipe(alocation="global"), "closest is 'allocation'"),
        (lambda: sw.Recipe(pins={"a": 2}), r"pins\['a'\]"),
        (lambda: sw.Recipe(pins=["a"]), "pins must map"),
        (lambda: sw.Recipe(include=[3]), "include must list"),
        (lambda: sw.Recipe(schedule="cubic"), "must be an sw.Schedule"),
        (lambda: sw.Schedule("cubic", 10, 5), "end .* before its start"),
        (lambda: sw.Schedule("cosine"), "Unknown schedule kind"),
        (lambda: sw.Schedule("polynomial", power=0), "above 0"),
        (lambda: sw.Schedule("linear", every=0.5), "whole number"),
    ],
)
def test_bad_settings_name_the_cause(make, message):
    with pytest.raises(sw.Error, match=message):
        make()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("magnitude", "uniform", False)),
        ({"pattern": "width"}, ("magnitude", "uniform", False)),
        ({"score": "obs"}, ("obs", "uniform", True)),
        ({"score": "obs", "repair": False}, ("obs", "uniform", False)),
        ({"score": "obs", "pattern": "depth"}, ("obs", "uniform", False)),
        ({"pattern": "heads"}, ("obs", "measured", True)),
        ({"pattern": "structured:64"}, ("obs", "measured", True)),
        ({"score": "magnitude", "allocation": "uniform", "pattern": "structured"}, ("magnitude", "uniform", True)),
    ],
)
def test_what_is_not_given_suits_the_pattern_and_is_not_shown(options, expected):
    recipe = sw.Recipe(0.8, **options)
    assert (recipe.score, recipe.allocation, recipe.repair) == expected
    assert eval(repr(recipe), {"Recipe": dict}) == {"sparsity": 0.8, **options}


@pytest.mark.parametrize(("version", "repair"), [(1, False), (2, False), (3, True)])
def test_an_earlier_recipe_does_not_begin_to_repair(tmp_path, version, repair):
    fields = {"format": "sparsewidgets-recipe", "version": version, "sparsity": 0.5, "score": "obs"}
    (tmp_path / "recipe.json").write_text(json.dumps(fields))
    assert sw.Recipe.load(tmp_path).repair is repair


def test_a_saved_recipe_comes_back_and_is_never_overwritten_unasked(tmp_path):
    file = tmp_path / "new" / "recipe.json"
    FULL.save(file)
    with pytest.raises(sw.Error, match="overwrite=True"):
        sw.Recipe().save(file)
    assert sw.Recipe.load(file) == FULL
    sw.Recipe().save(file, overwrite=True)
    assert sw.Recipe.load(file) == sw.Recipe()
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_reads_the_same_after_an_editor(tmp_path, encoding):
    edited = VERSION_1.replace("\n", "\r\n").replace('"global"', '"Global"').replace('"kind"', '"KIND"')
    (tmp_path / "r.json").write_bytes(edited.encode(encoding))
    include = (*FULL.include, "role:vocabulary-head", "role:adapter", "role:router")
    expected = dataclasses.replace(FULL, include=include, exclude=(*FULL.exclude, "role:fused-experts"))
    assert sw.Recipe.load(tmp_path / "r.json") == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "Upgrade"),
        ({"format": None}, "'format'"),
        ({"sparsity": "62%"}, "sparsity must be a number"),
        ({"sparsity": None}, "sparsity must be a number"),
        ({"Sparsity": 0.1}, "'sparsity' stands twice"),
        ({"sparsty": 0.1}, "closest is 'sparsity'"),
        ({"schedule": {"start": 1}}, "schedule kind"),
        ({"schedule": {"kind": "cubic", "stop": 1}}, "no option 'stop'"),
    ],
)
def test_a_wrong_field_is_named(tmp_path, changes, message):
    (tmp_path / "r.json").write_text(json.dumps(json.loads(VERSION_1) | changes))
    with pytest.raises(sw.Error, match=message):
        sw.Recipe.load(tmp_path / "r.json")
