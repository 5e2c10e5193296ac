import pytest
import torch
from hypothesis import settings

from sparsewidgets.numerics import arrays
from tests.hub import hub  # noqa: F401 - a fixture

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["numpy", "torch", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    """Each path through the core: a CPU's, a GPU's taken on the CPU, and a real GPU's."""
    if request.param == "torch":
        monkeypatch.setattr(arrays, "NUMPY_DEVICES", ())
    return "cuda" if request.param == "cuda" else "cpu"
