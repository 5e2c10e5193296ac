"""DataLoaders and labelled batches as examples: the split, the metric, and batches with several inputs."""

import itertools
import re

import pytest
import torch
from sklearn.metrics import accuracy_score, f1_score, root_mean_squared_error
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

import sparsewidgets as sw
from sparsewidgets.search import curve
from sparsewidgets.tasks import labelled_batches
from sparsewidgets.tasks.task import Task
from tests.tasks import tiny
from tests.widgets.saved_page import SavedPage

COUNT = 240


class Two(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.head = nn.Linear(8, 16), nn.Linear(4, 16), nn.Linear(32, 3)

    def forward(self, a, b):
        return self.head(torch.cat([self.left(a), self.right(b)], 1).relu())


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def network(outputs=3, *last):
    return nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, outputs), *last).eval()


def sorted_rows():
    """The first value of each row is its number."""
    x = torch.randn(COUNT, 8, generator=torch.Generator().manual_seed(0))
    x[:, 0] = torch.arange(COUNT)
    return TensorDataset(x, torch.arange(COUNT) * 3 // COUNT)


def split(data, **options):
    model = sw.load(network())
    task = Task(sw.Examples(data, **options)).for_model(model)
    parts = task.examples.held_out, task.more_data(model)
    return [[int(row[0]) for x, _ in part for row in x] for part in parts]


def held_out(plan):
    batches = plan.ranking.calibration.task.examples.held_out
    return [batch[0] for batch in batches], torch.cat([batch[1] for batch in batches])


SOURCES = {
    "sorted": lambda rows: DataLoader(rows, 32),
    "shuffling": lambda rows: DataLoader(rows, 32, shuffle=True, drop_last=True),
    "dataset": lambda rows: rows,
    "stream": lambda rows: DataLoader(Stream(list(rows)), 32),
    "list": lambda rows: list(DataLoader(rows, 32, shuffle=True)),
    "one batch": lambda rows: rows.tensors,
    "generator": lambda rows: (batch for batch in DataLoader(rows, 50)),
    "endless": lambda rows: itertools.cycle(DataLoader(rows, 32, shuffle=True)),
    "endless sampler": lambda rows: DataLoader(rows, 32, sampler=itertools.cycle(range(COUNT))),
}


@pytest.mark.parametrize("source", SOURCES)
def test_the_split_is_fair_seeded_and_repeatable(source, monkeypatch):
    monkeypatch.setattr(labelled_batches, "READ_ROWS", 3 * COUNT)
    held, calibrated = split(SOURCES[source](sorted_rows()))
    assert len(held) == COUNT // 5
    assert sorted(held + calibrated) == list(range(COUNT))
    assert all(8 <= sum(row * 3 // COUNT == label for row in held) <= 24 for label in range(3))
    assert split(SOURCES[source](sorted_rows())) == [held, calibrated]
    assert split(SOURCES[source](sorted_rows()), seed=1)[0] != held


def test_only_the_rows_that_are_needed_and_that_the_sampler_gives_are_read():
    rows, read = sorted_rows(), []

    class Augmented(TensorDataset):
        def __getitem__(self, index):
            read.append(index)
            return rows[index][0] + 0.5 * torch.rand(8), rows[index][1]

    loader = DataLoader(Augmented(*rows.tensors), 16, sampler=SubsetRandomSampler(range(0, COUNT, 2)))
    held, calibrated = split(loader, limit=20)
    assert not set(held) & set(calibrated)
    assert all(index % 2 == 0 for index in read)
    assert len(set(read)) == len(read) == 64  # which tell the kind, and include the 24 held out and the 20


def test_a_long_stream_is_sampled_from_end_to_end_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(labelled_batches, "KEPT_ROWS", 100)
    held, calibrated = split(list(DataLoader(sorted_rows(), 32)))
    assert (len(held), len(calibrated)) == (20, 80)
    assert {row * 3 // COUNT for row in held} == {0, 1, 2}
    monkeypatch.setattr(labelled_batches, "READ_ROWS", 50)
    with pytest.raises(sw.Error, match=r"first 64 rows.*seem to be sorted"):
        split(batch for batch in DataLoader(sorted_rows(), 32))


@pytest.mark.parametrize("form", ["classes", "column", "one-hot", "logit", "probability", "numbers", "labels"])
@torch.no_grad()
def test_the_metric_suits_the_labels_and_agrees_with_scikit_learn(form):
    x, classes = torch.randn(200, 8), torch.randint(3, (200,))
    outputs = 1 if form in ("logit", "probability") else 3
    module = network(outputs, *([nn.Sigmoid()] if form == "probability" else []))
    y = {
        "classes": classes,
        "column": classes[:, None].float(),
        "one-hot": nn.functional.one_hot(classes),
        "numbers": torch.randn(200, 3),
        "labels": torch.rand(200, 3) < 0.4,
    }.get(form, (classes > 0).float())
    plan = sw.plan(module, sw.Recipe(0.5, score="gradient"), data=sw.Examples(DataLoader(TensorDataset(x, y), 16)))
    inputs, labels = held_out(plan)
    given = (classes if form == "one-hot" else y)[torch.cdist(torch.cat(inputs), x).argmin(1)]
    assert torch.equal(labels.flatten().float(), given.flatten().float())

    def expected(model):
        output = model(torch.cat(inputs))
        if form == "numbers":
            return root_mean_squared_error(labels.flatten(), output.flatten())
        if form == "labels":
            return f1_score(labels, output > 0, average="micro")
        return accuracy_score(labels, output.argmax(1) if outputs > 1 else output[:, 0] > (form == "probability") / 2)

    found = plan.measure()
    assert (found, found.dense) == pytest.approx((expected(plan.to_module()), expected(module)), rel=1e-5)
    assert (found.examples, found.calibrated, found.rows) == (40, 160, 200)


FORMS = {
    "flat": lambda a, b, y: (a, b, y),
    "nested": lambda a, b, y: ((a, b), y),
    "dict": lambda a, b, y: {"b": b, "id": y, "a": a, "name": ["x"] * len(y), "label": y},
    "dict and labels": lambda a, b, y: ({"b": b, "a": a}, y),
}


@pytest.mark.parametrize("form", FORMS)
def test_batches_may_have_several_inputs(form):
    module, a, b = Two(), torch.randn(100, 8), torch.randn(100, 4)
    batches = [FORMS[form](*each) for each in DataLoader(TensorDataset(a, b, module(a, b).argmax(1)), 25)]
    found = sw.plan(module, sw.Recipe(0.9, score="wanda"), data=sw.Examples(batches, test=batches[:2])).measure()
    assert (found.name, found.dense, found.examples, found.calibrated) == ("Accuracy", 1, 50, 50)
    assert found < 1


def test_plain_batches_with_several_inputs_run_and_a_loss_gets_them_as_they_were():
    module, batch = Two(), (torch.randn(40, 8), torch.randn(40, 4), torch.randint(3, (40,)))

    def loss(module, batch):
        a, b, y = batch
        return nn.functional.cross_entropy(module(a, b), y)

    plans = [sw.plan(module, sw.Recipe(0.5, score="gradient"), data=[batch], loss=each) for each in (None, loss)]
    assert torch.equal(*(plan.to_module().left.weight for plan in plans))
    assert 0 < plans[0].measure() == sw.plan(module, plans[0].recipe, data=[batch], loss=loss).measure() < 1
    assert sw.summary(module, data=batch).macs == 40 * (8 * 16 + 4 * 16 + 32 * 3)


@torch.no_grad()
def test_a_model_of_transformers_gets_its_padding_mask_and_names_its_classes():
    module, tokenizer = tiny.make("classifier")
    given = tokenizer(tiny.sentences(100), padding=True, return_tensors="pt")
    module.classifier.bias -= module.eval()(**given).logits.median(0).values
    labels = module(**given).logits.argmax(1)
    for data in (TensorDataset(given.input_ids, given.attention_mask, labels), [{**given, "labels": labels}]):
        found = sw.plan(module, sw.Recipe(0.9), data=sw.Examples(data)).measure()
        assert found.dense == 1
        assert found.lost_most.name in ("NEGATIVE", "POSITIVE")


def test_a_search_holds_out_labelled_rows_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(curve, "_MAX_POINTS", 1)
    module, a, b = Two(), torch.randn(1000, 8), torch.randn(1000, 4)
    loader = DataLoader(TensorDataset(a, b, module(a, b).argmax(1)), 64, shuffle=True)
    best = sw.compress(module, data=iter(loader), bound=0.8, formats="compact", quiet=True)
    assert (best.metric.name, best.metric.examples, best.confirmed.examples) == ("Accuracy", 100, 100)
    assert best.confirmed.calibrated == best.metric.calibrated == (800 if best.plan.recipe.repair else 512)
    assert re.search(r"the class “\d” lost most.*from 1,000 rows", repr(best), re.S)
    page = SavedPage(best.report(tmp_path / "report.html", quote_examples=True))
    assert "row " in page.traits["_predictions"]["comparison"]["cases"][0]["text"]


def test_a_search_says_when_it_cannot_use_the_labels():
    batches = ((torch.randn(20, 5, 8), torch.randint(3, (20, 5))) for _ in range(3))
    best = sw.compress(network(), data=batches, bound=0.9, formats="safetensors", quiet=True)
    assert best.table.attrs["metric"] == "Output similarity"
    assert re.search(r"labels of the batches were not used.*shape \(5, 3\)", best.notes[0])


X, Y = torch.arange(400.0).view(50, 8), torch.arange(50) % 3


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (DataLoader(X, 8), {}, "then one of labels"),
        ([{"x": X, "gold": Y}], {}, "keys 'x', 'gold'.*labels="),
        ([{"x": X, "z": X, "y": Y}], {}, "module takes 'input'"),
        ([(X, Y + 1)], {}, "classes 0 to 2, and the label of row .* is 3"),
        ([(X, Y[:7])], {}, r"\(50, 8\), \(7,\)"),
        (list(zip(X, Y, strict=True)), {}, "Put single examples in a DataLoader"),
        ([(X, torch.full((50, 3), torch.nan))], {}, "not finite"),
        ([(X[:1], Y[:1])], {}, "too few"),
        (DataLoader([], 8), {}, "no examples in the DataLoader"),
        (DataLoader(TensorDataset(X, Y)), {"length": 8}, "Leave out length="),
        ([(X, Y)], {"test": ["a text"]}, "both must be"),
        ([(X, Y)], {"kind": "causal-lm"}, "kind is one of"),
    ],
)
def test_bad_batches_are_refused_with_their_cause(data, options, cause):
    with pytest.raises(sw.Error, match=cause):
        sw.plan(network(), sw.Recipe(0.5), data=sw.Examples(data, **options))


def test_a_module_may_squeeze_its_output_even_in_a_batch_of_one():
    module = network(1)
    module.register_forward_hook(lambda module, inputs, output: output.squeeze())
    examples = sw.Examples(DataLoader(TensorDataset(X, module(X).detach()), 9))
    assert sw.plan(module, sw.Recipe(0.5), data=examples).measure().dense == pytest.approx(0, abs=1e-6)
