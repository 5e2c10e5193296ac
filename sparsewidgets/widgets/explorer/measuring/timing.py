"""A timing, as the browser takes it."""

from ....running.latency import Timing
from .. import protocol


def timing(timed: Timing) -> protocol.Timing:
    return {
        "speed": timed.speed,
        "spread": timed.spread,
        "seconds": timed.seconds,
        "writes": timed.unit == "token",
        "where": timed.where,
        "isOnCpu": timed.device == timed.dense_device == Timing.device,
    }
