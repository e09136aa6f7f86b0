"""Fused AdamW under mixed precision, fused attention, TF32 and torch.compile."""

from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins import MixedPrecision
from torch.nn.attention import SDPBackend, sdpa_kernel

import lightning_rationales as lr
from lightning_rationales.runs.trainers import tensor_cores
from tests.support import first_losses, plain_trainer

ON_A_GPU = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(scope="module")
def data(encoder, reviews):
    return lr.MoviesDataModule(reviews, encoder=encoder, batch_size=4, max_length=48)


def new_model(data, **settings):
    torch.manual_seed(0)
    return lr.Rationalizer(data.task, data.encoder, dropout=0.0, attention_dropout=0.0, **settings)


def with_a_loss_scaler(**settings):
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=256.0))
    return plain_trainer(plugins=[plugin], limit_train_batches=1, limit_val_batches=0, **settings)


def first_moments(trainer):
    return torch.cat([state["exp_avg"].flatten() for state in trainer.optimizers[0].state.values()])


@pytest.mark.parametrize("limit", [0.01, 1000.0])
def test_the_fused_optimiser_gets_true_gradients_clipped(limit, data):
    plain = plain_trainer(limit_train_batches=1, limit_val_batches=0)
    scaled = with_a_loss_scaler(gradient_clip_val=limit)
    for trainer in (plain, scaled):
        trainer.fit(new_model(data), data)
    assert scaled.optimizers[0].defaults["fused"]
    true_norm, found_norm = (10 * first_moments(trainer).norm().item() for trainer in (plain, scaled))  # 1 - β₁
    assert 0.01 < true_norm < 1000
    assert found_norm == pytest.approx(min(true_norm, limit), rel=0.02)


def test_a_hook_sees_true_gradients_under_a_loss_scaler(data):
    norms = []

    def note(trainer, model, optimizer):
        norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), torch.inf).item())

    hooks = [LambdaCallback(on_before_optimizer_step=note)]
    plain_trainer(limit_train_batches=1, limit_val_batches=0, callbacks=hooks).fit(new_model(data), data)
    with_a_loss_scaler(callbacks=hooks).fit(new_model(data), data)
    assert norms[1] == pytest.approx(norms[0], rel=0.02)


def test_a_checkpoint_of_an_unfused_optimiser_resumes_under_a_loss_scaler(data):
    first = with_a_loss_scaler()
    first.fit(new_model(data), data)
    for group in first.optimizers[0].param_groups:
        group["fused"] = False
    first.save_checkpoint("unfused.ckpt")
    second = with_a_loss_scaler(max_epochs=2)
    second.fit(new_model(data), data, ckpt_path="unfused.ckpt")
    assert {int(state["step"]) for state in second.optimizers[0].state.values()} == {2}


@pytest.mark.parametrize("device", ["cpu", ON_A_GPU])
def test_a_soft_mask_keeps_attention_on_a_fused_kernel(device, data):
    model, batch = new_model(data).to(device), next(iter(data.train_dataloader())).to(device)
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]), torch.profiler.profile() as run:
        first_losses(model, batch)["task"].sum().backward()
    called = {event.key: event.count for event in run.key_averages()}
    assert called["aten::scaled_dot_product_attention"] == 4  # two layers in each half
    assert model.explainer.head.weight.grad.any()


@pytest.mark.parametrize(("device", "inside"), [("cuda", "high"), ("cpu", "highest")])
def test_tf32_is_on_only_while_a_gpu_trains(device, inside):
    with tensor_cores(SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device(device)))):
        assert torch.get_float32_matmul_precision() == inside
    assert torch.get_float32_matmul_precision() == "highest"


def trained(data, accelerator, **settings):
    model = new_model(data, **settings)
    trainer = plain_trainer(accelerator=accelerator, devices=1, limit_train_batches=3, limit_val_batches=1)
    trainer.fit(model, data)
    return model, first_moments(trainer)


def test_each_layer_compiles_to_one_graph_for_any_length(data, monkeypatch):
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda f, **options: compile_(f, backend=backend, fullgraph=True, **options))
    (plain, expected), (compiled, found) = trained(data, "cpu"), trained(data, "cpu", compile=True)
    assert len(graphs) == 2  # the explainer's layers, and the predictor's gated ones
    torch.testing.assert_close(found, expected)
    assert list(compiled.state_dict()) == list(plain.state_dict())


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", ON_A_GPU])
@pytest.mark.parametrize(
    "backbone", [lr.Transformer, lambda: lr.Unitwise(frozen=False)], ids=["Transformer", "Unitwise"]
)
def test_compiled_training_gives_the_same_gradients(backbone, device, data):
    (_, expected), (_, found) = (trained(data, device, backbone=backbone(), compile=chosen) for chosen in (False, True))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-2)
