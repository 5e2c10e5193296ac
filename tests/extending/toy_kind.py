"""A kind of task in one file: a model that rates each text with one number, judged by its mean absolute error."""

from typing import ClassVar

import torch

from sparsewidgets.tasks.kinds.base import Case, Changes, TaskKind
from sparsewidgets.tasks.metrics import Metric, Objective
from sparsewidgets.tasks.reading import Layout


class Rating(TaskKind):
    name = "rating"
    layout = Layout(labels=lambda cells: all(str(cell).replace(".", "").strip("-").isdigit() for cell in cells))
    method: ClassVar = {"score": "wanda", "allocation": "global"}
    advice, sample_path = "A table of texts and their stars.", "stars.csv"

    def recognises(self, purpose):
        return purpose.class_name.endswith("ForSequenceClassification") and len(purpose.label_names) == 1

    def target(self, encoder, row):
        return torch.tensor(float(row.label))

    def observe(self, module, batch):
        return torch.stack([self.output(module, batch)[:, 0], batch[1]], 1)

    def objective(self, *, labelled):
        return Objective(Metric("Stars off", False), lambda rows, dense: (rows[:, 0] - rows[:, 1]).abs())

    def loss(self, module, batch):
        return torch.nn.functional.l1_loss(*self.observe(module, batch).unbind(1))

    def changes(self, encoder, examples, batches, answers, limit):
        cases = [
            Case(example, [f"{rows[at, 0]:.4f}" for rows in answers], [True] * len(answers), example.label)
            for at, example in enumerate(examples[:limit])
        ]
        return Changes(cases, f"{len(cases)} ratings.")
