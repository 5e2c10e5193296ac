"""A GGUF file as a runnable. Its values are measured in torch, and its speed in llama.cpp."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from ...errors import Error
from ...model.model import Model
from ...running.runnable import ModelFile, Stopwatch
from .reading import read_gguf

NAME = "model.gguf"
_NEW_TOKENS = 32
# Running a file by its path would put its neighbours, such as `settings.py`, first among the modules.
_START = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"


def why_llama_cpp_is_missing() -> str | None:
    if find_spec("llama_cpp") is None:
        return "The speed of a GGUF file is measured in llama.cpp. Run: pip install llama-cpp-python"
    return None


@dataclass(frozen=True, eq=False)
class GgufFile(ModelFile):
    #: For a file that was just written, the model that reads its layers from it.
    model: Model | None = None

    is_self_contained = writes = True

    def open(self) -> nn.Module:
        return self.in_torch().to_module()

    def in_torch(self) -> Model:
        return self.model or self._from_disk

    @cached_property
    def _from_disk(self) -> Model:
        return read_gguf(self.path)

    def why_not_timed(self) -> str | None:
        return why_llama_cpp_is_missing()

    @contextmanager
    def writing(self, prompt: list[int], beside: torch.device) -> Iterator[Stopwatch]:
        """With as many threads as torch has, and on a GPU if the dense model is on one and llama.cpp can use it."""
        arguments = [str(self.path), prompt, _NEW_TOKENS, torch.get_num_threads(), beside.type != "cpu"]
        program = [
            sys.executable,
            "-c",
            _START,
            str(Path(__file__).with_name("llama_process.py")),
            json.dumps(arguments),
        ]
        paths = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                program, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=os.environ | paths
            )
            requests, replies = process.stdin, process.stdout
            assert requests and replies  # noqa: PT018

            def reply() -> float:
                while line := replies.readline():
                    with suppress(ValueError):  # a library may print too
                        return float(json.loads(line))
                log.seek(0)
                lines = log.read().decode(errors="replace").strip().splitlines() or ["It ended without a word."]
                cause = next((line for line in lines if "error loading" in line), lines[-1])
                raise Error(f"llama.cpp cannot run {self.path.name}: {cause:.300}")

            def seconds() -> float:
                with suppress(OSError):  # if it has ended, the reply says why
                    requests.write(b"\n")
                return reply()

            with process:
                try:
                    yield Stopwatch(seconds, "the GPU" if reply() else "the CPU")
                finally:
                    process.kill()
