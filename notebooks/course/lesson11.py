"""Checks for "Attention heads and distillation"."""

import torch

from .checking import call, compare, number


def exercise_1(answer):
    """A head has rows in three layers, and columns in a fourth."""
    matrix = 8 * 32
    mistakes = {
        "Add the biases of query, key and value.": 4 * matrix,
        "The columns of output that read the head go too.": 3 * (matrix + 8),
        "The bias of output stays, since that layer loses no row.": 4 * (matrix + 8),
    }
    compare(number(answer), 4 * matrix + 24, mistakes, "Each of its 8 rows has 32 weights, and so has each column.")


def exercise_2(divergence):
    """Divide both models' scores by the temperature, and take the softmax of each row."""
    teacher, student = 3 * torch.randn(2, 4, 5, generator=torch.Generator().manual_seed(0))

    def rows(first, second, temperature=2):
        p, q = (first / temperature).softmax(1), (second / temperature).softmax(1)
        return (p * (p / q).log()).sum(1)

    right = float(rows(teacher, student).mean())
    mistakes = {
        "The two are swapped. The teacher's probabilities weigh the terms.": float(rows(student, teacher).mean()),
        "Divide the scores by the temperature first.": float(rows(teacher, student, 1).mean()),
        "Take the mean over the rows, not the sum.": 4 * right,
        "Sum over the classes, and take the mean only over the rows.": right / 5,
    }
    answer = number(call(divergence, teacher.clone(), student.clone(), 2))
    compare(answer, right, mistakes, "Sum p · log(p / q) over each row, and take the mean of those sums.")
