"""An ONNX file, run by ONNX Runtime behind the interface of a module, so that it is measured as any other model is."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ... import progress
from ...errors import Error, listed
from ...running.runnable import ModelFile

NAME = "model.onnx"
DATA = "model.onnx_data"  # the weights, if they take over 2 GB. Optimum looks for this name
OUTPUT = "output"  # the name of an output that has none of its own. Several are numbered
#: What a tokenizer gives besides the tokens, with its value for one text that is not padded.
OPTIONAL_INPUTS = {"attention_mask": 1, "token_type_ids": 0}
_LIBRARIES = ("onnx", "onnxruntime", "onnxscript")


def why_onnx_is_missing() -> str | None:
    missing = [name for name in _LIBRARIES if find_spec(name) is None]
    return f"ONNX needs the onnx extra. Run: pip install {' '.join(missing)}" if missing else None


class OnnxFile(ModelFile):
    @property
    def files(self) -> list[Path]:
        """Weights past 2 GB lie in a file of their own, which other exporters name with a dot."""
        named = (self.path.with_name(self.path.name + ending) for ending in ("", ".data", "_data"))
        return [each for each in named if each.is_file()]

    def open(self) -> nn.Module:
        return OnnxModule(self)


class NamedOutputs(dict[str, torch.Tensor]):
    """Read by name, by attribute or by position, as the outputs of transformers are."""

    def __getattr__(self, name: str) -> torch.Tensor:
        if name not in self:
            raise AttributeError(f"The ONNX model has no output {name!r}. It has {listed(list(self))}.")
        return self[name]

    def __missing__(self, place: Any) -> torch.Tensor:
        if not isinstance(place, int):
            raise KeyError(place)
        return list(self.values())[place]


class OnnxModule(nn.Module):
    """It runs on the CPU, with as many threads as torch has."""

    def __init__(self, file: OnnxFile) -> None:
        super().__init__()
        if reason := why_onnx_is_missing():
            raise Error(reason)
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        # Threads that spin while they wait would slow the model that is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self.session = onnxruntime.InferenceSession(file.path, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # it has a class for each of its status codes
            raise Error(f"ONNX Runtime cannot open {file.path}: {error!s:.300}") from error
        self._types = {each.name: each.type for each in self.session.get_inputs()}
        self.input_names = list(self._types)
        self._outputs = [each.name for each in self.session.get_outputs()]
        self.eval()

    def forward(self, *positional: torch.Tensor, **named: Any) -> Any:
        progress.check()
        given = dict(zip(self._types, positional, strict=False)) | named
        first = next(iter(given.values()))
        given |= {name: torch.full_like(first, value) for name, value in OPTIONAL_INPUTS.items() if name not in given}
        if missing := [name for name in self._types if name not in given]:
            raise Error(f"The ONNX model needs the input {listed(missing)}.")
        tensors = {
            name: given[name].float() if kind == "tensor(float)" else given[name] for name, kind in self._types.items()
        }
        arrays = self.session.run(None, {name: each.detach().cpu().numpy() for name, each in tensors.items()})
        found = [torch.from_numpy(each).to(first.device) for each in arrays]
        if self._outputs == [OUTPUT]:
            return found[0]
        return (
            tuple(found) if self._outputs[0] == f"{OUTPUT}_0" else NamedOutputs(zip(self._outputs, found, strict=True))
        )
