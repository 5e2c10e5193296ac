"""Embedders, against sentence-transformers, scikit-learn and scipy."""

import json
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from scipy.stats import spearmanr
from sklearn.metrics import ndcg_score
from sklearn.neighbors import NearestNeighbors

import sparsewidgets as sw
from sparsewidgets.running.batches import tensors_in
from sparsewidgets.tasks.prepared import prepare
from tests.targets.cards import loaded_by_its_card, loading_code
from tests.tasks.tiny import saved, sentences

library = pytest.importorskip("sentence_transformers")
modules = library.sentence_transformer.modules

PROMPTS = {"query": "good , ", "document": "bad ; "}
PASSAGES = sentences(60, 1, (8, 12))
PAIRS = [(" ".join(passage.split()[at : at + 5]), passage) for passage in PASSAGES for at in (0, 3)]
TEXTS = sentences(20, 2)


def embedder(folder, pooling="cls", *, include_prompt=True, **settings):
    torch.manual_seed(0)
    saved("encoder", folder / "bare")
    parts = [
        modules.Transformer(str(folder / "bare"), max_seq_length=13),
        modules.Pooling(16, pooling, include_prompt=include_prompt),
        modules.Dense(16, 12),
        *([] if settings else [modules.Normalize()]),
    ]
    model = library.SentenceTransformer(modules=parts, prompts=dict(PROMPTS), device="cpu", **settings)
    model.save(str(folder / "embedder"), create_model_card=False)
    return model.eval(), folder / "embedder"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return embedder(tmp_path_factory.mktemp("made"))


def ndcg(model, pairs):
    queries, passages = (list(dict.fromkeys(texts)) for texts in zip(*pairs, strict=True))
    scores = model.similarity(model.encode_query(queries), model.encode_document(passages))
    return ndcg_score([[(query, each) in pairs for each in passages] for query in queries], scores, k=10)


def retrieval():
    return sw.Examples(PAIRS[:60], test=PAIRS[60:])


@pytest.mark.parametrize(
    "options",
    [
        {"pooling": "cls"},
        {"pooling": "mean", "include_prompt": False, "similarity_fn_name": "dot"},
        {"pooling": "lasttoken", "similarity_fn_name": "manhattan", "truncate_dim": 7},
    ],
)
def test_ndcg_is_that_of_its_own_pooling_prompts_head_and_similarity(tmp_path, options):
    live, folder = embedder(tmp_path, **options)
    for source in (folder, live):
        plan = sw.plan(source, sw.Recipe(0.4), data=retrieval())
        found = plan.measure()
        assert (found.name, found.examples) == ("nDCG@10", 60)
        assert found.dense == pytest.approx(ndcg(live, PAIRS[60:]))
    assert found == pytest.approx(ndcg(plan.to_module(), PAIRS[60:]))
    assert found != found.dense


def test_graded_passages_count_by_their_grades(made):
    live, folder = made
    queries, passages = sentences(8, 3), PASSAGES[:12]
    grades = np.random.default_rng(0).integers(0, 3, (8, 12))
    pairs = [(query, passage) for query in queries for passage in passages]
    examples = sw.Examples(TEXTS, test=sw.Examples(pairs, labels=grades.flatten()))
    scores = live.similarity(live.encode_query(queries), live.encode_document(passages))
    assert sw.plan(folder, sw.Recipe(0), data=examples).measure() == pytest.approx(ndcg_score(grades, scores, k=10))


def test_scored_pairs_get_spearmans_correlation(made):
    live, folder = made
    first, second, scores = sentences(40, 3), sentences(40, 4), np.random.default_rng(0).random(40).round(1)
    pairs = list(zip(first, second, strict=True))
    examples = sw.Examples(PAIRS, labels=np.linspace(0, 1, 120), test=sw.Examples(pairs, labels=scores))
    found = sw.plan(folder, sw.Recipe(0.3), data=examples).measure()
    expected = spearmanr(live.similarity_pairwise(live.encode(first), live.encode(second)), scores).statistic
    assert (found.name, found.dense) == ("Spearman correlation", pytest.approx(expected))


