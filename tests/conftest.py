import pytest
import torch
from hypothesis import settings
from xdist.scheduler import LoadFileScheduling

from sparsewidgets.numerics import arrays
from tests.hub import hub  # noqa: F401 - a fixture

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class BrowserTestsTogether(LoadFileScheduling):
    """One process takes them all, so that they share a JupyterLab and a kernel. Being many, they go early."""

    def _split_scope(self, nodeid):
        return "tests/browser" if nodeid.startswith("tests/browser/") else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return BrowserTestsTogether(config, log) if config.option.dist == "loadfile" else None


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["numpy", "torch", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    """Each path through the core: a CPU's, a GPU's taken on the CPU, and a real GPU's."""
    if request.param == "torch":
        monkeypatch.setattr(arrays, "NUMPY_DEVICES", ())
    return "cuda" if request.param == "cuda" else "cpu"
