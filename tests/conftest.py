import warnings

import pytest
import torch
from hypothesis import settings
from xdist.scheduler import LoadFileScheduling

from sparsewidgets.numerics import arrays, devices
from tests.gpu.imitation import imitated_gpu
from tests.hub import hub  # noqa: F401 - a fixture

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption(
        "--gpu",
        choices=["real", "imitated"],
        help="let files run on that GPU in every test, and take all the cases in tests/gpu",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs on a CUDA GPU, or on an imitation of one")
    if config.getoption("--gpu") == "real" and not torch.cuda.is_available():
        raise pytest.UsageError(f"This needs a CUDA GPU, and torch {torch.__version__} finds none.")


class BrowserTestsTogether(LoadFileScheduling):
    """One process takes them all, so that they share a JupyterLab and a kernel. Being many, they go early."""

    def _split_scope(self, nodeid):
        return "tests/browser" if nodeid.startswith("tests/browser/") else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return BrowserTestsTogether(config, log) if config.option.dist == "loadfile" else None


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def imitation():
    with imitated_gpu() as gpu:
        yield gpu


@pytest.fixture(autouse=True)
def only_the_gpu_that_is_asked_for(request, monkeypatch):
    """Most tests expect a CPU's figures, whatever the machine has."""
    asked, is_for_gpu = request.config.getoption("--gpu"), request.node.get_closest_marker("cuda")
    if asked or is_for_gpu:  # or a fault on the GPU would go unseen
        warnings.filterwarnings("error", "Something does not run on")
    if asked == "imitated" or (is_for_gpu and not torch.cuda.is_available()):
        request.getfixturevalue("imitation")
    elif not (asked or is_for_gpu):
        monkeypatch.setattr(devices, "default_gpu", lambda: None)


@pytest.fixture(params=["numpy", "torch", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request, monkeypatch):
    """Each path through the core: a CPU's, a GPU's taken on the CPU, and a real GPU's."""
    if request.param == "cuda" and not request.config.getoption("--gpu"):
        pytest.skip("needs --gpu")
    if request.param == "torch":
        monkeypatch.setattr(arrays, "NUMPY_DEVICES", ())
    return "cuda" if request.param == "cuda" else "cpu"
