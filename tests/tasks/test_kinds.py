"""Rerankers, taggers, question answering, regression and several labels, against independent answers."""

import json
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from scipy.stats import spearmanr
from sklearn.metrics import f1_score, ndcg_score, r2_score, root_mean_squared_error

import sparsewidgets as sw
from sparsewidgets.tasks import kinds
from sparsewidgets.tasks.prepared import prepare
from tests.tasks import tiny

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TOPICS = ["sport", "money", "art"]
HEADS = {
    "reranker": ("SequenceClassification", {"num_labels": 1}),
    "tagger": ("TokenClassification", {"id2label": dict(enumerate(TAGS))}),
    "answerer": ("QuestionAnswering", {}),
    "regression": ("SequenceClassification", {"num_labels": 3, "problem_type": "regression"}),
    "several": (
        "SequenceClassification",
        {"id2label": dict(enumerate(TOPICS)), "problem_type": "multi_label_classification"},
    ),
}
TEXTS, OTHERS, PASSAGES = tiny.sentences(40, 1), tiny.sentences(20, 2), tiny.sentences(60, 3, (10, 14))
PAIRS = [(" ".join(passage.split()[:4]), passage) for passage in PASSAGES]
QUESTIONS = list(zip(TEXTS, PASSAGES, strict=False))
# The tokenizer cuts some of these words in three.
WORDS = [[word.replace("w1", "w2,w") for word in text.split()] for text in PASSAGES]
TOKENIZER = tiny.tokenizer(wrapped=True)
PRUNED = sw.Recipe(0.3)


def saved(name, folder, **changes):
    torch.manual_seed(0)
    head, settings = HEADS[name]
    config = transformers.BertConfig(**tiny.TEXT_SIZES, **settings | changes)
    getattr(transformers, f"BertFor{head}")(config).save_pretrained(folder)
    TOKENIZER.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: saved(name, tmp_path_factory.mktemp(name)) for name in HEADS}


def measured(folder, test, calibration=OTHERS, **options):
    """The measurement, the dense module and the pruned one."""
    plan = sw.plan(folder, PRUNED, data=sw.Examples(calibration, test=test, **options))
    return plan.measure(), sw.load(folder).to_module(), plan.to_module()


@torch.no_grad()
def logits(module, inputs):
    return module(**TOKENIZER(list(inputs), padding=True, return_tensors="pt")).logits.numpy()


def shown(folder, examples):
    prepared = prepare(examples, sw.load(folder))
    modules = [sw.plan(folder, sw.Recipe(sparsity)).to_module() for sparsity in (0, 0.5)]
    return prepared.changes([prepared.answers(each) for each in modules], 100), prepared


def test_a_reranker_gets_the_ndcg_of_its_graded_lists(models):
    grades = np.random.default_rng(0).integers(0, 3, (10, 14))
    pairs = [(query, passage) for query in TEXTS[:10] for passage in PASSAGES[:14]]
    found, *modules = measured(models["reranker"], sw.Examples(pairs, labels=grades.flatten()), PAIRS[20:])
    expected = [ndcg_score(grades, logits(each, pairs).reshape(10, 14), k=10) for each in modules]
    assert (found.name, found.examples, [found.dense, found]) == ("nDCG@10", 10, pytest.approx(expected))


def test_lists_without_answers_get_the_rank_correlation_and_the_same_top_hit(models):
    pairs = [(query, passage) for query in TEXTS[:12] for passage in PASSAGES[:6]]
    found, *modules = measured(models["reranker"], pairs)
    dense, pruned = (logits(each, pairs).reshape(12, 6) for each in modules)
    expected = np.mean([spearmanr(ours, theirs).statistic for ours, theirs in zip(dense, pruned, strict=True)])
    assert (found.name, found.dense, found) == ("Rank correlation", pytest.approx(1), pytest.approx(expected))
    assert found.same == pytest.approx(np.mean(dense.argmax(1) == pruned.argmax(1)))


