import gzip

import pytest

import lightning_rationales as lr
from tests.corpora import write_beer
from tests.support import read_json


@pytest.fixture
def beer(tmp_path):
    return write_beer(tmp_path / "beer")


def test_words_keep_their_unicode_spaces_and_sentences_end_at_marks(beer, encoder):
    example = list(lr.BeerDataModule(beer, encoder=encoder, aspect="aroma").examples("test"))[1]
    assert [example.word_texts(*span) for span in example.gold] == [["the", "film\u00a0was"], ["superb"]]
    assert (example.sentences.tolist(), example.label) == ([[0, 4], [4, 7]], 0.4)


def test_binarising_drops_the_middle_and_says_so(beer, encoder):
    data = lr.BeerDataModule(beer, encoder=encoder, aspect="aroma", binarize=True)
    assert [example.label for example in data.examples("test")] == ["NEG", "NEG", "POS", "POS"]
    assert "left out 4 reviews" in data.summary.warnings[0]


def test_tuning_reviews_move_from_test_to_validation(beer, encoder):
    data = lr.BeerDataModule(beer, encoder=encoder, aspect="aroma", tuning_reviews=2)
    assert [example.id for example in data.examples("val")][-2:] == ["aroma-test-0", "aroma-test-1"]
    assert [example.id for example in data.examples("test")] == [f"aroma-test-{n}" for n in (2, 3, 4)]


def test_gzipped_and_windows_files_read_the_same(beer, encoder):
    def read():
        return [(e.text, e.label) for e in lr.BeerDataModule(beer, encoder=encoder, aspect="aroma").examples("train")]

    expected, path = read(), beer / "reviews.aspect1.train.txt"
    path.with_suffix(".txt.gz").write_bytes(gzip.compress(path.read_text().replace("\n", "\r\n").encode("utf-16")))
    path.unlink()
    assert read() == expected


def test_an_aspect_without_a_training_file_can_only_be_tested(beer, encoder, cli, refusal):
    arguments = ["--config", "beer_sib", "--config", "full", "--data.source", beer, "--model.encoder", encoder]
    assert "reviews.aspect0.train.txt" in refusal("fit", *arguments)
    cli("test", *arguments, "--run_dir", "run")
    assert read_json("run/metrics.json")["test/token_precision"] == pytest.approx(2 / 7)
    assert "test/mse" not in read_json("run/metrics.json")  # its predictor is untrained


@pytest.mark.parametrize("overlay", ["gold", "pipeline", "semi_supervised"])
def test_rows_that_need_training_rationales_are_refused(overlay, beer, encoder, refusal):
    settings = ["--data.source", beer, "--data.aspect", "aroma", "--model.encoder", encoder]
    assert "needs gold rationales in the train" in refusal("fit", "-c", "beer_sib", "-c", overlay, *settings)


def test_a_regression_run_is_scored_and_explained(beer, encoder, cli):
    settings = ["--data.source", beer, "--data.aspect", "aroma", "--model.encoder", encoder, "--trainer.max_epochs", 1]
    cli("fit", "--config", "beer_sparsemap", *settings, "--data.tuning_reviews", 0, "--run_dir", "run")
    cli("score", "--data_dir", beer, "--split", "test", "--results", "run/test_results.jsonl", "--score_file", "s.json")
    assert read_json("s.json")["regression_scores"]["mse"] == pytest.approx(read_json("run/metrics.json")["test/mse"])
    assert 0 < lr.load("run").explain("The film was superb.")[0].label < 1


def test_tuning_on_every_annotated_review_is_refused(beer, encoder):
    with pytest.raises(lr.InputError, match="tuning_reviews=200 leaves none to test on"):
        lr.BeerDataModule(beer, encoder=encoder, aspect="aroma", tuning_reviews=200).prepare_data()


def test_a_broken_line_is_refused(beer, encoder):
    (beer / "reviews.aspect1.heldout.txt").write_text("0.1 0.2 0.3 0.4 0.5\tfine\n0.1 0.2\tshort\n")
    with pytest.raises(lr.InputError, match=r"heldout.txt, line 2: expected five ratings"):
        lr.BeerDataModule(beer, encoder=encoder, aspect="aroma").prepare_data()


def test_an_empty_review_and_a_second_training_file_are_warned_of(beer):
    (beer / "reviews.260k.train.txt").write_text("0.1 0.2 0.3 0.4 0.5\tfine\n")
    (beer / "reviews.aspect1.heldout.txt").write_text("0.1 0.2 0.3 0.4 0.5\t\n0.1 0.2 0.3 0.4 0.5\tfine\n")
    corpus = lr.BeerDataModule(beer, aspect="aroma").read()
    assert [example.id for split, example in corpus.examples if split == "val"] == ["aroma-val-1"]
    assert "reviews.260k.train.txt is not" in corpus.warnings[0]
    assert "heldout.txt, line 1" in corpus.warnings[1]
