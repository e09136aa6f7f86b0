"""A training step on a GPU never waits for it. These tests need no GPU: see tests/device.py."""

import copy

import pytest
import torch
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.strategies import SingleDeviceStrategy

import lightning_rationales as lr
from lightning_rationales.errors import TrainingError
from lightning_rationales.host import peek, upload, without_waiting
from lightning_rationales.network.attributes import announce_progress
from lightning_rationales.training.step import phase_losses
from tests.device import DEVICE, device
from tests.encoders import FAMILIES
from tests.support import METHODS, OBJECTIVES, SAMPLERS, plain_trainer, with_method

BACKBONES = {
    "Transformer": lr.Transformer,
    "GRU": lambda: lr.GRU(4),
    "NGrams": lambda: lr.NGrams(size=200),
    "frozen Unitwise": lr.Unitwise,
    "fine-tuned Unitwise": lambda: lr.Unitwise(frozen=False),
    "joined": lambda: [lr.NGrams(size=200), lr.Unitwise()],
}


@pytest.fixture(scope="module")
def data(encoder, reviews):
    return lr.MoviesDataModule(reviews, encoder=encoder, window="whole", max_length=32, batch_size=3)


def model_for(data, **arguments):
    settings = {"objective": lr.KLPrior(), "sparsity": 0.4, "dropout": 0.0, "attention_dropout": 0.0}
    model = lr.Rationalizer(data.task, data.encoder, **settings | arguments)
    for part in model.modules():
        if isinstance(part, lr.NGrams):
            part.prepare(data.train_dataloader())
    announce_progress(model, step=5, epoch=model.method.preliminary_epochs)
    return model


def gradients(model, batch):
    """Of every phase's losses."""
    torch.manual_seed(0)
    total = 0
    for phase in model.method.phases(model):
        total = total + sum(loss.mean() for loss in phase_losses(model, batch, phase)[0].values())
    learning = [weights for weights in model.parameters() if weights.requires_grad]
    return [total, *torch.autograd.grad(total, learning, materialize_grads=True)]


def waits_of_a_step(model, data):
    """The step must also give what it gives on the CPU."""
    batch, on_host = next(iter(data.train_dataloader())), copy.deepcopy(model)
    has_a_cache = any(isinstance(part, lr.NGrams | lr.Unitwise | lr.BertMCD | lr.DAR) for part in model.modules())
    expected = [gradients(on_host, batch) for _ in range(1 + has_a_cache)][-1]
    with device() as remote:
        model.to(DEVICE)
        if has_a_cache:  # which takes a read to fill
            gradients(model, batch.to(DEVICE))
        remote.waits.clear()
        found = gradients(model, batch.to(DEVICE))
        waits = list(remote.waits)
        torch.testing.assert_close([values.cpu() for values in found], expected, atol=2e-5, rtol=1e-3)
    return waits


def allowed_waits(sampler):
    """The exact solvers run on the host, and so does the gradient of the Gibbs marginals."""
    return {None: 0, "gibbs": 2}.get(getattr(sampler, "_marginals", None), 1)


@pytest.mark.parametrize("name", SAMPLERS)
def test_only_a_solver_waits(name, data):
    model = model_for(data, sampler=SAMPLERS[name]())
    waits = waits_of_a_step(model, data)
    assert len(waits) == allowed_waits(model.sampler), waits


@pytest.mark.parametrize("sampler", ["straight-through Gumbel", "leave-one-out", "SparseMAP"])
@pytest.mark.parametrize("name", [name for name in BACKBONES if name != "Transformer"])
def test_no_backbone_waits(name, sampler, encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, max_length=16, batch_size=3)
    model = model_for(data, backbone=BACKBONES[name](), sampler=SAMPLERS[sampler]())
    waits = waits_of_a_step(model, data)
    assert len(waits) == allowed_waits(model.sampler), waits


@pytest.mark.parametrize("name", ["Transformer", "fine-tuned Unitwise"])
@pytest.mark.parametrize("family", FAMILIES)
def test_no_family_of_encoders_waits(family, name, encoder_of, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder_of(family), unit="word", batch_size=2, max_length=24)
    extras = {"position_bias": True, "sentence_weight": 0.5, "priors": {"overlap": 1, "length": 1}, "budget": 3}
    model = model_for(data, backbone=BACKBONES[name](), shared_encoder=True, pooling="mean", **extras)
    assert waits_of_a_step(model, data) == []