def test_plain_texts_get_the_share_of_neighbours_that_stay(made):
    live, _ = made
    plan = sw.plan(live, sw.Recipe(0.3), data=sw.Examples(TEXTS, test=PASSAGES))
    dense, pruned = (
        NearestNeighbors(n_neighbors=10, metric="cosine").fit(each.encode(PASSAGES)).kneighbors()[1]
        for each in (live, plan.to_module())
    )
    expected = np.mean([len({*ours} & {*theirs}) / 10 for ours, theirs in zip(dense, pruned, strict=True)])
    found = plan.measure()
    assert (found.name, found.dense, found) == ("Neighbours kept", 1, pytest.approx(expected))
    assert found.same == pytest.approx(np.mean(dense[:, 0] == pruned[:, 0]))


@pytest.mark.parametrize("seed", range(3))
def test_it_calibrates_on_queries_and_passages_and_on_none_that_is_held_out(made, seed):
    prepared = prepare(sw.Examples(PAIRS, seed=seed), sw.load(made[1]))
    used = {tuple(row.tolist()) for batch in prepared.calibration for row in next(tensors_in(batch))}
    queries = {tuple(row.tolist()) for batch in prepared.held_out for row in next(tensors_in(batch))}
    passages = {tuple(each.inputs["input_ids"].tolist()) for each in prepared.held_out_examples[0].parts}
    assert (len(queries), len(passages)) == (24, 12)
    assert not used & (queries | passages)
    assert {made[0].tokenizer.decode(row[1]) for row in used} == {"good", "bad"}


