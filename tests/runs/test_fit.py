"""`lr.fit`, and parts and data of a user's own."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from pytorch_lightning import seed_everything

import lightning_rationales as lr
from lightning_rationales import parts
from lightning_rationales.base_part import Part
from tests import encoders
from tests.corpora import read_lines, table_rows
from tests.support import plain_trainer

TEXT = "we sat . the film was superb ."
# A list of backbones, bases, and what the model makes itself: none is saved by its name.
INTERNAL = {"Joined", "Taught", "TextEncoder", "Player", "ClassHead", "Classification", "MultiLabel", "Regression"}
INTERNAL |= {"PostHoc"}
BRIEFLY = {"max_epochs": 1, "enable_progress_bar": False}


def test_fit_gives_what_load_gives_and_its_config_repeats_it(encoder, reviews, cli):
    seed_everything(3, workers=True)
    data = lr.MoviesDataModule(reviews, encoder=encoder, batch_size=8)
    model = lr.Rationalizer(data.task, encoder, lr.HardKuma(), lr.L0(0.2), method=lr.MCD(), head_lr=0.01)
    trained = lr.fit(model, data, "run", **BRIEFLY)
    trained.save("saved")
    assert type(trained) is type(lr.load("run")) is lr.TrainedModel
    assert trained.explain(TEXT) == lr.load("run").explain(TEXT) == lr.load("saved").explain(TEXT)
    cli("fit", "-c", "run/config.yaml", "--run_dir", "again")
    assert read_lines(Path("again/test_results.jsonl")) == read_lines(Path("run/test_results.jsonl"))


@dataclass(eq=False, kw_only=True)
class OwnData(lr.RationaleDataModule):
    def read(self):
        splits = ["train", "train", "train", "val", "test"] * 8
        examples = [lr.Example(n, *lr.segment(row["text"]), label=row["label"]) for n, row in enumerate(table_rows())]
        return lr.Corpus(zip(splits, examples, strict=True), labels=["NEG", "POS"])

    def fingerprint(self):
        return "one"


def test_a_users_datamodule_trains_and_no_folder_is_left(encoder, capsys):
    data = OwnData(encoder=encoder)
    trained = lr.fit(lr.Rationalizer(data.task, encoder), data, **BRIEFLY)
    assert trained.explain(TEXT)[0].label in ("NEG", "POS")
    assert not list(Path().iterdir())
    assert not capsys.readouterr().out


def test_saving_never_replaces_other_files(finished_run):
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("keep")
    with pytest.raises(lr.InputError, match=r"notes\.txt"):
        lr.load(finished_run).save("mine")
    assert Path("mine/notes.txt").read_text() == "keep"


def test_a_model_and_data_that_name_different_encoders_are_refused(encoder, reviews, monkeypatch):
    data = lr.MoviesDataModule(reviews, encoder=encoder)
    twin = lr.Rationalizer(data.task, shutil.copytree(encoder, "twin"))
    with pytest.raises(lr.InputError, match=f"different encoders: twin and {encoder}"):
        lr.fit(twin, data)
    plain_trainer(max_steps=1).fit(twin, data)  # the first release allowed this, and the pieces mean the same
    monkeypatch.setattr(encoders, "_PIECES", encoders._PIECES[::-1])
    foreign = lr.Rationalizer(data.task, encoders.save("bert", "foreign"))
    with pytest.raises(lr.InputError, match="different encoders"):
        plain_trainer().fit(foreign, data)
    with pytest.raises(lr.InputError, match="need one vocabulary"):
        lr.Rationalizer(data.task, encoder, predictor_backbone=lr.Transformer("foreign"))


def test_every_built_in_part_is_exported_under_the_name_that_it_is_saved_by():
    def subclasses(kind):
        return {found for child in kind.__subclasses__() for found in (child, *subclasses(child))}

    exported = {getattr(lr, name) for name in lr.__all__}
    ours = {kind for kind in subclasses(Part) if parts.is_built_in(parts.class_path_of(kind))}
    assert {kind.__name__ for kind in ours - exported if not kind.__name__.startswith("_")} == INTERNAL