def test_a_query_with_only_its_passage_ranks_it_among_held_out_ones(models):
    changes, prepared = shown(models["reranker"], sw.Examples(PAIRS))
    lists = [[part.example.input for part in query.parts] for query in prepared.held_out_examples]
    assert [len(own) for own in lists] == [10] * 12
    calibrated = " | ".join(TOKENIZER.decode(row) for batch in prepared.calibration for row in batch[0]["input_ids"])
    assert not any(passage in calibrated for own in lists for _, passage in own)
    relevant = [[pair in PAIRS for pair in own] for own in lists]
    assert len({own.index(True) for own in relevant}) > 3  # or equal scores would rank it first

    module = sw.load(models["reranker"]).to_module()
    expected = ndcg_score(relevant, [logits(module, own)[:, 0] for own in lists], k=10)
    assert sw.plan(models["reranker"], PRUNED, data=PAIRS).measure().dense == pytest.approx(expected)
    case = changes.cases[0]
    assert all(hit.right == ((case.example.input, hit.text) in PAIRS) for hits in case.hits for hit in hits)


@pytest.mark.parametrize(
    ("folder", "inputs", "labels", "metric"),
    [
        ("scorer", TEXTS, None, "Relative squared error"),
        ("scorer", TEXTS, range(40), "Root mean squared error"),
        ("scorer", PAIRS, range(60), "Root mean squared error"),
        ("my-reranker", PAIRS, range(60), "Spearman correlation"),
        ("my-reranker", TEXTS, None, "Rank correlation"),
    ],
)
def test_the_examples_and_the_name_say_what_one_output_is(tmp_path, folder, inputs, labels, metric):
    examples = sw.Examples(inputs, labels=labels and [each / 7 for each in labels])
    assert sw.plan(saved("reranker", tmp_path / folder), PRUNED, data=examples).measure().name == metric


def conll(path, tags):
    lines = ["".join(f"{w} {t}\n" for w, t in zip(*each, strict=True)) for each in zip(WORDS, tags, strict=True)]
    path.write_text("\n".join(lines), "utf-8")
    return path


@torch.no_grad()
def tags_of(module, words):
    made = TOKENIZER(words, is_split_into_words=True, return_tensors="pt")
    best = module(**made).logits[0].argmax(1)
    return [module.config.id2label[int(best[made.word_to_tokens(at).start])] for at in range(len(words))]


@pytest.mark.parametrize(
    ("own", "given"),
    [
        (TAGS, TAGS),
        (TAGS, ["O", "I-PER", "I-LOC"]),
        (TAGS, ["O", "B-PER", "E-PER", "S-LOC", "I-PER"]),
        (["O", "B-PER", "I-PER", "E-PER", "S-PER"], TAGS[:3]),
    ],
)
def test_a_tagger_gets_seqevals_f1_in_any_scheme(tmp_path, own, given):
    seqeval = pytest.importorskip("seqeval.metrics")
    folder, draw = saved("tagger", tmp_path / "model", id2label=dict(enumerate(own))), random.Random(0)
    tags = [draw.choices(given, k=len(words)) for words in WORDS]
    found, *modules = measured(folder, conll(tmp_path / "test.conll", tags))
    expected = [seqeval.f1_score(tags, [tags_of(each, words) for words in WORDS]) for each in modules]
    assert (found.name, [found.dense, found]) == ("Entity F1", pytest.approx(expected))
    assert found.dense > 0


def test_without_tags_it_is_compared_with_the_dense_entities_even_as_an_encoder(models):
    seqeval = pytest.importorskip("seqeval.metrics")
    found, *modules = measured(models["tagger"], PASSAGES, kind="encoder")
    dense, pruned = ([tags_of(each, text.split()) for text in PASSAGES] for each in modules)
    assert (found.name, found.dense) == ("Entity F1 against dense", 1)
    assert found == pytest.approx(seqeval.f1_score(dense, pruned))
    assert found.lost_most.name in ("PER", "LOC")


def test_entities_are_marked_in_their_text(models, tmp_path):
    tags = [["B-PER", "I-PER", "O", "I-LOC"] + ["O"] * (len(words) - 4) for words in WORDS]
    changes, _ = shown(models["tagger"], sw.Examples(conll(tmp_path / "all.conll", tags)))
    for case in changes.cases:
        text, words = case.marked.text, case.marked.text.split()
        marked = [(text[span.start : span.end], span.tag) for span in case.marked.label]
        assert marked == [(" ".join(words[:2]), "PER"), (words[3], "LOC")]
        assert all(span.right == (span._replace(right=True) in case.marked.label) for span in case.marked.spans[1])
    assert changes.cases


