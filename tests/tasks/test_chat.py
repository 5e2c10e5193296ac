"""Conversations and instruction records reach the model as its chat template writes them."""

import json
import pickle

import pandas as pd
import pytest
import torch
from tokenizers import processors

import sparsewidgets as sw
from sparsewidgets.tasks import writing
from sparsewidgets.tasks.encoding import Processor
from sparsewidgets.tasks.kinds.encoder_decoder import EncoderDecoder
from sparsewidgets.tasks.prepared import prepare
from sparsewidgets.tasks.reading import Layout, read
from tests.tasks import tiny

TEMPLATE = (
    "[CLS]{% for turn in messages %} {{ {'user': 'good', 'assistant': 'bad'}[turn.role] }} {{ turn.content }} [SEP]"
    "{% endfor %}{% if add_generation_prompt %} bad{% endif %}"
)
PARTS = list(zip(*(tiny.sentences(10, seed) for seed in range(3)), strict=True))
CHATS = [[{"role": "user", "content": f"{a}\n\n{b}"}, {"role": "assistant", "content": c}] for a, b, c in PARTS]
FORMS = {
    "messages": [{"id": f"chat number {n}", "messages": chat} for n, chat in enumerate(CHATS)],
    "ShareGPT": [
        {
            "id": f"a{n}",
            "conversations": [{"from": "human", "value": a["content"]}, {"from": "gpt", "value": b["content"]}],
        }
        for n, (a, b) in enumerate(CHATS)
    ],
    "bare": CHATS,
    "in parts": [[turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in chat] for chat in CHATS],
    "instructions": [{"instruction": a, "input": b, "output": c} for a, b, c in PARTS],
    "completions": [{"prompt": chat[:1], "completion": chat[1:]} for chat in CHATS],
    "preferences": [{"prompt": a["content"], "chosen": [a, b], "rejected": [a, a]} for a, b in CHATS],
}


@pytest.fixture(scope="module")
def instruct():
    module, tokenizer = tiny.make("causal")
    first = processors.TemplateProcessing(single="[CLS] $A", special_tokens=[("[CLS]", 2)])
    tokenizer.backend_tokenizer.post_processor, tokenizer.chat_template = first, TEMPLATE
    return module.eval(), tokenizer


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_turns(tmp_path, form):
    records, sources = FORMS[form], [tmp_path / "a.jsonl", tmp_path / "a.json"]
    sources[0].write_text("\n".join(map(json.dumps, records)))
    sources[1].write_text(json.dumps(records, indent=1))
    if isinstance(records[0], dict):
        sources += [tmp_path / "a.csv", tmp_path / "a.parquet"]
        pd.DataFrame(records).to_csv(sources[2], index=False)
        pd.DataFrame(records).to_parquet(sources[3])
    for source in (records, *sources):
        assert [row.input.turns for row in read(sw.Examples(source), Layout(running_text=True)).rows] == CHATS
    rows = read(sw.Examples(records), EncoderDecoder.layout).rows
    assert [(row.input, row.label) for row in rows] == [(f"{a}\n\n{b}", c) for a, b, c in PARTS]


@pytest.mark.parametrize("text", [None, "messages"])
@torch.no_grad()
def test_perplexity_is_that_of_the_templates_tokens(instruct, text):
    module, tokenizer = instruct
    examples = sw.Examples(tiny.sentences(30, 9), test=sw.Examples(FORMS["messages"], text=text), processor=tokenizer)
    chats = [tokenizer.apply_chat_template(chat, return_tensors="pt")["input_ids"] for chat in CHATS]
    total = sum(module(tokens, labels=tokens).loss * (tokens.numel() - 1) for tokens in chats)
    expected = (total / sum(tokens.numel() - 1 for tokens in chats)).exp()
    assert sw.plan(module, sw.Recipe(0), data=examples).measure() == pytest.approx(float(expected), rel=1e-5)
    assert [int((tokens == 2).sum()) for tokens in chats] == [1] * 10


@pytest.mark.parametrize("count", [1, 2, 5])
def test_few_long_conversations_still_give_something_to_hold_out(instruct, count):
    module, tokenizer = instruct
    chats = [[turn for chat in CHATS[first::count] for turn in chat] for first in range(count)]
    found = prepare(sw.Examples(chats, processor=tokenizer), sw.load(module))
    held, fitted = (sum(batch[1].numel() for batch in part) for part in (found.held_out, found.calibration))
    assert held / (held + fitted) == pytest.approx(0.2, abs=0.08)


def test_without_a_template_the_turns_are_plain_text(instruct):
    tokenizer = tiny.tokenizer(wrapped=False)
    found = prepare(sw.Examples(tiny.sentences(30, 9), test=CHATS, processor=tokenizer), sw.load(instruct[0]))
    expected = [tokenizer(" ".join(parts)).input_ids for parts in PARTS]
    assert sorted(each.input for each in found.held_out_examples) == sorted(expected)
    [row, *_] = read(sw.Examples(CHATS), Layout()).rows
    assert pickle.loads(pickle.dumps(row)).input.turns == CHATS[0]


def test_an_instruct_model_answers_a_prompt_as_a_chat(instruct):
    module, tokenizer = instruct
    asked = [{"role": "user", "content": "w1 w2"}]
    tokens = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    reply = module.generate(tokens, max_new_tokens=32, do_sample=False)[0, tokens.shape[1] :]
    model, processor = sw.load(module), Processor(tokenizer)
    assert writing.answer(model, processor, "w1 w2") == tokenizer.decode(reply, skip_special_tokens=True)
    assert not writing.continues(model, processor)
