"""A program written against a release keeps working: the surface may grow, and never shrink."""

import copy
import json
from pathlib import Path

import pytest

from .surface import surface

RELEASES = sorted((Path(__file__).parent / "surfaces").glob("*.json"))


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    return surface(tmp_path_factory.mktemp("surface"))


def breaks(released, now, path=()):
    """What a program that used `released` would miss in `now`."""
    if not isinstance(released, dict):
        return [] if released == now else [f"{'/'.join(path)} was {released} and is {now}"]
    found = []
    for key, old in released.items():
        found += breaks(old, now[key], (*path, key)) if key in now else [f"{'/'.join((*path, key))} is gone"]
    for key in now.keys() - released.keys():
        needed_argument = path[-1:] == ("arguments",) and "default" not in now[key] and not key.startswith("*")
        if needed_argument or (path[:1] == ("command",) and len(path) == 2 and now[key].get("required")):
            found.append(f"{'/'.join((*path, key))} is new and required")
    return found


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_that_was_released_is_gone_or_changed(present, release):
    assert breaks(json.loads(release.read_text("utf-8")), present) == []


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda now: now["names"].pop("sw.plan"), "sw.plan is gone"),
        (lambda now: now["names"]["sw.plan"]["arguments"]["recipe"].update(place=2), "was 1 and is 2"),
        (lambda now: now["names"]["sw.plan"]["arguments"].update(extra={}), "extra is new and required"),
        (lambda now: now["names"]["sw.load"]["arguments"]["trust"].update(default="True"), "was False and is True"),
        (lambda now: now["values"]["explorer"]["traits"].pop("step"), "traits/step is gone"),
        (lambda now: now["command"]["summary"].pop("--revision"), "--revision is gone"),
    ],
)
def test_a_break_is_noticed(present, edit, said):
    changed = copy.deepcopy(present)
    edit(changed)
    [sentence] = breaks(present, changed)
    assert said in sentence
