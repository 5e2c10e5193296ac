"""What a notebook shows of an error."""

import pytest
import torch

import sparsewidgets as sw


def test_a_notebook_shows_the_users_lines_and_the_cause_without_ours():
    with pytest.raises(sw.Error) as missing:
        sw.load("./missing.pt")
    shown = missing.value._render_traceback_()
    assert [line for line in shown if "File" in line] == [shown[1]]
    assert 'sw.load("./missing.pt")' in shown[2]
    assert shown[-1].endswith(str(missing.value))

    with pytest.raises(sw.Error) as failed:
        sw.plan(torch.nn.Linear(4, 4), sw.Recipe(0.5)).measure(lambda module: 1 / 0)
    assert any("in <lambda>" in line for line in failed.value._render_traceback_())
