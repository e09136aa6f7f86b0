"""pyhighlights' MCD on the Beer reviews, word vectors and GRU size of `beer_gru`. Needs `pip install pyhighlights`.

OMP_NUM_THREADS=1 python benchmarks/mcd_peer.py [--sparsity-weight 6 --continuity-weight 6]
"""

import argparse
import copy
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import lightning
import pyhighlights
import torch
from cinnamon.registry import Registry
from pyhighlights.components.models.data import InputData
from pyhighlights.components.models.spp import implementations
from pyhighlights.configurations import keys
from timing import options, print_header, print_row, skip_without
from torch import Tensor
from torch.utils.data import DataLoader
from transformers import AutoModel

import lightning_rationales as lr
from lightning_rationales.records import PADDING

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SHARE, PATIENCE = 0.15, 4


def converted(batch: lr.Batch) -> InputData:
    return InputData(
        features=batch.pieces,
        mask=batch.valid.float(),
        sample_ids=torch.as_tensor(batch.indices),
        y_true=batch.targets,
        highlight_true=batch.gold.long(),
        word_ids=batch.unit.clamp(min=-1),
        attention_mask=batch.unit != PADDING,
    )


def unpacked_states(gru: Any, norm: Any, dropout: Any, inputs: Tensor, valid: Tensor) -> Tensor:
    """The peer's GRU states, without its packed sequences, whose backward pass is quadratic in time on a CPU."""
    places = torch.arange(valid.shape[1])
    mirrored = (valid.sum(1, keepdim=True) - 1 - places).where(valid, places)
    rows = torch.arange(len(valid))[:, None]
    start = inputs.new_zeros(1, len(inputs), gru.hidden_size)

    def scan(sequence: Tensor, weights: list[Tensor]) -> Tensor:
        return torch.gru(sequence, start, weights, True, 1, 0.0, gru.training, False, True)[0]

    rightward = scan(inputs, gru.all_weights[0])
    leftward = scan(inputs[rows, mirrored], gru.all_weights[1])[rows, mirrored]
    return dropout(norm(torch.cat([rightward, leftward], dim=-1))) * valid[..., None]


def use_unpacked_states(model: Any, batch: InputData) -> None:
    expected = model.selector_backbone.encode(batch.features, batch.attention())
    implementations.recurrent_states = unpacked_states
    torch.testing.assert_close(model.selector_backbone.encode(batch.features, batch.attention()), expected)


def peer(data: lr.BeerDataModule, given: argparse.Namespace) -> Any:
    Registry.build(directory=Path(pyhighlights.__file__).parent)
    vectors = AutoModel.from_pretrained(ENCODER).get_input_embeddings().weight.detach()
    counts = data.task.label_counts
    backbone = {"embedding_dim": vectors.shape[1], "hidden_size": 32}
    for key, settings in {
        keys.GRU_BACKBONE: backbone,
        keys.UNNORMALISED_GRU_BACKBONE: backbone,
        keys.CROSS_ENTROPY: {"weight": [sum(counts) / len(counts) / count for count in counts]},
        keys.SPARSITY_LOSS: {"coefficient": given.sparsity_weight},
        keys.CONTIGUITY_LOSS: {"coefficient": given.continuity_weight},
        keys.ADAM: {"lr": given.rate},
    }.items():
        for name, value in settings.items():
            setattr(Registry.retrieve_configuration(key), name, value)
    model = Registry.from_key(keys.GRU_MCD)
    model.load_embeddings(torch.nn.functional.layer_norm(vectors, vectors.shape[1:]))
    return model


@torch.no_grad()
def token_f1(model: Any, batches: Iterable[lr.Batch]) -> float:
    """Pooled, of the best 15% of all the words. Left to its own choice, it selects almost none."""
    scores, gold = [], []
    for batch in batches:
        counted = batch.valid & batch.has_gold[:, None]
        logits, _ = model.select(converted(batch), model.selectors[0], model.selector_backbone)
        scores.append(logits.diff(dim=-1)[..., 0][counted])
        gold.append(batch.gold[counted])
    score, is_gold = torch.cat(scores), torch.cat(gold)
    selected = score > score.quantile(1 - SHARE)
    return (2 * (selected & is_gold).sum() / (selected.sum() + is_gold.sum())).item()


class Best(lightning.Callback):
    """Keeps the weights of the pass with the best validation token F1, and stops when that no longer rises."""

    def __init__(self, validation: list[lr.Batch]) -> None:
        self.validation = validation
        self.score, self.epoch, self.weights = -1.0, 0, {}

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        score = token_f1(model, self.validation)
        print(f"Pass {trainer.current_epoch + 1}: validation token F1 {score:.3f}", flush=True)
        if score > self.score:
            self.score, self.epoch, self.weights = score, trainer.current_epoch, copy.deepcopy(model.state_dict())
        trainer.should_stop = trainer.current_epoch - self.epoch >= PATIENCE


def main() -> None:
    own = argparse.ArgumentParser(add_help=False)
    own.add_argument("--sparsity-weight", type=float, default=6.0)
    own.add_argument("--continuity-weight", type=float, default=6.0)
    own.add_argument("--rate", type=float, default=2e-3)
    own.add_argument("--epochs", type=int, default=20)
    given = options(__doc__, [], own)
    skip_without(given)
    lightning.seed_everything(1)
    reading = {"aspect": "aroma", "binarize": True, "unit": "word", "window": "head", "encoder": ENCODER}
    data = lr.BeerDataModule(given.data / "beer", **reading, batch_size=32, tuning_reviews=200)
    data.prepare_data()
    model = peer(data, given)
    best = Best(list(data.val_dataloader()))
    batches = DataLoader(list(map(converted, data.train_dataloader())), batch_size=None, shuffle=True)
    use_unpacked_states(model, next(iter(batches)))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=given.epochs, callbacks=best, limit_val_batches=0, **quiet).fit(model, batches)
    model.load_state_dict(best.weights)
    print_header("pyhighlights' MCD, on test", "Pass", "Token F1 at 15%")
    print_row(best.epoch + 1, f"{token_f1(model, data.test_dataloader()):.3f}")


if __name__ == "__main__":
    main()
