"""Run the unit tests at the lowest versions that pyproject.toml allows: make test-lowest. Arguments go to pytest."""

import os
import re
import subprocess
import sys
import tomllib
import venv
from collections.abc import Collection
from pathlib import Path

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".venv-lowest"
PYTHON = HOME / ("Scripts" if os.name == "nt" else "bin") / "python"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
# These extras need a newer torch and transformers than the rest, so they come after the round with our lowest.
LATER_EXTRAS = ("onnx", "quantised")
ONLY_WITH_LATER_EXTRAS = ("test_quantised_exports.py", "test_precision.py", "test_sweep.py")
SKIPS_WITHOUT_THEM = re.compile(r'importorskip\("(onnx|compressed_tensors)')
# transformers 5 needs a newer Hub client than we do. Our lowest is tried beside transformers 4, which it is there for.
HUB = "huggingface_hub"
COMPILED = "llama-cpp-python"  # it takes ten minutes to build, and only the tests with real models use it
OLD_TRANSFORMERS = "transformers==4.57.*"
OLD_TRANSFORMERS_TESTS = ["tests/checkpoints/test_old_transformers.py", "tests/checkpoints/test_hub.py"]
PYTEST = ["pytest", "-n", "2", "--dist", "loadfile", "-m", "not hub"]


def lowest_versions(without: Collection[str] = ()) -> dict[str, str]:
    """Where an extra raises a floor, the higher one counts."""
    extras = [listed for name, listed in PROJECT["optional-dependencies"].items() if name not in ("dev", *without)]
    requirements = [each.partition(",<")[0] for listed in (PROJECT["dependencies"], *extras) for each in listed]
    floors = [each.split(">=") for each in requirements if ">=" in each]
    return dict(sorted(floors, key=lambda floor: [int(part) for part in floor[1].split(".")]))


def pins(without: Collection[str] = ()) -> list[str]:
    return [f"{name}=={version}" for name, version in lowest_versions(without).items() if name not in (HUB, COMPILED)]


def run(*arguments: str) -> int:
    return subprocess.call([PYTHON, "-m", *arguments], cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"})


def main() -> int:
    venv.create(HOME, clear=True, with_pip=True)
    tools = [each for each in PROJECT["optional-dependencies"]["dev"] if not each.startswith(PROJECT["name"])]
    files = sorted(each for each in ROOT.glob("tests/**/test_*.py") if each.parent.name not in ("browser", "course"))
    first = [each for each in files if each.name not in ONLY_WITH_LATER_EXTRAS]
    later = [each for each in files if each not in first or SKIPS_WITHOUT_THEM.search(each.read_text("utf-8"))]
    rounds = [
        (["-e", ".", *tools, *pins(without=LATER_EXTRAS)], list(map(str, first))),
        (pins(), list(map(str, later))),
        ([f"{HUB}=={lowest_versions()[HUB]}", OLD_TRANSFORMERS], OLD_TRANSFORMERS_TESTS),
    ]
    results = [
        run("pip", "install", "--quiet", *packages) or run(*PYTEST, *tests, *sys.argv[1:]) for packages, tests in rounds
    ]
    return int(any(results))


if __name__ == "__main__":
    sys.exit(main())