def test_passages_in_a_row_are_held_out_together(made):
    passages = sentences(200, 5, (8, 9))
    prepared = prepare(sw.Examples(list(zip(sentences(200, 6), passages, strict=True))), sw.load(made[1]))
    articles = Counter(passages.index(each.example.input) // 5 for each in prepared.held_out_examples[0].parts)
    assert list(articles.values()) == [5] * 8


def test_a_model_that_embeds_all_alike_or_gives_nan_scores_no_more_than_chance(made):
    prepared = prepare(retrieval(), model := sw.load(made[1]))
    dense = prepared.observe(module := model.to_module())
    chance = sum(1 / np.log2(np.arange(2, 12))) / 30
    for value, expected in ((0.0, chance), (torch.nan, 0)):
        module.encoder.layer[0].output.LayerNorm.weight.data.fill_(value)
        assert prepared.measurement(prepared.observe(module), dense) == pytest.approx(expected)


def test_the_top_hits_of_each_model_are_shown(made):
    live, folder = made
    prepared = prepare(retrieval(), sw.load(folder))
    models = [sw.plan(folder, sw.Recipe(sparsity)).to_module() for sparsity in (0, 0.6)]
    case = prepared.changes([prepared.answers(each) for each in models], 3).cases[0]
    scores = live.similarity(live.encode_query(case.example.input), live.encode_document(PASSAGES[30:]))[0]
    assert [hit.text for hit in case.hits[0]] == [PASSAGES[30 + at] for at in scores.topk(5).indices]
    assert case.hits[0] != case.hits[1]
    assert all(hit.right == ((case.example.input, hit.text) in PAIRS) for hits in case.hits for hit in hits)


@pytest.mark.filterwarnings("ignore:There is no gradient.*pooler")
@pytest.mark.parametrize(
    ("is_live", "recipe"),
    [
        (False, sw.Recipe(0.3, score="gradient", repair=True)),
        (True, sw.Recipe(0.5, pattern="width", repair=True)),
        (True, sw.Recipe(0.2, precision="int8")),
    ],
)
def test_its_card_loads_the_export_in_sentence_transformers(made, tmp_path, is_live, recipe):
    plan = sw.plan(made[0] if is_live else made[1], recipe, data=retrieval())
    folder = plan.save(tmp_path / "out")
    loaded = loaded_by_its_card(folder)
    assert isinstance(loaded, library.SentenceTransformer)
    assert ndcg(loaded, PAIRS[60:]) == pytest.approx(plan.measure(), abs=0.01)
    assert sw.plan(folder, sw.Recipe(0), data=retrieval()).measure() == pytest.approx(plan.measure())
    assert not any(str(made[1].parent) in file.read_text() for file in folder.rglob("*.json"))


def test_its_onnx_file_has_the_finished_embedding(made, tmp_path):
    pytest.importorskip("onnxruntime")
    plan = sw.plan(made[0], sw.Recipe(0.3), data=retrieval())
    scope = {"folder": str(plan.save(tmp_path / "out", format="onnx"))}
    exec(loading_code(tmp_path / "out"), scope)
    assert [each.name for each in scope["session"].get_outputs()] == ["last_hidden_state", "sentence_embedding"]
    padded = scope["tokenizer"](TEXTS, padding=True, return_tensors="np")
    found = scope["session"].run(["sentence_embedding"], dict(padded))[0]
    np.testing.assert_allclose(found, plan.to_module().encode(TEXTS), atol=1e-4)
    assert plan.measure(format="onnx") == pytest.approx(plan.measure())


def test_a_live_one_is_what_the_users_code_gets_and_takes_the_plan(tmp_path):
    live, _ = embedder(tmp_path)
    before = live.encode(TEXTS)
    plan = sw.plan(live, sw.Recipe(0.5))
    expected = plan.to_module().encode(TEXTS)
    assert plan.measure(lambda model: model.encode(TEXTS).sum()) == pytest.approx(expected.sum())
    np.testing.assert_array_equal(live.encode(TEXTS), before)

    other = library.SentenceTransformer(str(tmp_path / "embedder"))
    sw.load(plan.save(tmp_path / "out", compact=True)).load_into(other)
    for module in (other, plan.apply(live)):
        np.testing.assert_allclose(module.encode(TEXTS), expected, atol=1e-6)


def test_training_draws_it_back_to_the_dense_embeddings(made):
    prepared = prepare(sw.Examples(PAIRS), sw.load(made[1]), for_training=True)
    dense, pruned = (sw.plan(made[1], sw.Recipe(sparsity)).to_module() for sparsity in (0, 0.6))
    batch = prepared.calibration[0]
    assert prepared.kind.loss(pruned, batch) > 20 * prepared.kind.loss(dense, batch) > 0


def test_by_hub_id_and_as_a_bare_model_from_there_it_has_its_pooling(made, hub):
    live, folder = made
    files = (file for file in folder.rglob("*") if file.is_file())
    hub.files = {"main": {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}}
    for source in (transformers.AutoModel.from_pretrained("lab/embedder"), "lab/embedder"):
        assert sw.plan(source, sw.Recipe(0), data=retrieval()).measure() == pytest.approx(ndcg(live, PAIRS[60:]))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("modules.json", lambda found: found[1].update(type="own.Pooling"), "module 'own.Pooling'"),
        ("modules.json", lambda found: found[1].update(path="../bare"), "a folder outside it"),
        ("2_Dense/config.json", lambda found: found.update(activation_function="own.Pooling"), "module 'own.Pooling'"),
        ("2_Dense/config.json", lambda found: found.update(in_features=3), "cannot be read"),
    ],
)
def test_a_folders_code_is_never_run_and_a_broken_head_is_named(tmp_path, monkeypatch, name, change, message):
    _, folder = embedder(tmp_path)
    (folder / "own.py").write_text("class Pooling: ...")
    monkeypatch.syspath_prepend(folder)
    change(found := json.loads((folder / name).read_text()))
    (folder / name).write_text(json.dumps(found))
    with pytest.raises(sw.Error, match=message):
        sw.plan(folder, sw.Recipe(0), data=retrieval())
    assert "own" not in sys.modules


def test_examples_that_cannot_be_searched_are_refused(made):
    with pytest.raises(sw.Error, match="too few different texts"):
        sw.plan(made[1], sw.Recipe(0), data=[(text, PASSAGES[at % 5]) for at, text in enumerate(TEXTS)])
    with pytest.raises(sw.Error, match="both single texts and pairs"):
        sw.plan(made[1], sw.Recipe(0), data=[*PAIRS, *TEXTS])


def test_a_table_of_queries_and_passages_is_searched_for_the_smallest_model(made):
    table = pd.DataFrame(PAIRS, columns=["query", "passage"])
    best = sw.compress(made[1], data=table, bound=0.1, formats="safetensors", quiet=True)
    assert best.metric >= 0.1
    assert best.bytes < best.table.bytes["dense"]
