import shutil

import numpy as np
import pytest
import torch

import lightning_rationales as lr
from lightning_rationales.data.batching import BatchPlanner
from lightning_rationales.data.encoding import encode
from lightning_rationales.data.modules import base
from lightning_rationales.data.text import join_words
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.records import PADDING, Example, Reading


@pytest.fixture(scope="module")
def vocabulary(encoder):
    return Vocabulary.of_encoder(encoder)


def example_of(sentences, query=""):
    return Example("a", *join_words([sentence.split(" ") for sentence in sentences], "test"), query)


def test_the_head_window_cuts_its_last_sentence_at_a_word(vocabulary):
    example = example_of(["we went by train .", "the film was superb .", "we sat ab in town .", "friday ."])
    assert encode(example, vocabulary, Reading(window="head", max_sentences=2)).units.tolist() == [[0, 5], [5, 10]]
    assert encode(example, vocabulary, Reading(window="head", max_length=15)).units.tolist() == [
        [0, 5],
        [5, 10],
        [10, 12],
    ]


def test_a_word_is_one_unit_however_many_pieces_it_has(vocabulary):
    encoded = encode(example_of(["the abc \x96 [SEP]"]), vocabulary, Reading(unit="word"))
    assert encoded.unit_sizes.tolist() == [1, 3, 1, 5]
    assert vocabulary.tokenizer.token_to_id("[SEP]") not in encoded.pieces


@pytest.mark.parametrize(("place", "first"), [(0, 0), (7, 5), (12, 9)])
def test_the_tfidf_window_is_the_one_most_like_the_query(place, first, vocabulary):
    sentences = ["we sat ."] * 13
    sentences[place] = "superb film ."
    encoded = encode(example_of(sentences, "a superb film?"), vocabulary, Reading(window="tfidf", max_sentences=4))
    assert encoded.window == (3 * first, 3 * (first + 4))


def test_a_long_query_keeps_its_answer(vocabulary):
    encoded = encode(example_of(["we sat ."], "the film " * 40 + "|| superb"), vocabulary, Reading(max_length=32))
    assert encoded.query_was_cut
    assert vocabulary.tokenizer.id_to_token(encoded.before[-2]) == "superb"


def test_under_whole_a_sentence_too_long_for_the_encoder_is_divided(vocabulary):
    encoded = encode(example_of([" ".join(["we"] * 100)]), vocabulary, Reading(window="whole", max_length=32))
    assert encoded.window == (0, 100)
    assert encoded.unit_sizes.tolist() == [25] * 4


def test_the_cache_is_keyed_on_everything_that_shapes_it(reviews, encoder, tmp_path, monkeypatch):
    source, written, write = shutil.copytree(reviews, tmp_path / "copy"), [], base.write_cache
    monkeypatch.setenv("LIGHTNING_RATIONALES_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(base, "write_cache", lambda *arguments: written.append(write(*arguments)))

    def encodes_again(**settings):
        written.clear()
        lr.MoviesDataModule(source, **{"encoder": encoder} | settings).prepare_data()
        return bool(written)

    assert encodes_again()
    assert not encodes_again(batch_size=3)
    changes = {"unit": "word", "window": "tfidf", "max_sentences": 2, "max_length": 64, "chunk_length": 20}
    assert all(encodes_again(**{name: value}) for name, value in changes.items())
    other = shutil.copytree(encoder, tmp_path / "encoder") / "tokenizer.json"
    other.write_text(other.read_text().replace("superb", "superior"))
    assert encodes_again(encoder=str(other.parent))
    (source / "docs" / "val_0").write_text((source / "docs" / "val_0").read_text() + " more")
    assert encodes_again()


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_hold_similar_lengths_padded_to_their_longest(workers, reviews, encoder):
    batches = list(lr.MoviesDataModule(reviews, encoder=encoder, batch_size=8, num_workers=workers).train_dataloader())
    assert sorted(index for batch in batches for index in batch.indices) == list(range(48))
    assert all((batch.unit[:, -1] != PADDING).any() for batch in batches)
    assert np.mean([(batch.unit == PADDING).float().mean() for batch in batches]) < 0.15


def test_ranks_get_equally_many_batches_and_each_example_once():
    plans = [list(BatchPlanner(np.arange(1, 12), 3, None, 0, rank, 3)) for rank in range(3)]
    assert [len(plan) for plan in plans] == [2, 2, 2]
    assert sorted(i for plan in plans for batch, is_filler in plan if not is_filler for i in batch) == list(range(11))


def test_the_same_examples_keep_their_gold_in_every_epoch(reviews, encoder):
    loader, kept = lr.MoviesDataModule(reviews, encoder=encoder, gold_share=0.25).train_dataloader(), []
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        kept.append([i for batch in loader for i, gold in zip(batch.indices, batch.gold, strict=True) if gold.any()])
    assert kept[0] != kept[1]
    assert sorted(kept[0]) == sorted(kept[1])
    assert len(kept[0]) == 12


def test_inspect_shows_counts_cuts_and_gold(tiny, cli):
    shown = cli("inspect", *tiny, "--data.max_sentences", 3).out
    for expected in ("48 train, 9 val, 11 test", "NEG", "The window cuts", "{{the film was", "<<unread: "):
        assert expected in shown


@pytest.mark.parametrize(("sampler", "selected"), [(lr.GoldRationale, [3, 1]), (lr.Pipeline, [2, 1])])
def test_gold_outside_the_window_leaves_no_empty_selection(sampler, selected):
    gold = torch.tensor([[False] * 4, [False, True, False, False]])
    valid, ones = torch.tensor([[True, True, True, False]] * 2), torch.ones(2, dtype=torch.long)
    scores = lr.UnitScores(torch.randn(2, 4), valid, torch.zeros(2, 4, 1), ones / 2, 2 * ones, ones, gold, ones.bool())
    assert sampler().sample(scores).mask.sum(-1).tolist() == selected
