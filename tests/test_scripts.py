import pytest
from packaging.version import Version

from scripts.check_lowest_versions import lowest_versions
from scripts.check_platform import obstacle


@pytest.mark.parametrize(
    ("system", "said"),
    [
        (((3, 9), "", "x86_64"), "Python 3.11"),
        (((3, 12), "15.1", "x86_64"), "Intel"),
        (((3, 12), "13.6.1", "arm64"), "macOS 14"),
    ],
)
def test_a_machine_that_cannot_take_the_pins_is_told_why(system, said):
    assert said in obstacle(*system)


def test_linux_and_recent_macs_pass():
    assert obstacle((3, 11), "", "x86_64") is obstacle((3, 13), "26.0", "arm64") is None


def test_the_lowest_versions_cover_the_extras_and_no_test_tool():
    assert {"torch", "transformers", "jupyterlab"} <= lowest_versions().keys()
    assert "import-linter" not in lowest_versions()


def test_an_extra_raises_a_floor_only_where_it_is_installed():
    assert Version(lowest_versions(without=["onnx"])["torch"]) < Version(lowest_versions()["torch"])
