"""A part of one's own is saved whole, or refused before training."""

import random
import shutil
from collections import deque
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import lightning_rationales as lr
from lightning_rationales import parts
from lightning_rationales.storage.export import check_export
from lightning_rationales.testing import check_objective, check_sampler
from tests.corpora import read_lines
from tests.support import plain_trainer, read_json


class Passing(lr.SparseMAP):
    def __init__(self, rate: float = 0.9, **kwargs):
        super().__init__(**kwargs)
        self.rate = rate


class Fixing(Passing):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, temperature=0.25, **kwargs)


def test_arguments_that_are_passed_on_are_described():
    given = {"rate": 0.5, "transition": 2.0, "exact_budget": False}
    assert parts.describe(Passing(**given))["init_args"] == given | {"temperature": 0.5}
    assert parts.describe(Fixing(0.5, transition=2.0, exact_budget=False))["init_args"] == given


class Notes(lr.RationaleDataModule):
    def __init__(self, last: str = "Bad.", label: str = "no", split: str = "val", **kwargs):
        super().__init__(**kwargs)
        self.last, self.label, self.part = last, label, split

    def read(self):
        rows = [("train", "It was bad.", "no"), ("train", "It was good.", "yes"), (self.part, self.last, self.label)]
        examples = [(split, lr.Example(n, *lr.segment(text), label=y)) for n, (split, text, y) in enumerate(rows)]
        return lr.Corpus(examples, labels=["no", "yes"])


def test_the_default_fingerprint_follows_what_is_read():
    changes = [{}, {"last": "Sad."}, {"label": "yes"}, {"split": "test"}]
    assert len({Notes(encoder=None, **change).fingerprint() for change in changes}) == len(changes)
    assert Notes(encoder=None).fingerprint() == Notes(encoder=None).fingerprint()
    assert [next(Notes(text, encoder=None).examples("val")).text for text in ("Bad.", "Sad.")] == ["Bad.", "Sad."]


def test_the_cache_follows_a_subclasss_read_over_a_fingerprint_of_files():
    class Filtered(lr.DemoDataModule):
        def read(self):
            corpus = super().read()
            return replace(corpus, examples=[pair for pair in corpus.examples if pair[1].label == self.kept])

    for Filtered.kept in ("positive", "negative"):  # as if its code were edited
        data = Filtered(encoder=None, train_size=8, eval_size=4)
        assert {example.label for example in data.examples("train")} == {Filtered.kept}


def test_a_data_modules_arguments_are_described_or_the_lost_one_is_named():
    class Kept(Notes):
        def __init__(self, last: str = "Bad.", **kwargs):
            super().__init__(last, label="no", split="val", **kwargs)

    arguments = parts.arguments_of(Kept(unit="word", encoder=None), skip={"encoder"})
    assert arguments["unit"] == "word"
    assert not {"encoder", "label", "split"} & set(arguments)
    with pytest.raises(lr.InputError, match=r"`split` as `self\.split`"):
        parts.arguments_of(Notes(encoder=None))


class Annealed(Passing):
    """Its selections depend on every argument, and on all that training changes."""

    def setup(self, feature_size):
        self.noise = torch.distributions.Normal(0.0, 1.0)
        self.history = {"tilts": (0.0,)}

    def on_progress(self, step, epoch):
        self.transition *= self.rate
        self._lean = torch.tensor(0.05 * step)
        self.noise = torch.distributions.Normal(0.0, 1.0 + step)
        self.history["tilts"] += (0.01,)

    def decode(self, scores):
        tilt = sum(self.history["tilts"]) + getattr(self, "_lean", 0) - 0.03 * self.noise.scale
        return super().decode(replace(scores, logits=scores.logits + tilt * scores.valid.cumsum(-1).sin()))


