"""What holds for all five widgets."""

import gc
import weakref

import anywidget
import pytest
from ipywidgets.embed import embed_minimal_html
from torch import nn

import sparsewidgets as sw
from tests.widgets.front_end import error_of, send, write

# The private names that anywidget and IPython ask a widget to define.
HOOKS = {"_esm", "_repr_mimebundle_"}


@pytest.fixture(params=["Explorer", "Inspector", "ScalerLab", "TrainingLab", "RunViewer"])
def make(request, tmp_path):
    sw.RunWriter(tmp_path).close()
    arguments = {"Explorer": [nn.Linear(4, 4)], "Inspector": [nn.Linear(4, 4)], "RunViewer": [tmp_path]}
    return lambda: getattr(sw, request.param)(*arguments.get(request.param, []))


@pytest.fixture
def widget(make):
    opened = make()
    yield opened
    opened.close()


def test_no_private_name_hides_one_of_the_libraries(widget):
    own_classes = [each for each in type(widget).__mro__[1:] if each.__module__.startswith("sparsewidgets")]
    own = {name for each in own_classes for name in vars(each)}
    plain = anywidget.AnyWidget()
    own |= set(vars(widget)) - set(vars(plain))
    # traitlets sets these on every class.
    bookkeeping = set(vars(type("Plain", (anywidget.AnyWidget,), {})))
    hidden = {name for name in own & set(dir(plain)) if name.startswith("_") and not name.startswith("__")}
    assert {"_picture", "_receive"} <= own
    assert hidden - bookkeeping == HOOKS


def test_a_page_can_be_embedded_while_it_is_open(widget, tmp_path):
    widget.wait()
    embed_minimal_html(tmp_path / "page.html", views=[widget])
    assert widget.model_id in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_an_unknown_message_shows_until_it_is_dismissed(widget):
    send(widget, "nonsense")
    assert "Unknown request 'nonsense'" in error_of(widget)
    send(widget, "dismiss")
    assert error_of(widget) is None


def test_a_closed_widget_says_so_and_is_freed(make):
    widget = make()
    name = type(widget).__name__
    widget.close()
    widget.close()
    widget.wait()
    assert repr(widget) == f"<{name}, closed>"
    with pytest.raises(sw.Error, match=f"This {name} is closed"):
        widget._picture()
    alive = weakref.ref(widget)
    del widget
    gc.collect()
    assert alive() is None


def numbers(view="a", **traits):
    return {"view": view, "traits": traits}


def test_a_write_is_applied_once_by_whichever_way_it_comes_first():
    view, seen = sw.Explorer(nn.Linear(10, 10)), []
    view.observe(lambda change: seen.append(change.new), "sparsity")
    write(view, sparsity=0.54, _write_numbers=numbers(sparsity=1))
    send(view, "writes", writes={"numbers": numbers(sparsity=3), "values": {"sparsity": 0.3}})
    view.sparsity = 0.6  # a cell that was queued after the drag
    write(view, sparsity=0.3, step=7, _write_numbers=numbers(sparsity=3, step=4))  # what ipywidgets had held back
    assert (seen, view.step) == ([0.54, 0.3, 0.6], 7)
    view.step = 8
    send(view, "writes", writes={"numbers": numbers(sparsity=3, step=4), "values": {"step": 7}})
    write(view, sparsity=0.1, _write_numbers=numbers("another page", sparsity=1))
    assert (view.sparsity, view.step) == (0.1, 8)
    view.close()
