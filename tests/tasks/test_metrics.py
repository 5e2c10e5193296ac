"""Each kind of model gets its metric, as plain transformers works it out."""

import math
import pickle

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch import nn

import sparsewidgets as sw
from tests.tasks import tiny

pytestmark = pytest.mark.filterwarnings("ignore:No weight is left")


def prepared(plan):
    return plan.ranking.calibration.task.examples


def texts_of(batches):
    return {tuple(row.tolist()) for batch in batches for row in batch[0]["input_ids"]}


@torch.no_grad()
def test_perplexity_of_a_text_file(tmp_path):
    module, tokenizer = tiny.saved("causal", tmp_path / "model")
    for name, seed, count in (("notes", 0, 12), ("test", 1, 32)):  # just the windows that are taken
        (tmp_path / f"{name}.txt").write_text("\n".join(tiny.sentences(count, seed, (8, 8))))
    examples = sw.Examples(tmp_path / "notes.txt", test=tmp_path / "test.txt", length=32, limit=3, test_limit=8)
    plan = sw.plan(tmp_path / "model", sw.Recipe(0.5, score="wanda"), data=examples)

    def windows(name, count):
        return torch.tensor(tokenizer((tmp_path / name).read_text()).input_ids[: count * 32]).view(count, 32)

    tokens, found = windows("test.txt", 8), plan.measure()
    losses = torch.stack([plan.to_module()(row[None], labels=row[None]).loss for row in tokens])
    assert (found.name, found.higher_is_better, found.examples) == ("Perplexity", False, 8)
    assert found == pytest.approx(float(losses.mean().exp()), rel=1e-5)
    assert found.error == pytest.approx(found * float(losses.std()) / math.sqrt(8), rel=0.02)
    assert (
        found.dense == plan.at(0).measure() == pytest.approx(float(module(tokens, labels=tokens).loss.exp()), rel=1e-5)
    )
    by_tensors = sw.plan(module, plan.recipe, data={"input_ids": windows("notes.txt", 3)})
    assert all(torch.equal(plan.mask(name), by_tensors.mask(name)) for name in plan.layers.index)
    assert repr(pickle.loads(pickle.dumps(found))).startswith(f"Perplexity {found:.4g} ± ")


@torch.no_grad()
def test_a_masked_model_gets_seeded_masks(tmp_path):
    module, tokenizer = tiny.saved("masked", tmp_path)
    state = torch.get_rng_state()
    plans = [
        sw.plan(tmp_path, sw.Recipe(0), data=sw.Examples(tiny.sentences(50, 0, (20, 20)), seed=n)) for n in (0, 0, 1)
    ]
    assert plans[0].measure() == plans[1].measure() != plans[2].measure()
    assert torch.equal(state, torch.get_rng_state())
    [(inputs, labels)] = prepared(plans[0]).held_out
    assert torch.equal(inputs["input_ids"] == tokenizer.mask_token_id, labels != -100)
    assert (labels != -100).sum(1).tolist() == [3] * 10
    assert inputs["input_ids"][:, [0, -1]].tolist() == [[2, 3]] * 10
    assert plans[0].measure() == pytest.approx(float(module(**inputs, labels=labels).loss.exp()), rel=1e-5)


def test_accuracy_and_agreement_are_those_of_a_pipeline(tmp_path):
    module, tokenizer = tiny.saved("classifier", tmp_path)
    texts, truth = tiny.sentences(60, 1), ["positive", "Negative", 1, "0"] * 15
    labelled = sw.Examples(tiny.sentences(20), labels=[0] * 20, test=sw.Examples(texts, labels=truth))
    plan = sw.plan(tmp_path, sw.Recipe(0.6), data=labelled)
    dense, pruned = (
        np.array(
            [each["label"] for each in transformers.pipeline("text-classification", m, tokenizer=tokenizer)(texts)]
        )
        for m in (module, plan.to_module())
    )
    right = np.array(["POSITIVE", "NEGATIVE"] * 30)
    assert (plan.measure(), plan.measure().dense) == ((pruned == right).mean(), (dense == right).mean())
    agreement = sw.plan(tmp_path, sw.Recipe(0.6), data=sw.Examples(tiny.sentences(20), test=texts)).measure()
    assert (agreement.name, agreement.dense) == ("Agreement", 1)
    assert agreement == (pruned == dense).mean() < 1


