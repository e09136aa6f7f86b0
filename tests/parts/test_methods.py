"""Each method's defining property, and the updates that all methods with phases share."""

import collections
import copy
import itertools

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins import MixedPrecision
from safetensors import safe_open
from transformers import AutoModel

import lightning_rationales as lr
from lightning_rationales.testing import check_method
from lightning_rationales.training.step import phase_losses
from tests.corpora import write_beer
from tests.support import METHODS, plain_trainer, with_method

NO_DROPOUT = {"dropout": 0.0, "attention_dropout": 0.0}
RATES = dict.fromkeys(("explainer_lr", "predictor_lr", "head_lr"), 0.01)


@pytest.fixture
def data(encoder, reviews):
    return lr.MoviesDataModule(reviews, encoder=encoder, batch_size=8)


def model_of(method, data, **settings):
    torch.manual_seed(0)
    return lr.Rationalizer(data.task, data.encoder, None, lr.KLPrior(), method=method, sparsity=0.4, **RATES | settings)


def weights_of(player):
    return torch.nn.utils.parameters_to_vector(player.parameters()).detach().clone()


def players_changed_by_each_update(model, data, players, **settings):
    states = []
    model.on_before_optimizer_step = lambda _: states.append({name: weights_of(p) for name, p in players.items()})
    plain_trainer(limit_train_batches=2, limit_val_batches=0, **settings).fit(model, data)
    model.on_before_optimizer_step(None)
    return [
        {name for name in players if not torch.equal(before[name], after[name])}
        for before, after in itertools.pairwise(states)
    ]


@pytest.mark.parametrize("name", METHODS)
def test_every_method_passes_its_checks(name):
    check_method(**with_method(name))


class Forgetful(lr.ThreePlayer):
    def phases(self, model):
        return [lr.Phase([model.predictor]), lr.Phase([model.explainer])]


class Counting(lr.Method):
    def setup(self, model):
        self._seen = collections.deque()  # named as a cache, so only resuming shows that it is state

    def phases(self, model):
        self._seen.append(None)
        batches = len(self._seen)
        return [lr.Phase([model.explainer, model.predictor], lambda s: {"task": s.task_loss(s.output) / batches})]


class Averaging(lr.Method):
    def phases(self, model):
        return [lr.Phase([model.explainer, model.predictor], lambda step: {"task": step.task_loss(step.output).mean()})]


@pytest.mark.parametrize(
    ("method", "complaint"),
    [(Forgetful, "complement never changes"), (Counting, "exact resuming"), (Averaging, "one value for each example")],
)
def test_a_broken_method_is_told_its_rule(method, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_method(method())


def test_under_mcd_the_explainers_gradient_ignores_the_labels(data):
    batch = next(iter(data.train_dataloader()))

    def gradient(method, targets):
        model = model_of(method, data)
        batch.targets = targets
        losses = [loss for phase in method.phases(model) for loss in phase_losses(model, batch, phase)[0].values()]
        return torch.autograd.grad(sum(loss.mean() for loss in losses), model.explainer.head.weight)[0]

    labels = batch.targets
    assert torch.equal(gradient(lr.MCD(), labels), gradient(lr.MCD(), 1 - labels))
    assert not torch.equal(gradient(lr.Joint(), labels), gradient(lr.Joint(), 1 - labels))


def test_mcds_second_phase_leaves_the_predictor_unchanged(data):
    model = model_of(lr.MCD(), data, weight_decay=0.1)
    changed = players_changed_by_each_update(model, data, {"S": model.explainer, "P": model.predictor})
    assert changed == [{"S", "P"}, {"S"}] * 2


def test_the_explainers_step_never_changes_the_complements_reader(data):
    model = model_of(lr.ThreePlayer(), data)
    players = {"S": model.explainer, "P": model.predictor, "C": model.method.complement}
    assert players_changed_by_each_update(model, data, players) == [{"P", "C"}, {"S"}] * 2


def test_a_correct_reader_of_the_complement_costs_the_explainer(data):
    model, batch = model_of(lr.ThreePlayer(weight=2.0, margin=0.5), data), next(iter(data.train_dataloader()))
    torch.nn.init.zeros_(model.method.complement.head.weight)
    model.method.complement.head.bias.data = torch.tensor([20.0, -20.0])  # it always answers the first class
    losses, _ = phase_losses(model, batch, model.method.phases(model)[1])
    torch.testing.assert_close(losses["gap"], 2.0 * (losses["task"] + 0.5) * (batch.targets == 0))


def test_freshs_last_stage_leaves_every_mask_unchanged(data):
    model, batch = model_of(lr.FRESH(teacher_epochs=1), data), next(iter(data.test_dataloader()))
    seen = []

    def look(*_):
        copied = copy.deepcopy(model).eval()
        seen.append((copied(batch)[1].mask, weights_of(copied.predictor)))

    look()
    plain_trainer(max_epochs=2, callbacks=[LambdaCallback(on_train_epoch_end=look)]).fit(model, data)
    (untaught, at_first), (taught, after_teacher), (at_last, trained) = seen
    assert torch.equal(taught, at_last)
    assert not torch.equal(untaught, taught)
    assert torch.equal(at_first, after_teacher)
    assert not torch.equal(after_teacher, trained)


def test_fresh_scores_units_by_the_stock_encoders_attention(data):
    model, batch = model_of(lr.FRESH(), data).eval(), next(iter(data.test_dataloader()))
    stock = AutoModel.from_pretrained(data.encoder, attn_implementation="eager")
    output = stock(batch.pieces, batch.unit != -2, batch.segments, output_attentions=True)
    from_cls = output.attentions[-1][:, :, 0].mean(1)
    expected = torch.stack([(from_cls * (batch.unit == n)).sum(1) for n in range(batch.valid.shape[1])], dim=1)
    torch.testing.assert_close(model(batch)[1].probs, expected, atol=1e-5, rtol=0)


def test_a_preliminary_stage_is_added_to_the_epochs_and_is_never_the_best(data):
    rates = []
    model = model_of(lr.FRESH(teacher_epochs=2), data, lr_schedule="linear")
    note = LambdaCallback(
        on_train_batch_start=lambda trainer, *_: rates.append(trainer.optimizers[0].param_groups[0]["lr"])
    )
    lr.fit(model, data, "run", max_epochs=1, patience=1, callbacks=[note], enable_progress_bar=False)
    assert torch.load("run/checkpoints/best.ckpt")["epoch"] == 2
    assert rates == pytest.approx([0.01 * (1 - step / steps) for steps in (12, 6) for step in range(steps)])


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("Joint", "BestSentence")])
def test_every_method_trains_on_numbers_and_exports_only_what_predicts(name, encoder, tmp_path):
    beer = lr.BeerDataModule(write_beer(tmp_path / "beer"), encoder=encoder, aspect="aroma", unit="word")
    trained = lr.fit(model_of(data=beer, **with_method(name)), beer, "run", max_epochs=1, enable_progress_bar=False)
    with safe_open("run/model/model.safetensors", "pt") as stored:
        assert {key.partition(".")[0] for key in stored.keys()} == {"explainer", "predictor"}  # noqa: SIM118
    assert lr.load("run").explain("we sat . superb !") == trained.explain("we sat . superb !")


