import json
import unicodedata

import pytest

import lightning_rationales as lr
from lightning_rationales.data.eraser import EraserFolder
from tests.corpora import annotation, write_eraser, write_lines, write_reviews

DOCUMENT = "the film was\n\nawful \x96 .\nwe sat .\n"


def only_example(folder):
    ((_, example),) = EraserFolder(folder).corpus(["NEG", "POS"], False).examples
    return example


def gold_words(example):
    return [example.word_texts(*span) for span in example.gold]


@pytest.mark.parametrize("docids", [["a"], None, "absent"])
def test_the_document_is_found_whatever_docids_holds(docids, tmp_path):
    line = annotation(7, "NEG", [(3, 4)], docid="a", docids=docids)
    if docids == "absent":
        del line["docids"]
    example = only_example(write_eraser(tmp_path, {"a": DOCUMENT}, test=[line]))
    assert (example.id, gold_words(example)) == (7, [["awful"]])
    assert example.sentences.tolist() == [[0, 3], [3, 6], [6, 9]]


def test_without_docids_or_evidence_the_id_names_the_document(tmp_path):
    example = only_example(write_eraser(tmp_path, {"a.txt": DOCUMENT}, test=[annotation("a.txt", "POS", docids=None)]))
    assert (len(example.words), example.gold) == (9, [])


def test_blank_lines_count_as_a_word_in_docs_jsonl(tmp_path):
    write_lines(tmp_path / "docs.jsonl", [{"docid": "a", "document": DOCUMENT}])
    write_lines(tmp_path / "test.jsonl", [annotation("a", "NEG", [(4, 5)])])
    assert gold_words(only_example(tmp_path)) == [["awful"]]


def test_a_docid_twice_in_docs_jsonl_is_refused(tmp_path):
    write_lines(tmp_path / "docs.jsonl", [{"docid": 1, "document": DOCUMENT}, {"docid": "1", "document": "a b c d e"}])
    write_lines(tmp_path / "test.jsonl", [annotation("1", "NEG", [(4, 5)])])
    with pytest.raises(lr.InputError, match="line 2: the docid '1' was used before"):
        only_example(tmp_path)


def test_odd_spans_are_kept_and_sentence_offsets_ignored(tmp_path):
    line = annotation("a", "NEG", [(2, 2), (3, 5), (3, 5), (4, 7)])
    line["evidences"][1][0] |= {"start_sentence": -1, "end_sentence": -1}
    assert only_example(write_eraser(tmp_path, {"a": DOCUMENT}, test=[line])).gold == [(2, 2), (3, 5), (3, 5), (4, 7)]


@pytest.mark.parametrize("stored", ["Café's & F.C.", unicodedata.normalize("NFD", "Café's & F.C."), "Café's & F.C"])
def test_docids_with_odd_characters(stored, tmp_path):
    folder = write_eraser(tmp_path, {stored: DOCUMENT}, test=[annotation("Café's & F.C.", "NEG", [(3, 4)])])
    assert gold_words(only_example(folder)) == [["awful"]]


def test_several_documents_keep_their_own_offsets(tmp_path):
    line = annotation("x", "NEG", [(3, 4)], docid="b", docids=["a", "b"])
    example = only_example(write_eraser(tmp_path, {"a": "we sat .", "b": DOCUMENT}, test=[line]))
    assert gold_words(example) == [["awful"]]
    assert example.annotation().spans == {"a": [], "b": [(3, 4)]}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_saved_on_windows(encoding, tmp_path):
    folder = write_eraser(tmp_path, {"a": ""})
    line = json.dumps(annotation("a", "NEG", [(2, 4)], query="café?"), ensure_ascii=False)
    (folder / "test.jsonl").write_text(f"{line}\n\n", encoding, newline="\r\n")
    (folder / "docs" / "a").write_text("the film\nwas passé\n", encoding, newline="\r\n")
    example = only_example(folder)
    assert (example.query, gold_words(example)) == ("café?", [["was", "passé"]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"annotation_id": "b",', "not valid JSON"),
        (annotation("b", "MAYBE", docid="a"), "unknown label 'MAYBE'"),
        (annotation("b", "NEG", [(3, 99)], docid="a"), "3..99 is past the end"),
        (annotation("b", "NEG", [(4, 3)], docid="a"), "start <= end"),
        (annotation("b", "NEG"), "'b' is not in"),
        (annotation("a", "NEG"), "used before"),
        (annotation("b", "NEG", docid="../train.jsonl"), "reaches outside"),
        (annotation("b", "NEG", docid="a", evidences=[{"docid": "a"}]), "list of lists"),
    ],
)
def test_a_bad_line_is_refused_with_its_place(line, cause, tmp_path, tiny, refusal):
    folder = write_eraser(tmp_path / "data", {"a": DOCUMENT}, train=[annotation("a", "NEG")])
    with (folder / "train.jsonl").open("a") as stream:
        stream.write(line if isinstance(line, str) else json.dumps(line))
    message = refusal("fit", *tiny, "--data.source", folder, "--run_dir", "run")
    assert "train.jsonl, line 2" in message
    assert cause in message
    assert not (tmp_path / "run").exists()