class Tilted(lr.Rationalizer):
    def __init__(self, *args, tilt: float = 0.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.tilt = tilt

    def predict_from(self, *args, **kwargs):
        return super().predict_from(*args, **kwargs) + torch.tensor([self.tilt, 0])


@pytest.fixture
def data():
    return lr.DemoDataModule(encoder=None, train_size=16, eval_size=12, batch_size=4)


def model_of(data, sampler, kind=lr.Rationalizer, **settings):
    torch.manual_seed(0)
    given = {"backbone": lr.NGrams(size=50), "head_lr": 0.05, "faithfulness": False} | settings
    return kind(data.task, None, sampler, **given)


def assert_answers_as_tested(model, data, run):
    examples = list(data.examples("test"))
    explained = model.explain([example.text for example in examples])
    for example, item, line in zip(examples, explained, read_lines(Path(run, "test_results.jsonl")), strict=True):
        spans = [tuple(span.values()) for span in line["rationales"][0]["hard_rationale_predictions"]]
        assert [(span.start, span.end) for span in item.spans] == list(map(example.characters, spans))
        assert item.scores == pytest.approx(line["classification_scores"], abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_an_export_of_parts_with_random_settings_answers_as_its_run_did(seed, data):
    draw = random.Random(seed)
    kind = [Annealed, Fixing][seed == 3]
    sampler = kind(draw.uniform(0.6, 1.1), transition=draw.uniform(0, 3), exact_budget=draw.random() < 0.7)
    subclass = {"kind": Tilted, "tilt": draw.uniform(-1, 1)} if seed % 2 else {}
    model = model_of(data, sampler, sparsity=draw.uniform(0.2, 0.6), position_bias=draw.random() < 0.5, **subclass)
    trained = lr.fit(model, data, run_dir="run", max_epochs=3, enable_progress_bar=False)
    for loaded in (trained, lr.load("run")):
        assert_answers_as_tested(loaded, data, "run")


def test_what_on_progress_changes_goes_on_after_resuming_and_holds_in_a_test(data):
    def trained(epochs, checkpoint=None):
        model, trainer = model_of(data, Annealed(transition=2.0)), plain_trainer(max_epochs=epochs, limit_val_batches=0)
        trainer.fit(model, data, ckpt_path=checkpoint)
        trainer.save_checkpoint(f"{epochs}.ckpt")
        return model

    trained(1)
    resumed, unbroken = trained(2, "1.ckpt"), trained(2)
    assert resumed.sampler.transition == unbroken.sampler.transition == pytest.approx(2 * 0.9**8)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())
    assert parts.describe(resumed.sampler)["init_args"]["transition"] == 2.0

    fresh, changed = model_of(data, Annealed(transition=2.0)), model_of(data, Annealed(transition=5.0))
    for model in (fresh, changed, unbroken):
        plain_trainer().test(model, data, ckpt_path="1.ckpt", verbose=False)
    for model in (fresh, unbroken, lr.Rationalizer.load_from_checkpoint("1.ckpt")):
        assert model.sampler.transition == pytest.approx(2 * 0.9**4)
        assert model.sampler.noise.scale == 4
        assert model.sampler.history == {"tilts": (0.0, 0.01, 0.01, 0.01, 0.01)}
    assert changed.sampler.transition == 5.0
    with pytest.raises(lr.InputError, match=r"earlier model has changed .* Make a new one"):
        model_of(data, resumed.sampler)
    check_sampler(Annealed())


class Doubling(lr.GumbelBernoulli):
    def __init__(self, temperature: float = 0.5):
        super().__init__(2 * temperature)


class Popping(lr.GumbelBernoulli):
    def __init__(self, **kwargs):
        lean = kwargs.pop("lean", 0.0)
        super().__init__(**kwargs)
        self.lean = lean


class Thinning(lr.GumbelBernoulli):
    def setup(self, feature_size):
        self.dropout = nn.Dropout(0.5)

    def on_progress(self, step, epoch):
        self.dropout.p *= 0.9


class Fading(lr.GumbelBernoulli):
    def setup(self, feature_size):
        self.register_buffer("scale", torch.ones(2), persistent=False)

    def on_progress(self, step, epoch):
        self.scale *= 0.9


class Scheduled(lr.GumbelBernoulli):
    def setup(self, feature_size):
        self.schedule = {"rule": lambda rate: 0.9 * rate, "rate": torch.ones(2)}

    def on_progress(self, step, epoch):
        self.schedule["rate"] = self.schedule["rule"](self.schedule["rate"])


@pytest.mark.parametrize(
    ("sampler", "named"),
    [
        (Doubling(), "`temperature`"),
        (Popping(lean=1.0), "`lean`"),
        (Thinning(), "`self.dropout.p`"),
        (Fading(), "`self.scale`"),
        (Scheduled(), "`self.schedule`"),
    ],
)
def test_what_cannot_be_saved_is_named_before_training_and_by_the_checks(sampler, named, data):
    with pytest.raises(AssertionError, match=f"'saving'.*{named}"):
        check_sampler(sampler)
    with pytest.raises(lr.InputError, match=named):
        check_export(model_of(data, sampler))


class Remembering(lr.GumbelBernoulli):
    """It keeps an object under this name, which `sample` changes."""

    def __init__(self, name: str = "recent"):
        super().__init__()
        self.name = name

    def setup(self, feature_size):
        setattr(self, self.name, deque(maxlen=5))
        self.bias = nn.Parameter(torch.zeros(()))
        self.unchanging = [self.bias, self.sample, torch.ones(2000), Path("notes")]

    def sample(self, scores):
        getattr(self, self.name).append(len(scores.logits))
        self.latest = replace(scores, logits=scores.logits.detach())
        return super().sample(replace(scores, logits=scores.logits + self.bias))


def test_an_object_that_a_step_changes_is_named_at_once_unless_it_is_a_cache(data):
    with pytest.raises(lr.InputError, match=r"`self\.recent`"):
        lr.fit(model_of(data, Remembering()), data, "refused", max_epochs=1)
    assert not Path("refused").exists()
    model = model_of(data, Remembering("_recent"), method=lr.MCD())
    plain_trainer(max_steps=2, limit_val_batches=0).fit(model, data)
    assert model.global_step == 2


class Bounded(lr.GumbelBernoulli):
    def __init__(self, bounds=(0.1, 2.0), notes=Path("notes"), rates=None):
        super().__init__()
        self.bounds, self.notes, self.rates = bounds, notes, rates


def test_tuples_and_paths_are_arguments_but_keys_that_would_become_text_are_not(data):
    check_sampler(Bounded(rates={"first": (1, 2)}))
    check_export(model_of(data, Bounded()))
    with pytest.raises(lr.InputError, match="`rates`"):
        model_of(data, Bounded(rates={0: 0.1}))


class Sentences(lr.Unitwise):
    pass


def test_a_backbones_caches_and_the_models_settings_are_no_state(encoder):
    data = lr.DemoDataModule(encoder=encoder, train_size=8, eval_size=4)
    model = lr.Rationalizer(data.task, encoder, backbone=Sentences(), faithfulness=False)
    lr.fit(model, data, "run", max_epochs=1, enable_progress_bar=False)
    assert read_json("run/model/rationalizer.json")["state"] == {}


def test_an_objective_is_checked_for_saving_too():
    objective = type("Own", (lr.L0,), {})()
    objective.floor = 0.1
    with pytest.raises(AssertionError, match="`floor`"):
        check_objective(objective)


class Rigid(Tilted):
    def __init__(self, task):
        super().__init__(task, None, backbone=lr.NGrams(size=50))


def test_a_class_that_loading_could_not_make_is_refused(data):
    class Local(lr.GumbelBernoulli): ...

    with pytest.raises(lr.InputError, match=r"Local cannot be saved.*top level"):
        lr.fit(model_of(data, Local()), data, run_dir="run")
    assert not Path("run").exists()
    with pytest.raises(lr.InputError, match=r"Rigid cannot be exported.*\*\*kwargs"):
        check_export(Rigid(data.task))


def test_after_ones_own_trainer_the_model_is_exported_without_its_encoders_path(encoder):
    folder = shutil.copytree(encoder, Path("private", "mine").resolve())
    data = lr.DemoDataModule(encoder=str(folder), train_size=8, eval_size=4)
    model = lr.Rationalizer(data.task, folder, backbone=[lr.Transformer(), lr.GRU(), lr.Unitwise()])
    trainer = plain_trainer()
    trainer.fit(model, data)
    expected = trainer.predict(model, data)[0]
    model.export("exported")
    with pytest.raises(lr.InputError, match="not empty"):
        model.export("private")
    shutil.rmtree("private")
    assert "private" not in Path("exported/rationalizer.json").read_text()
    texts = {example.id: example.text for example in data.examples("test")}
    for item, prediction in zip(
        lr.load("exported").explain([texts[one.id] for one in expected]), expected, strict=True
    ):
        assert item.scores == pytest.approx(prediction.scores, abs=1e-5)


def test_the_command_line_tests_and_exports_the_sampler_that_it_trained(data, cli):
    flags = ["-c", "demo", "--data.train_size=16", "--data.eval_size=12", "--data.batch_size=4", "--model.encoder=null"]
    flags += ["--model.backbone=NGrams", f"--model.sampler={__name__}.Annealed", "--model.sampler.transition=2"]
    cli("fit", *flags, "--trainer.max_epochs=1", "--run_dir=run")
    assert_answers_as_tested(lr.load("run"), data, "run")
    assert lr.load("run")._model.sampler.transition == pytest.approx(2 * 0.9**4)
    cli("test", "-c", "run/config.yaml", "--ckpt_path=best", "--run_dir=again")
    assert read_lines(Path("again/test_results.jsonl")) == read_lines(Path("run/test_results.jsonl"))
