"""Every public call says what it takes and gives, its example runs, and the type that it returns can be named."""

import doctest
import inspect
import re
import sys

import pytest
import torch

import sparsewidgets as sw

PUBLIC = {
    f"{owner.__name__}.{name}".replace("sparsewidgets", "sw"): getattr(owner, name)
    for owner in (sw, sw.demo, sw.plots)
    for name in owner.__all__
    if callable(getattr(owner, name))
}


def members(value):
    """Its public methods and properties, as functions."""
    owners = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("sparsewidgets")]
    found = [member for owner in owners for name, member in vars(owner).items() if not name.startswith("_")]
    functions = [getattr(member, "fget", getattr(member, "func", member)) for member in found]
    return [function for function in functions if inspect.isroutine(function)]


def returned_by(function):
    annotation = re.sub(r"(pandas|pd)[\w.]+", "", str(inspect.signature(function).return_annotation))
    return set(re.findall(r"\w+", annotation))


CALLS = [call for value in PUBLIC.values() for call in (members(value) if inspect.isclass(value) else [value])]
RETURNED = {word for call in CALLS for word in returned_by(call)} | {"Measurement"}  # which is a float
# A class that users do not make themselves needs no arguments and no example.
MADE_BY_USERS = ("Recipe", "Schedule", "Scenario", "LossScaler", "ScalerLab", "RunWriter")
ENTRY_POINTS = [
    name
    for name, value in PUBLIC.items()
    if inspect.isfunction(value)
    or (not issubclass(value, Exception) and (value.__name__ not in RETURNED or value.__name__ in MADE_BY_USERS))
]


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_public_call_describes_its_arguments_and_has_an_example(name):
    value = PUBLIC[name]
    text = inspect.getdoc(value)
    missing = [each for each in inspect.signature(value).parameters if not re.search(rf"^ +\**{each}:", text, re.M)]
    assert missing == []
    assert ">>> " in text
    assert inspect.isclass(value) or "Returns:" in text


@pytest.mark.parametrize("name", PUBLIC)
@pytest.mark.filterwarnings("ignore:No weight is left")
def test_the_examples_run(name, tmp_path, monkeypatch):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for number, part in enumerate([PUBLIC[name], *members(PUBLIC[name])]):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        runner.run(doctest.DocTestParser().get_doctest(part.__doc__ or "", {"sw": sw, "torch": torch}, name, None, 0))
    assert PUBLIC[name].__doc__
    assert runner.failures == 0


def test_every_returned_type_is_exported():
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("sparsewidgets.")]
    classes = [value for module in modules for value in vars(module).values() if inspect.isclass(value)]
    ours = {each.__name__ for each in classes if each.__module__.startswith("sparsewidgets")}
    assert RETURNED & ours >= {"Plan", "Model", "Summary"}
    assert RETURNED & ours <= set(sw.__all__)
