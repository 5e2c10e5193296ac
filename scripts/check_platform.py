"""Say why the pinned versions cannot be installed here, which pip does not. It runs on any Python 3."""

import platform
import sys
from typing import Optional


def obstacle(python: "tuple[int, ...]", macos: str, machine: str) -> Optional[str]:  # noqa: UP045 - for an old Python
    if python < (3, 11):
        return "Python 3.11 or later is needed: make PYTHON=python3.11"
    if macos and machine != "arm64":
        return (
            "This Python runs on an Intel processor, or under Rosetta. torch stops at 2.2 there, and sparsewidgets "
            "needs 2.6. On Apple silicon, choose an arm64 Python with PYTHON=. Otherwise use Linux or Binder."
        )
    if macos and int(macos.split(".")[0]) < 14:
        return (
            "The pinned torch needs macOS 14 or later. Install the newest one that fits instead:\n"
            '  python3 -m venv .venv && .venv/bin/pip install ".[all]" && .venv/bin/sparsewidgets lab'
        )
    return None


if __name__ == "__main__":
    sys.exit(obstacle(sys.version_info[:2], platform.mac_ver()[0], platform.machine()))
