"""Dense figures of four kinds of task beside their usual libraries': python -m benchmarks.tasks FOLDER."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch

import sparsewidgets as sw
from sparsewidgets.tasks.metrics import Measurement
from sparsewidgets.tasks.prepared import prepare

from .measure import heading, machine, row

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
TAGGER, ANSWERER = "dslim/bert-base-NER", "distilbert/distilbert-base-cased-distilled-squad"
_MARGIN = 0.005
# transformers 5 has no pipeline for this task, so another process runs it in transformers 4.
_PIPELINE = """
import json, sys, transformers
answer = transformers.pipeline("question-answering", sys.argv[1], device="cpu")
print(json.dumps([answer(question=question, context=context)["answer"] for question, context in json.load(sys.stdin)]))
"""


def ours(name: str, examples: sw.Examples) -> tuple[Measurement, list[Any]]:
    """The dense figure, and the examples that it was measured on."""
    model = sw.load(name)
    prepared = prepare(examples, model)
    observed = prepared.observe(model.to_module())
    return prepared.measurement(observed, observed), prepared.held_out_examples


def report(name: str, found: Measurement, expected: float, library: str) -> None:
    figure = f"{found.name} {found:.2%} on {found.examples:,} {found.unit}"
    row(name, figure, "within half a point", abs(found - expected) <= _MARGIN, f"{expected:.2%} ({library})")


def questions(folder: Path) -> list[tuple[str, str, list[str]]]:
    """Each with its context and its answers, read without sparsewidgets."""
    articles = json.loads((folder / "xquad-en.json").read_bytes())["data"]
    return [
        (each["question"].strip(), paragraph["context"].strip(), [answer["text"] for answer in each["answers"]])
        for article in articles
        for paragraph in article["paragraphs"]
        for each in paragraph["qas"]
    ]


def embedder(folder: Path) -> None:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

    found, held_out = ours(EMBEDDER, sw.Examples(folder / "xquad-en.json"))
    queries = {each.input: each.input for each in held_out}
    corpus = {part.example.input: part.example.input for part in held_out[0].parts}
    relevant = {query: {context for own, context, _ in questions(folder) if own == query} for query in queries}
    figures = InformationRetrievalEvaluator(queries, corpus, relevant)(SentenceTransformer(EMBEDDER, device="cpu"))
    report(f"{EMBEDDER}, {len(corpus)} passages", found, figures["cosine_ndcg@10"], "sentence-transformers")


def reranker(folder: Path) -> None:
    from sentence_transformers import CrossEncoder
    from sentence_transformers.cross_encoder.evaluation import CrossEncoderRerankingEvaluator

    found, held_out = ours(RERANKER, sw.Examples(folder / "xquad-en.json"))
    true, samples = {(question, context) for question, context, _ in questions(folder)}, []
    for query in held_out:
        pairs = [part.example.input for part in query.parts]
        positive, negative = ([pair[1] for pair in pairs if (pair in true) == wanted] for wanted in (True, False))
        samples.append({"query": query.input, "positive": positive, "negative": negative})
    figures = CrossEncoderRerankingEvaluator(samples, batch_size=1)(CrossEncoder(RERANKER, device="cpu"))
    report(RERANKER, found, figures["ndcg@10"], "sentence-transformers")


@torch.no_grad()
def tagger(folder: Path) -> None:
    from seqeval.metrics import f1_score
    from transformers import AutoModelForTokenClassification, AutoTokenizer

    found, held_out = ours(TAGGER, sw.Examples(folder / "wikigold.conll"))
    blocks = (folder / "wikigold.conll").read_text("utf-8").strip().split("\n\n")
    sentences = [tuple(zip(*map(str.split, block.splitlines()), strict=True)) for block in blocks]
    by_text = {" ".join(words): (words, tags) for words, tags in reversed(sentences)}
    model, tokenizer = AutoModelForTokenClassification.from_pretrained(TAGGER), AutoTokenizer.from_pretrained(TAGGER)
    true, predicted = [], []
    for words, tags in (by_text[each.input] for each in held_out):
        made = tokenizer(list(words), is_split_into_words=True, return_tensors="pt")
        best = model(**made).logits[0].argmax(1).tolist()
        predicted.append([model.config.id2label[best[made.word_to_tokens(at).start]] for at in range(len(words))])
        true.append(list(tags))
    report(TAGGER, found, f1_score(true, predicted), "transformers and seqeval")


def answerer(folder: Path, transformers_4: Path) -> None:
    from torchmetrics.functional.text import squad

    found, held_out = ours(ANSWERER, sw.Examples(folder / "xquad-en.json"))
    pairs = [[text.strip() for text in each.input] for each in held_out]
    answers = subprocess.check_output(
        [sys.executable, "-c", _PIPELINE, ANSWERER],
        input=json.dumps(pairs).encode(),
        env=os.environ | {"PYTHONPATH": str(transformers_4)},
    )
    # Of a question that is asked twice, the first row counts.
    true = {(question, context): own for question, context, own in reversed(questions(folder))}
    predictions: Any = [{"id": at, "prediction_text": text} for at, text in enumerate(json.loads(answers))]
    targets: Any = [{"id": at, "answers": {"text": true[*pair]}} for at, pair in enumerate(pairs)]
    report(ANSWERER, found, float(squad(predictions, targets)["f1"]) / 100, "transformers' pipeline and torchmetrics")


def main() -> None:
    parts = {"embedder": embedder, "reranker": reranker, "tagger": tagger}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with xquad-en.json and wikigold.conll")
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    parser.add_argument(
        "--transformers-4", type=Path, help="a folder that it is installed in, to add question answering"
    )
    options = parser.parse_args()
    print(machine())
    heading("Dense figures (the peer is the usual library's, on the same rows)")
    for name in options.only:
        parts[name](options.folder)
    if options.transformers_4:
        answerer(options.folder, options.transformers_4)


if __name__ == "__main__":
    main()