def test_a_tag_that_the_model_lacks_is_named_and_can_be_mapped(models, tmp_path):
    path = conll(tmp_path / "all.conll", [["B-PERSON"] + ["O"] * (len(words) - 1) for words in WORDS])
    with pytest.raises(sw.Error, match="does not know the tag 'B-PERSON'"):
        sw.plan(models["tagger"], PRUNED, data=path)
    mapped = sw.Examples(path, classes={"B-PERSON": "B-PER", "O": "O"})
    assert {span.tag for case in shown(models["tagger"], mapped)[0].cases for span in case.marked.label} == {"PER"}


def squad(path, answers):
    paragraphs = [
        {"context": context, "qas": [{"question": question, "id": question, "answers": [{"text": a} for a in own]}]}
        for (question, context), own in zip(QUESTIONS, answers, strict=True)
    ]
    path.write_text(json.dumps({"data": [{"title": "all", "paragraphs": paragraphs}]}))
    return path


@torch.no_grad()
def answer_of(module, question, context, *, may_decline=False, **windows):
    made = TOKENIZER(question, context, truncation="only_second", return_overflowing_tokens=True, **windows)
    chances, declines = Counter(), []
    for window in made.encodings:
        found = module(torch.tensor([window.ids]))
        inside = [at for at, part in enumerate(window.sequence_ids) if part == 1]
        starts, ends = (
            dict(zip([0, *inside], each[0, [0, *inside]].softmax(0).tolist(), strict=True)) for each in found.values()
        )
        declines.append(starts[0] * ends[0])
        spans = [(starts[a] * ends[b], a, b) for a in inside for b in inside if 0 <= b - a < 15]
        for chance, first, last in sorted(spans)[-12:]:
            chances[context[window.offsets[first][0] : window.offsets[last][1]]] += chance
    ((answer, chance),) = chances.most_common(1)
    return "" if may_decline and min(declines) > chance else answer


def squad_f1(found, wanted):
    squad = pytest.importorskip("torchmetrics.functional.text").squad
    predictions = [{"id": at, "prediction_text": text} for at, text in enumerate(found)]
    targets = [{"id": at, "answers": {"text": own or [""]}} for at, own in enumerate(wanted)]
    return float(squad(predictions, targets)["f1"]) / 100


@pytest.mark.parametrize("may_decline", [False, True])
def test_answers_get_squads_f1(models, tmp_path, may_decline):
    answers = [[" ".join(context.split()[at : at + 3]) for at in (1, 6)] for _, context in QUESTIONS]
    answers[::2] = [[]] * 20 if may_decline else answers[::2]
    found, *modules = measured(models["answerer"], squad(tmp_path / "test.json", answers), PAIRS)
    given = [[answer_of(each, *pair, may_decline=may_decline, max_length=64) for pair in QUESTIONS] for each in modules]
    assert (found.name, found.examples) == ("Answer F1", 40)
    assert [found.dense, found] == pytest.approx([squad_f1(each, answers) for each in given])
    assert ("" in given[0]) == may_decline


def test_a_long_context_is_read_in_windows_and_compared_with_the_dense_answer(models):
    pairs = list(zip(TEXTS, tiny.sentences(15, 4, (50, 70)), strict=False))
    found, *modules = measured(models["answerer"], pairs, PAIRS, length=30)
    dense, pruned = ([answer_of(each, *pair, max_length=30, stride=10) for pair in pairs] for each in modules)
    assert (found.name, found.dense) == ("Answer F1 against dense", 1)
    assert found == pytest.approx(squad_f1(pruned, [[each] for each in dense]))


def test_answers_are_marked_in_a_part_of_their_context(models):
    pairs = list(zip(tiny.sentences(40, 5, (40, 90)), tiny.sentences(40, 4, (150, 200)), strict=True))
    changes, _ = shown(models["answerer"], sw.Examples(pairs))
    for case in changes.cases:
        assert [case.marked.text[span.start : span.end] for (span,) in case.marked.spans] == case.answers
    assert any(" … " in case.marked.text for case in changes.cases)


def test_no_held_out_context_is_calibrated_on(models):
    pairs = [(question, context) for question in TEXTS[:3] for context in PASSAGES[:20]]
    prepared = prepare(sw.Examples(pairs), sw.load(models["answerer"]))
    calibrated = " | ".join(TOKENIZER.decode(row) for batch in prepared.calibration for row in batch[0]["input_ids"])
    assert (prepared.calibration_count, len(prepared.held_out_examples)) == (48, 12)
    assert not any(each.input[1] in calibrated for each in prepared.held_out_examples)


