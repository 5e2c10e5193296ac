import sys
import threading

import pytest

from sparsewidgets import progress
from sparsewidgets.widgets.common.lanes import Job, Lane


@pytest.fixture
def busy():
    """A lane whose job waits for `finish`, and the list of what has been done or rolled back."""
    started, release, done = threading.Event(), threading.Event(), []

    def slow():
        started.set()
        assert release.wait(30)
        progress.report("working")
        done.append("slow")

    def finish():
        release.set()
        lane.wait()
        return done

    def job(name):
        return Job(lambda: done.append(name), lambda: done.append(f"undo {name}"))

    lane = Lane(lambda: None, done.append)
    lane.submit(Job(slow, lambda: done.append("undo slow")))
    assert started.wait(30)
    return lane, job, finish


@pytest.mark.parametrize(
    ("when_busy", "done"),
    [("restart", ["newest"]), ("replace", ["slow", "newest"]), ("queue", ["slow", "older", "newest"])],
)
def test_what_a_new_job_does_to_those_before_it(busy, when_busy, done):
    lane, job, finish = busy
    lane.submit(job("older"))
    lane.submit(job("newest"), when_busy)
    assert finish() == done


@pytest.mark.parametrize(("waiting", "done"), [([], ["undo slow"]), (["next"], ["undo next"])])
def test_cancel_rolls_back_once_even_if_the_newest_job_has_not_begun(busy, waiting, done):
    lane, job, finish = busy
    for name in waiting:
        lane.submit(job(name))
    lane.cancel()
    assert finish() == done


def test_a_blocking_job_takes_over_and_raises(busy):
    lane, job, finish = busy
    with pytest.raises(ZeroDivisionError):
        lane.run_here(Job(lambda: 1 / 0, job("mine").roll_back), "restart")
    assert finish() == ["undo mine"]


def test_a_lane_outlives_a_job_and_a_report_that_both_fail():
    done = []
    lane = Lane(lambda: None, lambda error: done.append(str(error)) or 1 / 0)
    lane.submit(Job(lambda: sys.exit(3)))
    lane.wait()
    lane.submit(Job(lambda: done.append("next")))
    lane.wait()
    assert done == ["stopped by SystemExit(3)", "next"]