@pytest.mark.parametrize("with_targets", [True, False])
@torch.no_grad()
def test_an_encoder_decoders_loss(tmp_path, with_targets):
    module, tokenizer = tiny.saved("seq2seq", tmp_path)
    texts, targets = tiny.sentences(6, 1), tiny.sentences(6, 2)
    test = sw.Examples(texts, labels=targets if with_targets else None)
    plan = sw.plan(tmp_path, sw.Recipe(0.5, score="gradient"), data=sw.Examples(tiny.sentences(4), test=test))
    total = count = 0
    for text, target in zip(texts, targets, strict=True):
        tokens, labels = (tokenizer(each, return_tensors="pt").input_ids for each in (text, target))
        labels = labels if with_targets else module.generate(tokens, max_new_tokens=32)[:, 1:].clone()
        total, count = total + plan.to_module()(tokens, labels=labels).loss * labels.numel(), count + labels.numel()
    assert plan.measure() == pytest.approx(float(total / count), rel=1e-5)


@torch.no_grad()
def test_an_encoders_cosine_similarity(tmp_path):
    module, tokenizer = tiny.saved("encoder", tmp_path)
    texts = tiny.sentences(12, 1)
    plan = sw.plan(tmp_path, sw.Recipe(0.5), data=sw.Examples(tiny.sentences(5), test=texts))
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    pooled = [
        (m(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1) for m in (module, plan.to_module())
    ]
    assert plan.measure() == pytest.approx(float(torch.cosine_similarity(*pooled).mean()), rel=1e-5)


def noise(count, seed=0):
    pixels = np.random.default_rng(seed).integers(256, size=(count, 3, 3, 3), dtype=np.uint8)
    return [Image.fromarray(each).resize((12, 10)) for each in pixels]


@torch.no_grad()
def test_pictures_in_class_folders_and_in_a_list(tmp_path):
    _, processor = tiny.saved("vision", tmp_path / "model")
    pictures = noise(20)
    for number, picture in enumerate(pictures):
        (folder := tmp_path / "photos" / ("0", "positive")[number % 2]).mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"{number}.PNG")
    (tmp_path / "photos/0/.DS_Store").write_text("")
    plan = sw.plan(tmp_path / "model", sw.Recipe(0.5), data=sw.Examples(noise(4, 1), test=tmp_path / "photos"))
    predicted = plan.to_module()(**processor(pictures, return_tensors="pt")).logits.argmax(1)
    assert plan.measure() == (predicted == torch.arange(20) % 2).double().mean()
    tiny.saved("vision encoder", tmp_path / "model")
    assert sw.plan(tmp_path / "model", sw.Recipe(0.5), data=pictures).measure().name == "Cosine similarity"


def test_a_module_of_the_users_with_a_function_as_processor():
    images, digits = sw.demo.data("test")
    test = sw.Examples(list(images), labels=digits)
    examples = sw.Examples(sw.demo.data()[0], test=test, test_limit=500, processor=lambda image: image)
    plan = sw.plan(sw.demo.model(), sw.Recipe(0.8), data=examples)
    assert plan.measure() == plan.measure(sw.demo.accuracy)

    letters = nn.Sequential(nn.Embedding(256, 4), nn.Linear(4, 4), nn.Linear(4, 256))
    nn.init.zeros_(letters[2].weight), nn.init.zeros_(letters[2].bias)
    examples = sw.Examples(tiny.sentences(30), processor=lambda text: list(text.encode()))
    assert sw.plan(letters, sw.Recipe(), data=examples).measure() == pytest.approx(256, rel=1e-5)


