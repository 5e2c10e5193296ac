"""Wrong answers get the hint that fits them. The right ones are the lessons' solutions, which nbval runs."""

import pytest
import torch
from course import about, check, claim

import sparsewidgets as sw


def relu3_dead(count):
    return len(sw.activations(sw.demo.model(), sw.demo.data("test")[0][:count], ["relu3"])["relu3"].dead_units)


def top(scores, count):
    return scores >= scores.flatten().sort(descending=True).values[count - 1]


def upper_half(scores, group):
    return (scores.reshape(-1, group).argsort(1).argsort(1) >= group // 2).reshape(scores.shape)


def rigl(weights, gradients, mask, count, *, grow_anywhere=False):
    new = mask & top(weights.abs(), int(mask.sum()) - count)
    return new | top(gradients if grow_anywhere else gradients.masked_fill(mask, -torch.inf), count)


def scaler(overflows, scale, interval, *, restart_on_overflow=True, restart_on_growth=True):
    clean = 0
    for overflow in overflows:
        clean += not overflow
        if overflow:
            scale, clean = scale / 2, 0 if restart_on_overflow else clean
        elif clean == interval:
            scale, clean = scale * 2, 0 if restart_on_growth else clean
    return scale


def untrained(recipe):
    model = sw.demo.model(trained=False)
    return sw.plan(model, recipe).apply(model)


def mlp(recipe):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))
    return sw.plan(model, recipe).apply(model)


WRONG_VALUES = [
    ("1.1", lambda: 64 * 32 * 9, "Add the biases"),
    ("1.1", lambda: 64 * 32 * 9 + 32, "each output channel"),
    ("1.1", lambda: 64 * 32 * 3 + 64, "9 weights"),
    ("1.1", lambda: "18496", "Expected one number"),
    ("1.3", lambda: relu3_dead(1), "never fire at all"),
    ("1.3", lambda: relu3_dead(None), "How many more"),
    ("11.1", lambda: 4 * 8 * 32, "Add the biases"),
    ("11.1", lambda: 3 * 8 * 33, "columns of output"),
    ("11.2", lambda: lambda t, s, _: (t.softmax(1) * (t.log_softmax(1) - s.log_softmax(1))).sum(1).mean(), "Divide"),
    ("2.2", lambda: 28_620, "are pruned"),
    ("2.2", lambda: 9540, "biases are parameters too"),
    ("2.2", lambda: 0.25 * 38_282, "biases are not pruned"),
    ("2.2", lambda: 9662.9, "every bias stays"),
    ("2.3", lambda: sw.Recipe(0.5), "prunes 50.0%"),
    ("2.3", lambda: sw.Recipe(0.75), "spares the small layers"),
    ("2.3", lambda: 0.75, "Expected a recipe"),
    ("2.3", lambda: sw.Recipe(0.75, exclude="fc9.weight"), "fc9.weight"),
    ("3.1", lambda: 400_000, "Add the mask"),
    ("3.1", lambda: 1_400_000, "not a byte"),
    ("3.1", lambda: 3_725_000, "10% are stored"),
    ("3.3", lambda: 1 / 32, "share kept"),
    ("3.3", lambda: 0.5, "equals dense"),
    ("3.3", lambda: 96.875, "from 0 to 1"),
    ("4.1", lambda: 0.8, "make up for"),
    ("4.1", lambda: 0.8 * 32_768 / 38_160, "upside down"),
    ("4.3", lambda: sw.Recipe(0.5, allocation="lamp"), "Prune more"),
    ("4.3", lambda: sw.Recipe(0.85), "change the allocation"),
    ("5.3", lambda: sw.demo.model(), "0.0% sparse"),
    ("5.3", lambda: untrained(sw.Recipe(0.97)), "Train for longer"),
    ("6.1", lambda: 14, "exponent"),
    ("6.1", lambda: 2**15, "overflows"),
    ("6.1", lambda: 65_504 / 3, "no power of two"),
    ("6.3", lambda: sw.LossScaler(growth_interval=6), "Thrashing"),
    ("7.3", lambda: mlp(sw.Recipe(0.5)), "not 2:4"),
    ("7.3", lambda: mlp(sw.Recipe(pattern="2:4")), "The accuracy is"),
    ("7.3", lambda: (mlp(sw.Recipe(0)), None, None), "first of the three"),
    ("8.2", lambda: sw.Recipe(score="wanda", pattern="2:4"), "what sw.plan"),
    ("8.2", lambda: sw.plan(sw.demo.model(), sw.Recipe(pattern="2:4")), "ranks by magnitude"),
    ("8.2", lambda: sw.plan(sw.demo.model(), sw.Recipe(score="wanda"), data=sw.demo.data()), "is unstructured"),
    ("9.1", lambda: 3, "as it was"),
    ("9.1", lambda: 3.5, "Mind the sign"),
    ("9.1", lambda: -0.5, "That is the change"),
    ("9.3", lambda: sw.Recipe(0.9, allocation="lamp", repair=True), "prunes 90.0%"),
    ("9.3", lambda: sw.Recipe(0.95, exclude="fc1.weight"), "Prune more"),
    ("9.3", lambda: sw.Recipe(0.95, pattern="width", repair=True), "does not count weights"),
    ("9.3", lambda: sw.Recipe(0.95, allocation="lamp"), "Add repair=True"),
    ("9.3", lambda: sw.Recipe(0.95, repair=True), "spares the small layers"),
    ("9.3", lambda: sw.Recipe(0.99, allocation="lamp", repair=True), "99.0% of the weights, and 95% is enough"),
    ("9.3", lambda: sw.Recipe(0.95, allocation="lamp", score="random", repair=True), "other options"),
    ("10.1", lambda: 21_000, "Add the biases"),
    ("10.1", lambda: 31_205, "both rows and columns"),
    ("10.1", lambda: 32_210, "loses its column too"),
]