def test_evidence_inference_trains_and_tests(tmp_path, encoder, cli):
    labels = dict(zip(lr.EvidenceInferenceDataModule.labels, ("shown", "awful", "superb"), strict=True))
    source = write_reviews(tmp_path / "trials", (6, 3, 3), labels, before=(20, 30))
    settings = ["--model.encoder", encoder, "--data.source", source, "--trainer.max_epochs", 1]
    cli("fit", "--config", "evidence_inference_sib", *settings, "--run_dir", "run")
    first = json.loads((tmp_path / "run" / "test_results.jsonl").read_text().splitlines()[0])
    assert first["classification_scores"].keys() == labels.keys()


def test_any_eraser_folder_gives_its_own_labels_or_targets(tmp_path, encoder):
    source = write_reviews(tmp_path, (4, 2, 2), {"1": "awful", "5": "superb"})
    assert lr.EraserDataModule(source, encoder=encoder).task.labels == ("1", "5")
    task = lr.EraserDataModule(source, encoder=encoder, regression=True).task
    assert (task.labels, task.target_range, task.constant) == ((), (1, 5), 3)


def examples_of(folder, labels=("NEG", "POS")):
    corpus = EraserFolder(folder).corpus(labels, False)
    return list(corpus.examples), corpus


def test_without_docids_gold_does_not_choose_among_a_rows_documents(tmp_path):
    documents = {f"{n}_{part}": f"{part} {n} ." for n in "ab" for part in ("premise", "hypothesis")}
    lines = [annotation("a", "NEG", [(0, 1)], docid="a_hypothesis", docids=None), annotation("b", "POS", docids=None)]
    (_, first), (_, second) = examples_of(write_eraser(tmp_path, documents, test=lines))[0]
    assert [first.text, second.text] == [f"premise {n} .\nhypothesis {n} ." for n in "ab"]
    assert gold_words(first) == [["hypothesis"]]


def test_documents_that_only_gold_names_must_be_as_many_in_every_row(tmp_path):
    one, two = (annotation(n, "NEG", [(0, 1)], docid="a", docids=None) for n in (1, 2))
    two["evidences"] += annotation(2, "NEG", [(0, 1)], docid="b")["evidences"]
    with pytest.raises(lr.InputError, match="line 2 has no docids, and its evidence names 2"):
        examples_of(write_eraser(tmp_path, {"a": DOCUMENT, "b": DOCUMENT}, test=[one, two]))


def test_evidence_adds_no_document_to_docids(tmp_path):
    line = annotation("x", "NEG", [(0, 1)], docid="b", docids=["a"])
    ((_, example),), corpus = examples_of(write_eraser(tmp_path, {"a": "we sat .", "b": DOCUMENT}, test=[line]))
    assert (example.text, example.gold) == ("we sat .", [])
    assert "test.jsonl, line 1" in corpus.warnings[0]


def test_spellings_of_a_label_are_one_class_and_dev_is_val(tmp_path):
    train = [annotation(n, label, docid="a") for n, label in enumerate(["NEG", "NEG", "neg", "POS"])]
    write_eraser(tmp_path, {"a": DOCUMENT}, train=train, dev=[annotation(9, "Pos ", docid="a")])
    for labels in (None, ("NEG", "POS")):
        examples, corpus = examples_of(tmp_path, labels)
        assert list(corpus.labels) == ["NEG", "POS"]
        assert [(split, example.label) for split, example in examples][2::2] == [("train", "NEG"), ("val", "POS")]


def test_offsets_may_be_floats_or_unknown_and_the_folder_nested(tmp_path):
    write_eraser(tmp_path / "data" / "task", {"a": DOCUMENT}, test=[annotation("a", "NEG", [(-1, -1), (3.0, 4.0)])])
    assert gold_words(only_example(tmp_path)) == [["awful"]]