class ByHand(lr.Joint):
    is_one_update = False


@pytest.mark.parametrize("precision", ["32", "bf16-mixed", "scaled"])
@pytest.mark.parametrize("clipping", ["norm", "value"])
def test_our_updates_equal_lightnings(precision, clipping, data):
    """Under accumulation that does not divide the epoch, clipping, a schedule, and float16's loss scaler."""

    def trained(method):
        model = model_of(method, data, lr_schedule="linear")
        model.configure_optimizers = lambda: with_plain_sgd(lr.Rationalizer.configure_optimizers(model))
        scaler = torch.amp.GradScaler("cpu", init_scale=256.0)
        arithmetic = (
            {"plugins": MixedPrecision("16-mixed", "cpu", scaler)}
            if precision == "scaled"
            else {"precision": precision}
        )
        clip = {"gradient_clip_val": 0.5 if clipping == "norm" else 0.01, "gradient_clip_algorithm": clipping}
        trainer = plain_trainer(
            accumulate_grad_batches=2, limit_train_batches=3, limit_val_batches=0, **clip, **arithmetic
        )
        before = weights_of(model)
        trainer.fit(model, data)
        assert trainer.global_step == 2
        return weights_of(model) - before

    def with_plain_sgd(configured):  # Adam would hide a gradient of the wrong size
        optimizer = torch.optim.SGD([w for group in configured["optimizer"].param_groups for w in group["params"]], 0.1)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, configured["lr_scheduler"]["scheduler"].lr_lambdas[0])
        return {"optimizer": optimizer, "lr_scheduler": configured["lr_scheduler"] | {"scheduler": schedule}}

    ours, lightnings = trained(ByHand()), trained(lr.Joint())
    assert (ours - lightnings).norm() < (1e-5 if precision == "32" else 0.05) * lightnings.norm()


def test_a_part_learns_the_step_and_the_epoch(data):
    class Annealed(lr.GumbelBernoulli):
        def on_progress(self, step, epoch):
            seen.append((step, epoch))

    seen = []
    model = lr.Rationalizer(data.task, data.encoder, Annealed(), method=lr.MCD())
    plain_trainer(max_epochs=2, limit_train_batches=3, accumulate_grad_batches=2, limit_val_batches=0).fit(model, data)
    assert seen == [(0, 0), (0, 0), (1, 0), (2, 1), (2, 1), (3, 1)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-c mcd -c shared_encoder", "set shared_encoder to false"),
        ("-c noise_injection --model.backbone NGrams", "backbones that read them"),
        ("-c three_player -c first", "FirstUnits has none"),
        ("-c fresh --model.backbone NGrams", "attention, which NGrams does not have"),
    ],
)
def test_a_method_refuses_what_it_cannot_work_with(flags, cause, tiny, refusal):
    assert cause in refusal("fit", *tiny, *flags.split())