@pytest.mark.parametrize("name", METHODS)
def test_no_method_waits(name, data):
    assert waits_of_a_step(model_for(data, **with_method(name)), data) == []


@pytest.mark.parametrize("name", OBJECTIVES)
def test_no_objective_or_term_waits(name, data):
    terms = [lr.Continuity(), lr.Supervision(), lr.Agreement()]
    assert waits_of_a_step(model_for(data, objective=OBJECTIVES[name](), terms=terms), data) == []


def test_the_predictor_drops_what_a_solver_left_out(encoder, reviews):
    data, widths = lr.MoviesDataModule(reviews, encoder=encoder, batch_size=3), []
    model = model_for(data, sampler=lr.SparseMAP(temperature=0.001), budget=1)
    model.predictor.encoder.register_forward_pre_hook(lambda _, inputs: widths.append(inputs[0].shape[1]))
    waits_of_a_step(model, data)
    on_the_host, on_the_device = widths
    assert on_the_host == on_the_device < next(iter(data.train_dataloader())).pieces.shape[1]


def fit_on_the_device(model, data, at_each_batch, **settings):
    """Five batches, of which Lightning logs the fourth."""
    settings |= {"limit_train_batches": 5, "limit_val_batches": 0, "log_every_n_steps": 4, "gradient_clip_val": 1.0}
    callbacks = [LambdaCallback(on_train_batch_start=at_each_batch)]
    trainer = plain_trainer(strategy=SingleDeviceStrategy(DEVICE), callbacks=callbacks, **settings)
    trainer.accelerator.setup_device = lambda _: None
    trainer.fit(model, data)


@pytest.mark.parametrize("method", ["Joint", "MCD"])
def test_between_logged_steps_the_whole_loop_never_waits(method, data):
    model, counts = model_for(data, method=METHODS[method]()), []
    with device() as remote:
        fit_on_the_device(model, data, lambda *_: counts.append(len(remote.waits)), enable_progress_bar=True)
    assert counts[1] == counts[2] == counts[3] < counts[4], remote.waits[counts[1] : counts[3]]


@pytest.mark.parametrize("step", [1, 4])
def test_a_nan_is_reported_later_with_its_own_step(step, data):
    def spoil(trainer, model, batch, index):
        if index == step:
            model.explainer.head.bias.data.fill_(torch.nan)

    with device(), pytest.raises(TrainingError, match=f"step {step}: NaN or infinity in the explainer's scores"):
        fit_on_the_device(model_for(data, sampler=lr.Reinforce()), data, spoil)


def test_a_nan_that_reaches_the_solver_is_blamed_on_its_cause(data):
    def spoil(trainer, model, batch, index):
        model.explainer.encoder.word_vectors().weight.data.fill_(torch.nan)

    with device(), pytest.raises(TrainingError, match="step 0: NaN or infinity in the explainer's scores"):
        fit_on_the_device(model_for(data, sampler=lr.GaussianSparseMAP(learn_sigma=True)), data, spoil)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_host_forgets_its_copy_of_a_changed_tensor(mode):
    with mode(), without_waiting():
        assert peek(upload(torch.zeros(2), DEVICE).fill_(3)) is None


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", METHODS)
def test_every_method_trains_on_a_gpu(name, precision, data):
    model = model_for(data, **with_method(name))
    before = model.predictor.head.weight.detach().clone()
    trainer = plain_trainer(accelerator="gpu", devices=1, precision=precision, max_epochs=2, gradient_clip_val=1.0)
    trainer.fit(model, data)
    assert not torch.equal(model.predictor.head.weight.cpu(), before)


@pytest.mark.gpu
@pytest.mark.parametrize("name", BACKBONES)
def test_cuda_itself_sees_no_wait(name, data):
    model, batch = model_for(data, backbone=BACKBONES[name]()).cuda(), next(iter(data.train_dataloader()))
    gradients(model, batch.to("cuda"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = gradients(model, batch.to("cuda"))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert found[0].isfinite()


@pytest.mark.parametrize(
    "read", [bool, torch.nonzero, torch.unique, lambda x: x.tolist(), lambda x: x[x > 0], lambda x: x.cpu()]
)
def test_the_stand_in_sees_a_read_back(read):
    with device() as remote:
        read(torch.ones(1, device=DEVICE))
    assert len(remote.waits) == 1
