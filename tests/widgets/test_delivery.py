"""Hosts that drop what background threads send, and widgets that have no view left."""

import gc
import threading
import time
import weakref

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from torch import nn

import sparsewidgets as sw
from sparsewidgets.widgets.common import cells

from .front_end import click, error_of, send, shown, write
from .page import Page


def test_a_poll_brings_what_was_dropped_and_then_nothing():
    view = sw.Explorer(nn.Linear(10, 10))
    page = Page(view, drops=True)
    page.poll()
    page.write(_options=view._options | {"score": "random"})
    view.wait()
    assert "_table" in page.differences()
    came = page.poll()
    assert (page.differences(), page.state["_table"]["options"]["score"]) == (set(), "random")
    assert not came & {"_options", "_model", "_esm"}
    assert page.poll() == set()
    view.close()


@pytest.mark.parametrize("drops", [False, True])
def test_a_new_view_learns_whether_its_host_delivers(drops):
    lab = sw.ScalerLab(sw.Scenario("spike", steps=20))
    page, before = Page(lab, drops=drops), set(threading.enumerate())
    send(lab, "shown", view="a", request="a 1")
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert [each["content"]["type"] for each in page.messages] == ["answer"] + ["probe"] * (not drops)
    lab.close()


def test_a_request_that_fails_is_answered_too():
    view = sw.Explorer(nn.Linear(10, 10))
    page = Page(view)
    send(view, "nonsense", request="a 1")
    assert page.messages[-1]["content"] == {"type": "answer", "request": "a 1"}
    view.close()


def test_an_error_that_came_after_the_one_dismissed_stays():
    view = sw.Explorer(nn.Linear(10, 10))
    send(view, "nonsense")
    first = shown(view, "_error")["at"]
    time.sleep(0.02)
    send(view, "rubbish")
    send(view, "dismiss", at=first)
    assert "rubbish" in error_of(view)
    view.close()


def test_a_write_from_another_thread_is_checked_and_heard_while_notifications_are_held():
    view, seen, refused = sw.Explorer(nn.Linear(10, 10)), [], []
    view.observe(lambda change: seen.append(change.new), "step")

    def write_twice():
        view.step = 3
        with pytest.raises(sw.Error) as error:
            view.step = -1
        refused.append(error)

    other = threading.Thread(target=write_twice)
    with view.hold_trait_notifications():
        view.sparsity = 0.3
        other.start()
        other.join(0.1)
    other.join()
    assert (view.recipe.sparsity, view.step, seen, len(refused)) == (0.3, 3, [3], 1)
    view.close()


def test_an_observer_that_raises_does_not_keep_the_figures_from_following():
    view = sw.Explorer(nn.Linear(10, 10))
    view.observe(lambda change: 1 / 0, "sparsity")
    write(view, sparsity=0.1234)
    assert "ZeroDivisionError" in error_of(view)
    assert shown(view, "_exact")["counts"] == [12]
    view.close()


@pytest.fixture
def cell_hooks(monkeypatch):
    """What a kernel calls after each cell."""
    events = InteractiveShell.__new__(InteractiveShell)
    InteractiveShell.init_events(events)
    monkeypatch.setattr(cells, "is_running", lambda: False)
    monkeypatch.setattr(cells, "get_ipython", lambda: events)
    hooks = events.events.callbacks["post_run_cell"]
    hooks.clear()
    return hooks


@pytest.mark.parametrize("kind", [sw.Explorer, sw.Inspector])
def test_only_widgets_with_a_view_watch_their_weights(kind, cell_hooks):
    module, widgets = nn.Linear(10, 10), []
    for _ in range(8):  # as when a cell is run again
        if widgets:
            send(widgets[-1], "hidden", view="a")
        widgets.append(kind(module))
        send(widgets[-1], "shown", view="a")
    send(widgets[-1], "shown", view="b")
    send(widgets[-1], "hidden", view="a")
    each_has = 2 if kind is sw.Explorer else 1  # its background work also goes on after a cell
    assert len(cell_hooks) == each_has
    module.reset_parameters()
    send(widgets[0], "shown", view="c")
    widgets[1].wait()
    widgets[0]._jobs.wait()
    assert ([each.stale for each in widgets[:2]], len(cell_hooks)) == ([True, True], 3 * each_has)
    for each in widgets:
        each.close()
    assert cell_hooks == []


def test_an_explorer_with_no_view_stops_measuring_lets_go_and_works_again():
    started, release, calls = threading.Event(), threading.Event(), []

    def evaluate(module):
        calls.append(started.set())
        return release.wait(30)

    view = sw.Explorer(module := nn.Linear(10, 10), evaluate=evaluate)
    earlier = weakref.ref(view.plan.ranking)
    view.recipe = sw.Recipe(score="random")
    picture = weakref.ref(view._scene.get().view(view.plan.ranking, view.recipe, view.layer)[0])
    send(view, "shown", view="a")
    assert started.wait(30)
    send(view, "hidden", view="a")
    release.set()
    view._jobs.wait()
    gc.collect()
    assert (len(calls), earlier(), picture()) == (1, None, None)

    view.sparsity = 0.3
    view.wait()
    assert (view.plan.pruned, len(view.curve)) == (30, 20)
    send(view, "hidden", view="a")
    view._jobs.wait()
    with torch.no_grad():
        module.weight.neg_()
    assert "image/png" in view._repr_mimebundle_()[0]
    click(view, "refresh")
    assert (error_of(view), view.stale) == (None, False)
    view.close()
