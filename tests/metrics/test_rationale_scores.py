import pytest
import torch
from sklearn.metrics import f1_score
from torchmetrics import MetricCollection

import lightning_rationales as lr
from tests.support import plain_trainer


@pytest.fixture(scope="module")
def scored(encoder, reviews):
    """An untrained model, its validation batches, and what a trainer logs of them."""
    torch.manual_seed(0)
    data = lr.MoviesDataModule(reviews, encoder=encoder, eval_batch_size=4)
    model = lr.Rationalizer(data.task, encoder, lr.FirstUnits(), faithfulness=False)
    (logged,) = plain_trainer().validate(model, data, verbose=False)
    return model.eval(), list(data.val_dataloader()), logged


def test_a_loop_of_ones_own_gives_what_the_model_logs(scored):
    model, batches, logged = scored
    metrics = MetricCollection([lr.RationaleScores(model.task.constant)], prefix="val/")
    true, given = [], []
    for batch in [*batches, batches[0]]:  # as a sampler may repeat some
        metrics.update(batch.examples, model.predict(batch))
    for batch in batches:
        true += [example.label for example in batch.examples]
        given += [prediction.label for prediction in model.predict(batch)]
    found = {name: value.item() for name, value in metrics.compute().items()}
    assert found | {"val/loss": logged["val/loss"]} == pytest.approx(logged)
    assert found["val/task_f1"] == pytest.approx(f1_score(true, given, average="weighted"))


def test_a_call_scores_its_batch_and_keeps_it_until_a_reset(scored):
    model, (first, second, *_), _ = scored
    metric, alone, reversed_order = (lr.RationaleScores() for _ in range(3))
    metric(first.examples, model.predict(first))
    alone.update(second.examples, model.predict(second))
    assert metric(second.examples, model.predict(second)) == alone.compute() != metric.compute()
    for batch in (second, first):
        reversed_order.update(batch.examples, model.predict(batch))
    assert metric.compute() == reversed_order.compute()
    metric.reset()
    metric.update(second.examples, model.predict(second))
    assert metric.compute() == alone.compute()


def test_the_validation_loss_is_the_mean_over_examples(scored):
    model, batches, logged = scored
    outputs, targets = torch.cat([model(batch)[2] for batch in batches]), torch.cat([b.targets for b in batches])
    assert logged["val/loss"] == pytest.approx(torch.nn.functional.cross_entropy(outputs, targets).item())
