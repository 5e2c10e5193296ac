"""The Outputs tab, against what transformers and torch give for the same models."""

import base64
import io
import re
from contextlib import closing

import pytest
import torch
from PIL import Image

import sparsewidgets as sw
from tests.tasks import test_chat, test_kinds, tiny
from tests.widgets.front_end import error_of, send, shown, write


def comparison(view, **traits):
    write(view, _tab="outputs", **traits)
    assert error_of(view) is None
    return shown(view, "_predictions")["comparison"]


@pytest.mark.parametrize("kind", ["causal", "seq2seq"])
def test_the_models_write_what_generate_writes(kind, tmp_path):
    dense, tokenizer = tiny.saved(kind, tmp_path)
    prompt = tokenizer("w1 good w7", return_tensors="pt")["input_ids"]
    with closing(sw.Explorer(tmp_path, recipe=sw.Recipe(0.7))) as view:
        view.wait()
        assert shown(view, "_predictions") is None
        written = comparison(view, _prompt="w1 good w7")
        for module, text in zip([dense, view.plan.to_module().eval()], written["texts"], strict=True):
            tokens = module.generate(prompt, max_new_tokens=32, do_sample=False)[0]
            assert written["prompt"] + text == tokenizer.decode(tokens, skip_special_tokens=True)
        assert len(set(comparison(view, sparsity=0)["texts"])) == 1
        assert shown(view, "_predictions")["levels"] == [0]


def test_a_prompt_that_is_too_long_is_refused_in_the_tab(tmp_path):
    tiny.saved("causal", tmp_path)
    with closing(sw.Explorer(tmp_path)) as view:
        assert "the model takes 64" in comparison(view, _prompt="w1 " * 70)["summary"]
        assert "the limit is 2,000" in comparison(view, _prompt="w1 " * 700)["summary"]
        assert comparison(view, _prompt="w1")["kind"] == "writing"


def test_a_classifier_lists_the_examples_whose_prediction_changed(tmp_path):
    dense, tokenizer = tiny.saved("classifier", tmp_path)
    texts = tiny.sentences(30, seed=1)
    with closing(sw.Explorer(tmp_path, recipe=sw.Recipe(0.6), data=sw.Examples(tiny.sentences(8), test=texts))) as view:
        inputs, names = tokenizer(texts, return_tensors="pt", padding=True), dense.config.id2label
        classes = [module(**inputs).logits.argmax(1).tolist() for module in (dense, view.plan.to_module().eval())]
        changed = {text: [names[a], names[b]] for text, a, b in zip(texts, *classes, strict=True) if a != b}
        found = comparison(view)
    assert changed
    assert {case["text"]: case["answers"] for case in found["cases"]} == changed
    assert found["summary"] == f"{len(changed)} of 30 predictions changed."


def test_a_masked_model_fills_in_gaps_and_an_encoder_ranks_what_moved(tmp_path):
    found = {}
    for kind in ("masked", "encoder"):
        tiny.saved(kind, tmp_path / kind)
        with closing(sw.Explorer(tmp_path / kind, data=tiny.sentences(40))) as view:
            found[kind], measured = comparison(view)["cases"], view.plan.measure()
    assert found["masked"]
    assert all("____" in case["text"] and case["label"] in tiny.WORDS for case in found["masked"])
    cosines = [float(case["answers"][1]) for case in found["encoder"]]
    assert cosines == sorted(cosines)
    assert sum(cosines) / len(cosines) == pytest.approx(measured, abs=1e-3)


def test_the_demo_shows_its_misread_digits_even_after_cancel():
    images, digits = sw.demo.data("test")
    with closing(sw.Explorer(recipe=sw.Recipe(0.9))) as view:
        send(view, "cancel", lane="measure")
        found = comparison(view)
        with torch.no_grad():
            before, after = (
                each.eval()(images).argmax(1) == digits for each in (sw.demo.model(), view.plan.to_module())
            )
    assert int(re.search(r"Now wrong: (\d+)", found["summary"])[1]) == (before & ~after).sum()
    first = found["cases"][0]
    assert (first["answers"][0], first["right"]) == (first["label"], [True, False])
    assert Image.open(io.BytesIO(base64.b64decode(first["picture"]))).format == "JPEG"


def test_a_taggers_entities_are_marked_in_the_text(tmp_path):
    texts = [f"😀 {each}" for each in test_kinds.PASSAGES]
    with closing(sw.Explorer(test_kinds.saved("tagger", tmp_path), data=texts)) as view:
        case = comparison(view)["cases"][0]
    dense, pruned = case["marks"]
    assert ["".join(piece["text"] for piece in own) for own in case["marks"]] == [case["text"]] * 2
    assert {piece["tag"] for piece in dense} <= {None, "PER", "LOC"}
    assert dense != pruned
    assert all(
        piece["right"] == (piece in dense)
        for piece in pruned
        if piece["tag"] and case["text"].count(piece["text"]) == 1
    )


def test_an_instruct_model_answers_the_prompt(tmp_path):
    dense, tokenizer = tiny.saved("causal", tmp_path)
    tokenizer.chat_template = test_chat.TEMPLATE
    tokenizer.save_pretrained(tmp_path)
    turn = tokenizer.apply_chat_template(
        [{"role": "user", "content": "w1"}], add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    reply = dense.generate(**turn, max_new_tokens=32)[0, turn["input_ids"].shape[1] :]
    with closing(sw.Explorer(tmp_path)) as view:
        written = comparison(view, _prompt="w1")
        assert shown(view, "_model")["chats"]
        assert shown(view, "_model")["prompt"].endswith("?")
    assert (written["prompt"], written["texts"][0]) == ("", tokenizer.decode(reply, skip_special_tokens=True))