WRONG_FUNCTIONS = [
    ("1.2", lambda w, t: (w < t).float().mean(), "magnitudes"),
    ("1.2", lambda w, t: (w.abs() < t).sum(), "a count"),
    ("1.2", lambda w, t: (w.abs() < t).sum() / len(w), "numel"),
    ("1.2", lambda w, t: (w.abs() < t).mean(), "raised RuntimeError"),
    ("1.2", lambda w, t: None, "`return` missing"),
    ("1.2", 0.375, "function itself"),
    ("2.1", lambda w, s: ~top(w.abs(), 7), "wrong way round"),
    ("2.1", lambda w, s: top(w, 7), "Rank by magnitude"),
    ("2.1", lambda w, s: top(w.abs(), 10 - int(s * 10)), "= 7, and lost 6"),
    ("2.1", lambda w, s: top(w.abs(), 7).flatten(), "weights' shape"),
    ("2.1", lambda w, s: top(w.abs(), 7) * w, "True and False"),
    ("2.1", lambda w, s: w.abs() > w.abs().flatten().sort().values[round(s * 10) - 1], "At sparsity 0 nothing"),
    ("3.2", lambda w: upper_half(w, 4), "signed value"),
    ("3.2", lambda w: upper_half(w.abs().T, 4).T, "down the columns"),
    ("3.2", lambda w: upper_half(w.abs(), w.shape[1]), "half of each row"),
    ("4.2", lambda w: w**2 / (w**2).sum(), "whole sum"),
    ("4.2", lambda w: w**2 / (w**2).cumsum(0), "smaller weights"),
    ("5.1", lambda t, a, b, s: s * (t - a) / (b - a), "linear"),
    ("5.1", lambda t, a, b, s: s * ((t - a) / (b - a)) ** 3, "starts slowly"),
    ("5.1", lambda t, a, b, s: s * (1 - (1 - (t - a) / (b - a)) ** 3), "Before start"),
    ("5.1", lambda t, a, b, s: s * (1 - (1 - max(t - a, 0) / (b - a)) ** 3), "After end"),
    ("5.2", lambda w, g, m, n: m, "Drop the active"),
    ("5.2", lambda w, g, m, n: rigl(w, g.abs(), m, n, grow_anywhere=True), "old mask was False"),
    ("5.2", rigl, "whatever its sign"),
    ("6.2", lambda *given: scaler(*given, restart_on_overflow=False), "overflow restarts"),
    ("6.2", lambda *given: scaler(*given, restart_on_growth=False), "Start counting again"),
    ("6.2", lambda overflows, scale, interval: scaler(overflows, scale, 3), "interval that you are given"),
    ("6.2", lambda overflows, scale, interval: scaler(overflows, 64, interval), "given scale"),
    ("6.4", lambda t, s: s * 2 ** (t.bits.max() // 1), "fewest bits"),
    ("6.4", lambda t, s: 2 ** (t.bits.min() // 1), "given scale"),
    ("6.4", lambda t, s: s * 2 ** (t.bits.min() // 1), "forward pass"),
    ("6.4", lambda t, s: s * 2 ** t[t.direction == "backward"].bits.min(), "whole bits"),
    ("6.4", lambda t, s: s * 2 ** int(t[t.direction == "backward"].bits.min()), "not towards zero"),
    ("7.1", lambda w, g, m, s, r: w - r * g.float() / s, "came back"),
    ("7.1", lambda w, g, m, s, r: (w - r * g.float()) * m, "still scaled"),
    ("7.1", lambda w, g, m, s, r: (w - r * g / s) * m, "before you divide"),
    ("7.1", lambda w, g, m, s, r: (w - r * g.float() / s) * m, "was inf"),
    ("7.1", lambda w, g, m, s, r: w if g.isinf().any() else (w - r * g.float() / s) * m, "was nan"),
    ("7.2", lambda t, run, goal: t[(t.run == run) & (t.value >= goal)].step.min(), "Select the tag"),
    ("7.2", lambda t, run, goal: t[(t.tag == "test/accuracy") & (t.value >= goal)].step.min(), "Select the run"),
    ("8.1", lambda w, x: w * x.norm(dim=0), "magnitudes"),
    ("8.1", lambda w, x: w.abs() * x.norm(dim=1), "for each token"),
    ("9.2", lambda w, b, m, x: (w * ~m) @ x.mean(0), "old bias"),
    ("9.2", lambda w, b, m, x: b + (w * m) @ x.mean(0), "kept weights"),
    ("9.2", lambda w, b, m, x: b + (w * ~m) @ x.sum(0), "not their sum"),
    ("9.2", lambda w, b, m, x: b + x @ (w * ~m).T, "each of the 3 outputs"),
    ("10.2", lambda w: (7 * w / w.abs().max()).round(), "one scale for all rows"),
    ("10.2", lambda w: (7 * w / w.abs().amax(0)).round(), "each column"),
    ("10.2", lambda w: (7 * w / w.amax(1, keepdim=True)).round(), "whatever its sign"),
    ("10.2", lambda w: 7 * w / w.abs().amax(1, keepdim=True), "nearest whole number"),
    ("10.3", list, "larger and less accurate"),
    ("10.3", lambda r: [min(r, key=r.get)], "beats it on both"),
    ("10.3", lambda r: [n for n in r if not any(s < r[n][0] and a > r[n][1] for s, a in r.values())], "equally acc"),
]
EXERCISES = sorted({exercise for exercise, _, _ in WRONG_VALUES + WRONG_FUNCTIONS})


@pytest.fixture
def printed(capsys):
    def run(function, *arguments):
        function(*arguments)
        return " ".join(capsys.readouterr().out.split())

    return run


@pytest.mark.parametrize(("exercise", "make", "hint"), WRONG_VALUES)
def test_a_wrong_value_gets_its_hint(printed, exercise, make, hint):
    text = printed(check, exercise, make())
    assert text.startswith("✗")
    assert hint in text


@pytest.mark.parametrize(("exercise", "function", "hint"), WRONG_FUNCTIONS)
def test_a_wrong_function_gets_its_hint(printed, exercise, function, hint):
    text = printed(check, exercise, function)
    assert text.startswith("✗")
    assert hint in text


@pytest.mark.parametrize("exercise", EXERCISES)
def test_no_answer_gets_a_place_to_start_and_nonsense_raises_nothing(printed, exercise):
    assert len(printed(check, exercise, ...).removeprefix("Not answered yet. ").split()) >= 4
    for nonsense in ("text", [1, 2], -1, float("nan"), torch.ones(3), object(), lambda *given: "text"):
        assert printed(check, exercise, nonsense).startswith("✗")


@pytest.mark.parametrize("exercise", ["99.1", "1.9", "one", None])
def test_an_unknown_exercise_is_an_error(exercise):
    with pytest.raises(sw.Error, match="no exercise"):
        check(exercise, 1)


def test_a_claim_that_fails_says_so(printed):
    assert printed(claim, "It holds.", True) == "✓ It holds."
    assert printed(claim, "It holds.", False).startswith("✗")
    assert about(0.98765) == "≈ 98.8%"
