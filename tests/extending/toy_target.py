"""A target in one file: numpy runs a stack of linear layers and ReLUs from an .npz file, in float32 or fp16."""

import numpy as np
import torch
from torch import nn

from sparsewidgets.paths.scratch import Scratch
from sparsewidgets.running.runnable import ModelFile
from sparsewidgets.targets.target import FileTarget

NAME = "model.npz"


def run(arrays, values):
    matrices = [name for name in arrays if name.endswith("weight")]
    for name in matrices:
        values = values @ arrays[name].T.astype(np.float32) + arrays[name.replace("weight", "bias")]
        values = values if name == matrices[-1] else values.clip(min=0)
    return values


class InNumpy(nn.Module):
    def __init__(self, path):
        super().__init__()
        self.arrays = dict(np.load(path))

    def forward(self, inputs):
        return torch.from_numpy(run(self.arrays, inputs.numpy()))


class NpzFile(ModelFile):
    def open(self):
        return InNumpy(self.path)


def written(arrays):
    scratch = Scratch()
    np.savez(scratch.folder / NAME, **arrays)
    return NpzFile(scratch.folder / NAME, scratch=scratch)


class Npz(FileTarget):
    name, label, runtime, weights = "npz", "NPZ", "numpy", NAME
    about = "NPZ is for numpy."

    def precisions(self, model, goal):
        return ["fp16"]

    def why_unfit(self, model, task, precision):
        return None if precision in (None, "fp16") else f"numpy has no {precision}."

    def file(self, path):
        return NpzFile(path)

    def convert(self, model, cut):
        return written({name: value.numpy() for name, value in model.state_dict().items()})

    def round(self, floats, cut):
        return written({name: value.astype(np.float16) for name, value in np.load(floats.path).items()})

    def check(self, draft, model, data):
        return ["import numpy", f'model = dict(numpy.load(f"{{folder}}/{NAME}"))']