def test_a_regression_head_with_three_outputs_gets_its_error(models):
    labels = np.random.default_rng(0).normal(size=(40, 3))
    table = pd.DataFrame(labels, columns=["joy", "fear", "anger"]).assign(text=TEXTS)
    found, *modules = measured(models["regression"], table)
    dense, pruned = (logits(each, TEXTS) for each in modules)
    expected = [root_mean_squared_error(labels.flatten(), each.flatten()) for each in (dense, pruned)]
    assert (found.higher_is_better, [found.dense, found]) == (False, pytest.approx(expected, rel=1e-5))

    found, *_ = measured(models["regression"], TEXTS)
    explained = r2_score(dense, pruned, multioutput="variance_weighted")
    assert (found.dense, found) == (0, pytest.approx(1 - explained, rel=1e-4))
    with pytest.raises(sw.Error, match="The model has 3 outputs, and a label has 2 numbers"):
        sw.plan(models["regression"], PRUNED, data=sw.Examples(TEXTS, labels=labels[:, :2].tolist())).measure()


def test_several_labels_get_their_f1(models):
    labels = np.random.default_rng(0).random((40, 3)) < 0.4
    names = [[topic for topic, has in zip(TOPICS, own, strict=True) if has] for own in labels]
    found, *modules = measured(models["several"], sw.Examples(TEXTS, labels=names))
    dense, pruned = (logits(each, TEXTS) > 0 for each in modules)
    assert [found.dense, found] == pytest.approx([f1_score(labels, each, average="micro") for each in (dense, pruned)])
    assert found.same == pytest.approx((dense == pruned).all(1).mean())
    assert measured(models["several"], TEXTS)[0] == pytest.approx(f1_score(dense, pruned, average="micro"))


@pytest.mark.filterwarnings("ignore:The exported model is worse")
@pytest.mark.parametrize("name", HEADS)
def test_each_kind_ranks_by_gradients_without_labels_and_is_narrowed_repaired_and_shown(models, tmp_path, name):
    data = PAIRS if name in ("reranker", "answerer") else PASSAGES
    by_gradient, by_magnitude = (
        sw.plan(models[name], sw.Recipe(0.5, score=score), data=data).to_module().bert.encoder.layer[0].output.dense
        for score in ("gradient", "magnitude")
    )
    kept = (by_gradient.weight != 0).float()
    assert not torch.equal(by_gradient.weight, by_magnitude.weight)
    assert 0 < kept[:4].mean() < 1  # with no gradient, all scores would be equal

    plan = sw.plan(models[name], sw.Recipe(0.5, pattern="width", repair=True), data=data)
    exported = sw.compare({"dense": models[name], "export": plan.save(tmp_path / "out")}, data=data)
    assert exported.metric.iloc[-1] == pytest.approx(plan.measure(), rel=1e-4)
    changes, _ = shown(models[name], sw.Examples(data))
    assert any(case.answers[0] != case.answers[1] for case in changes.cases)


@pytest.mark.parametrize("name", HEADS)
def test_training_without_labels_aims_at_the_dense_answers(models, name):
    model, data = sw.load(models[name]), PAIRS if name in ("reranker", "answerer") else PASSAGES
    prepared, other = prepare(sw.Examples(data), model, for_training=True), model.to_module()
    head = other.qa_outputs if name == "answerer" else other.classifier
    head.weight.data.neg_()  # as sure of itself, and of the opposite
    dense, opposite = (prepared.kind.loss(each, prepared.calibration[0]) for each in (model.to_module(), other))
    assert opposite > 2 * dense


def test_a_timm_checkpoint_asks_for_the_module(tmp_path):
    torch.save(torch.nn.Linear(4, 2).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    with pytest.raises(sw.Error, match=r"Pass the module itself, from timm\.create_model"):
        sw.plan(tmp_path, PRUNED, data=TEXTS)


@pytest.mark.filterwarnings("ignore:.*only by luck")
@pytest.mark.parametrize(("name", "bound"), [("reranker", 0.3), ("tagger", 0.5)])
def test_a_search_chooses_on_half_of_the_examples_and_confirms_on_the_rest(models, monkeypatch, name, bound):
    for kind in kinds.KINDS:
        monkeypatch.setattr(type(kind), "min_to_halve", 8)
    data = PASSAGES if name == "tagger" else PAIRS
    best = sw.compress(models[name], data=data, bound=bound, formats="safetensors", quiet=True)
    assert (best.metric >= bound, best.metric.examples, best.confirmed.examples) == (True, 6, 6)
    assert best.bytes < best.table.bytes["dense"]
