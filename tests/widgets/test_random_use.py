"""Random sequences of real messages and trait writes. At rest, the controls, the figures and the core must agree.

SPARSEWIDGETS_SEEDS=200 runs that many for each widget.
"""

import logging
import os
import random
import sys
import time
from contextlib import suppress

import pytest

import sparsewidgets as sw

from .random_users import USERS

SEEDS = range(int(os.environ.get("SPARSEWIDGETS_SEEDS", "4")))


@pytest.fixture(autouse=True)
def threads_switch_often():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(usual)


def act(user, count):
    for _ in range(count):
        with suppress(sw.Error):  # Python's writes are refused by raising
            user.pick(*user.actions(), user.cancel, user.cancel)()
        time.sleep(user.pick(0, 0, 0.001, 0.01))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", USERS)
def test_controls_figures_and_the_core_agree_at_rest(kind, seed, tmp_path, caplog):
    drops = seed % 2 == 1
    user = kind(random.Random(seed), tmp_path, drops=drops)
    widget, page = user.widget, user.page
    try:
        for _ in range(3):
            act(user, 12)
            user.come_to_rest()
            widget.wait()
            if drops:
                page.poll()
            assert (page.differences(), page.state["_progress"]) == (set(), None)
            user.check()
        act(user, 6)
    finally:
        widget.close()  # in the middle of whatever is going on
    widget.wait()
    assert repr(widget) == f"<{type(widget).__name__}, closed>"
    # Any other error than an sw.Error is shown with the name of its type.
    errors = [error["text"] for each in page.messages if (error := each.get("state", {}).get("_error"))]
    assert [text for text in errors if text.split(":")[0].isidentifier()] == []
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
