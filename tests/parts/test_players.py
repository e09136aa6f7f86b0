"""How the players are built, supplied by a method, and carried over to new classes."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from transformers import AutoModel

import lightning_rationales as lr
from lightning_rationales.runs.init_from import require_same_backbones, take_weights
from lightning_rationales.runs.setup import parse
from lightning_rationales.storage.description import build_model, describe
from lightning_rationales.storage.export import predicting_copy
from lightning_rationales.storage.migrations import migrated
from lightning_rationales.testing import check_method
from tests.support import METHODS, read_json

TASK = lr.Task(("bad", "good"), (5, 5))


@pytest.mark.parametrize("kind", [lr.Transformer, lr.GRU])
@pytest.mark.parametrize("place", ["for both players", "twice in a list"])
def test_one_backbone_object_in_two_places_is_pretrained_in_both(kind, place, encoder):
    one = kind()
    given = {"backbone": [one, one]} if place == "twice in a list" else {"backbone": one, "predictor_backbone": one}
    model = lr.Rationalizer(TASK, encoder, **given)
    pretrained = AutoModel.from_pretrained(encoder).get_input_embeddings().weight
    tables = [m.weight for m in model.modules() if isinstance(m, nn.Embedding) and m.weight.shape == pretrained.shape]
    assert len(tables) == (4 if place == "twice in a list" else 2)
    assert all(torch.equal(table, pretrained) for table in tables)


def frozen(player):
    return {name for name, weights in player.named_parameters() if not weights.requires_grad}


@pytest.mark.parametrize("method", [lr.Joint, lr.FRESH])
@pytest.mark.parametrize("player", ["explainer", "predictor"])
def test_frozen_layers_are_those_of_the_named_player(method, player, encoder):
    model = lr.Rationalizer(TASK, encoder, method=method(), **{f"frozen_{player}_layers": 1})
    names = frozen(getattr(model, player))
    assert any("embeddings" in name for name in names)
    assert any("layer.0." in name for name in names)
    assert not any("layer.1." in name or "head" in name for name in names)
    if player == "explainer":
        assert not frozen(model.predictor)
    elif method is lr.Joint:  # FRESH's teacher is a copy of the predictor
        assert not frozen(model.explainer)


@pytest.mark.parametrize("method", [lr.FRESH, lr.BestSentence])
@pytest.mark.parametrize(
    "setting",
    [
        {"priors": {"length": 1.0}},
        {"position_bias": True},
        {"sentence_weight": 0.5},
        {"shared_encoder": True},
        {"predictor_backbone": lr.GRU()},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_a_supplied_explainer_would_ignore_is_refused(method, setting, encoder):
    with pytest.raises(lr.InputError, match=f"{method.__name__} .* Set --model.{next(iter(setting))} "):
        lr.Rationalizer(TASK, encoder, method=method(), **setting)


def test_a_stored_model_with_such_settings_is_built_as_it_was():
    stored = read_json(Path(__file__).parents[1] / "released/format_2/fresh/model/rationalizer.json")
    plain = build_model(migrated(stored, ""), lr.Rationalizer)
    stored["settings"] |= {"priors": {"length": 1.0}, "position_bias": True, "frozen_explainer_layers": 0}
    model = build_model(migrated(stored, ""), lr.Rationalizer)
    assert model.state_dict().keys() == plain.state_dict().keys()
    assert frozen(model) == frozen(plain)


class Scaled(lr.Explainer):
    keeps_scorer = True

    def __init__(self, scale: float = 1.0):
        super().__init__()
        self.scale = scale

    def setup(self, scorer, predictor, target):
        self.scorer, self.feature_size = scorer, scorer.feature_size

    def forward(self, batch):
        logits, features = self.scorer(batch)
        return self.scale * logits, features


class Supplying(lr.Joint):
    def new_explainer(self, task, backbone):
        return Scaled(3.0)


class Replacing(lr.Joint):
    replaces_players = True

    def setup(self, model):
        scorer, model.explainer = model.explainer, Scaled(3.0)
        model.explainer.setup(scorer, model.predictor, model.target)


@pytest.mark.parametrize("method", [Supplying, Replacing])
def test_a_methods_own_explainer_is_exported(method):
    check_method(method(), backbone=lr.GRU())


def test_a_supplied_explainer_predicts_without_its_method(encoder):
    copy = predicting_copy(lr.Rationalizer(TASK, encoder, method=Supplying()))
    assert copy.explainer.scale == 3.0
    assert not isinstance(copy.method, Supplying)


@pytest.mark.parametrize("name", sorted({*METHODS, "Convex"}))
def test_every_method_goes_on_with_a_new_class(name, encoder):
    def model_of(task):
        method = lr.Convex() if name == "Convex" else METHODS[name]()
        backbone = lr.NGrams(size=20) if name == "Convex" else None
        return lr.Rationalizer(task, encoder, lr.GaussianSparseMAP(learn_sigma=True), method=method, backbone=backbone)

    earlier, model = model_of(TASK), model_of(replace(TASK, labels=("bad", "fair", "good"), label_counts=(5, 5, 5)))
    assert take_weights(model, earlier.state_dict(), TASK.labels, "It") == []
    heads = {place: part.head for place, part in earlier.named_modules() if isinstance(part, lr.Predictor)}
    for place, head in heads.items():
        widened = model.get_submodule(place).head
        assert torch.equal(widened.weight[[0, 2]], head.weight)
        assert not widened.weight[1].any()
        assert widened.bias[1] == head.bias.min()


def test_the_usual_explainers_weights_go_into_one_that_keeps_it_and_back(encoder):
    first, wrapped, last = (lr.Rationalizer(TASK, encoder, method=method) for method in (None, Supplying(), None))
    assert take_weights(wrapped, first.state_dict(), TASK.labels, "It") == []
    assert take_weights(last, wrapped.state_dict(), TASK.labels, "It") == []
    assert torch.equal(last.explainer.head.weight, first.explainer.head.weight)


def test_an_explainer_of_other_ngrams_is_refused():
    earlier, model = (
        lr.Rationalizer(TASK, None, backbone=lr.NGrams(kind, size=20), predictor_backbone=lr.NGrams(size=20))
        for kind in ("word", "char")
    )
    with pytest.raises(lr.InputError, match="selects with NGrams"):
        require_same_backbones(model, describe(earlier), earlier.state_dict(), "It")


def test_a_stored_config_with_such_settings_opens_and_the_overlays_unset_them():
    stored = (Path(__file__).parents[1] / "released/format_2/fresh/config.yaml").read_text()
    Path("config.yaml").write_text(stored.replace("position_bias: false", "position_bias: true"))
    assert not parse("fit", ["-c", "config.yaml"]).settings.position_bias
    for overlay in ("fresh", "best_sentence"):
        settings = parse("fit", ["-c", "beer_quick", "-c", overlay]).settings
        assert (settings.position_bias, settings.sentence_weight, settings.shared_encoder) == (False, 0, False)
