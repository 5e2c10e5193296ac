"""Checks for "Number formats and loss scaling"."""

import sparsewidgets as sw

from .checking import Hint, call, compare, instance, number


def exercise_1(answer):
    """fp16's largest number is 65,504."""
    mistakes = {
        "That is the exponent. Give the scale itself.": 14,
        "3 × 32,768 is above 65,504, so it overflows.": 2**15,
        "That is safe, and so is twice as much.": 2**13,
        "That would fit, but it is no power of two.": 65_504 / 3,
    }
    compare(number(answer), 2**14, mistakes, "Find the largest power of two below 65,504 / 3.")


def exercise_2(final_scale):
    """Loop over the steps, and count the clean ones in a row."""
    cases = {
        "x": "An overflow halves the scale.",
        "..": "The scale should not change before `interval` clean steps are done.",
        "...": "The scale doubles at the clean step that completes the interval.",
        "......": "Start counting again after the scale has doubled.",
        "..x..": "An overflow restarts the count of clean steps.",
        "xx....x...": "Halve at each overflow, and double after each full interval.",
    }
    trials = [(steps, 64, 3, hint) for steps, hint in cases.items()]
    trials += [("....", 64, 2, "Use the interval that you are given."), ("x", 8, 3, "Start from the given scale.")]
    for steps, start, interval, hint in trials:
        overflows, scaler = [step == "x" for step in steps], sw.LossScaler(init_scale=start, growth_interval=interval)
        for overflow in overflows:
            scaler.update(overflow)
        example = f"final_scale({overflows}, {start}, {interval}) should be {scaler.scale:g}."
        compare(number(call(final_scale, list(overflows), start, interval)), scaler.scale, {}, f"{hint} {example}")


def exercise_3(scaler):
    """Look at init_scale and growth_interval."""
    instance(scaler, sw.LossScaler, "a scaler, as in sw.LossScaler(growth_interval=10)")
    verdict = sw.diagnose(sw.simulate(sw.Scenario("bursts"), scaler))
    if verdict.kind != "healthy":
        raise Hint(str(verdict))
