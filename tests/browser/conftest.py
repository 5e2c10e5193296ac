from contextlib import closing

import pytest

from .lab import Lab


@pytest.fixture(scope="package")
def lab():
    with Lab() as running:
        yield running


@pytest.fixture(scope="package")
def shared_notebook(lab):
    """One page and kernel serve all browser tests, since starting them takes longer than most tests."""
    with closing(lab.notebook()) as opened:
        yield opened


@pytest.fixture(scope="module")
def module_notebook(shared_notebook):
    yield shared_notebook
    shared_notebook.reset()


@pytest.fixture
def notebook(module_notebook):
    """A script error fails the test that caused it."""
    module_notebook.page_errors.clear()
    yield module_notebook
    assert module_notebook.page_errors == []