@pytest.mark.parametrize("kind", ["causal", "classifier"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("own_test", [False, True])
def test_no_example_is_both_calibrated_on_and_held_out(tmp_path, kind, seed, own_test):
    tiny.saved(kind, tmp_path)
    texts = tiny.sentences(40, seed) + tiny.sentences(10, seed)  # with repeats
    examples = sw.Examples(texts, seed=seed, test=texts[:5] if own_test else None)
    found = prepared(sw.plan(tmp_path, sw.Recipe(), data=examples))
    assert not texts_of(found.calibration) & texts_of(found.held_out)
    assert len(found.held_out_examples) in ([5] if own_test else [8, 9, 10])  # repeats count once
    assert len(texts_of(found.calibration) | texts_of(found.held_out)) == 40


def test_a_live_module_finds_its_tokenizer_and_every_call_takes_examples(tmp_path):
    tiny.saved("causal", tmp_path / "model")
    module, data = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model"), tiny.sentences(30)
    assert sw.summary(module, data=data).macs > 0
    assert sw.activations(module, data)["(model)"].shape[-1] == 51
    assert sw.sensitivity(module, data, levels=[0, 0.5]).sum().tolist()[0] == 0
    assert len(sw.simulate(sw.Scenario(module, data=data, steps=2))) == 2
    with sw.RunWriter(tmp_path / "runs") as run:
        run.add_graph(module, data)

    plan = sw.plan(module, sw.Recipe(0.5, score="gradient"), data=data)
    found = sw.find_sparsity(module, plan.recipe, bound=plan.at(0).measure(), data=data)
    assert found.metric <= found.metric.dense  # a lower perplexity is the better one
    inspector, lab = sw.Inspector(module, data=data), sw.TrainingLab(module, recipe=plan.recipe, data=data, steps=4)
    lab.start()
    lab.wait()
    assert lab.history["metric"][0] == pytest.approx(plan.measure(), rel=1e-5)
    assert inspector.summary.macs > 0
    inspector.close(), lab.close()

    expected = sw.plan(module, plan.recipe, data=data).measure()
    pruner = sw.Pruner(copy := plan.at(0).to_module(), plan.recipe, torch.optim.SGD(copy.parameters(), 0.1), data=data)
    assert all(torch.equal(mask, plan.mask(name)) for name, mask in pruner.masks.items())
    plan.apply(module)
    assert (plan.measure(), plan.measure().dense) == (expected, expected.dense)


@pytest.mark.parametrize(
    ("kind", "examples", "message"),
    [
        ("causal", lambda: ["w1 w2 w3"], "too little text in the list: 3 tokens"),
        ("causal", lambda: "notes.txt", "no file or folder 'notes.txt'"),
        ("causal", lambda: ["a.txt", "b.txt"], "no file or folder 'a.txt'"),
        ("causal", lambda: noise(9), "takes texts"),
        ("causal", lambda: sw.Examples(tiny.sentences(30), length=65), "at most 64 tokens"),
        ("causal", lambda: sw.Examples(tiny.sentences(30), processor=lambda text: [99] * 9), "another model's"),
        ("vision", lambda: tiny.sentences(9), "takes pictures"),
        ("classifier", lambda: ["w1"] * 9, "too few different examples"),
        ("classifier", lambda: sw.Examples(["w1", "w2"], labels=[0, "meh"]), "label 'meh' of item 2.*'NEGATIVE'"),
        ("classifier", lambda: sw.Examples(["w1", "w2"], labels=[1, 2]), "label 2 of item 2.*ids 0 to 1"),
        ("classifier", lambda: sw.Examples(["w1", "w2"], labels=[1, None]), "no label for item 2"),
        ("classifier", lambda: sw.Examples(["w1", "w2"], labels=[1]), "1 labels for 2 inputs"),
        ("classifier", lambda: sw.Examples(["w1", 2]), "Item 1 of the list"),
        ("ForMultipleChoice", lambda: tiny.sentences(9), "no metric for this BertForMultipleChoice"),
        ("ForQuestionAnswering", lambda: tiny.sentences(9), "a question and its context"),
    ],
)
def test_examples_that_do_not_fit_name_the_cause(tmp_path, kind, examples, message):
    tiny.saved(kind, tmp_path)
    with pytest.raises(sw.Error, match=message):
        sw.plan(tmp_path, sw.Recipe(), data=examples())


@pytest.mark.parametrize("saved", [False, True])
def test_a_model_without_its_tokenizer_asks_for_one(tmp_path, saved):
    module, tokenizer = tiny.make("masked")
    module.save_pretrained(tmp_path)
    source = tmp_path if saved else module
    with pytest.raises(sw.Error, match=r"no tokenizer.*processor="):
        sw.plan(source, sw.Recipe(), data=tiny.sentences(30))
    assert sw.plan(source, sw.Recipe(), data=sw.Examples(tiny.sentences(30), processor=tokenizer)).measure() > 1
