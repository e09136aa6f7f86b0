"""What each backbone costs on Movies, against transformers' classifier on the same pieces.

python benchmarks/backbones.py [--device cuda --precision bf16 --encoder google-bert/bert-base-uncased]
"""

import argparse
import logging
from collections.abc import Iterator

import torch
from cost import load, stock
from timing import interleaved, options, our_loss, print_header, print_row, skip_without, stepper
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification

from lightning_rationales.records import Batch

BATCHES = 3
WHOLE = ["--data.window", "whole", "--data.max_sentences", "null"]
UNITWISE = ["--model.backbone", "Unitwise", "--model.backbone.frozen", "false", "--model.shared_encoder", "true"]
MODELS = {
    "Unitwise, fine-tuned and shared, whole reviews": [*WHOLE, *UNITWISE],
    "Transformer, whole reviews": WHOLE,
    "Transformer, the first 512 pieces": [],
}


class Stock:
    """A batch for the classifier, which reads a review in stretches of up to 512 pieces and adds their logits."""

    def __init__(self, batch: Batch, device: str) -> None:
        lengths = (batch.chunks >= 0).sum(-1)
        is_short = lengths <= lengths.max() // 2  # padded apart, so that the last stretches waste little
        self.groups = [self._group(batch, batch.chunks[side], device) for side in (is_short, ~is_short) if side.any()]
        self.targets = batch.targets.to(device)

    @staticmethod
    def _group(batch: Batch, chunks: torch.Tensor, device: str) -> list[torch.Tensor]:
        chunks = chunks[:, (chunks >= 0).any(0)]
        owners = chunks[:, 0] // batch.pieces.shape[1]
        return [part.to(device) for part in (batch.pieces.take(chunks), chunks >= 0, owners)]

    def logits(self, classifier: torch.nn.Module) -> torch.Tensor:
        total = torch.zeros(len(self.targets), 2, device=self.targets.device)
        for pieces, present, owners in self.groups:
            total = total.index_add(0, owners, classifier(pieces, present).logits.float())
        return total


def ratios(given: argparse.Namespace, flags: list[str]) -> Iterator[str]:
    ours, batches = load(given, "movies_sib", "--data.batch_size", str(given.batch_size), *flags)
    plain = stock(AutoModelForSequenceClassification, given.encoder, num_labels=2).to(given.device)
    ours.to(given.device)
    theirs = [Stock(batch, given.device) for batch in batches[:BATCHES]]
    batches = [batch.to(given.device) for batch in batches[:BATCHES]]
    autocast = torch.autocast(given.device, torch.bfloat16, enabled=given.precision == "bf16")
    steps = {
        "ours": stepper(ours, autocast(lambda n: our_loss(ours, batches[n]))),
        "plain": stepper(plain, autocast(lambda n: cross_entropy(theirs[n].logits(plain), theirs[n].targets))),
    }
    training = interleaved(steps, BATCHES)
    ours.eval()
    plain.eval()
    with torch.inference_mode(), autocast:
        evaluation = interleaved(
            {"ours": lambda n: ours(batches[n]), "plain": lambda n: theirs[n].logits(plain)}, BATCHES
        )
    return (f"{times['ours'] / times['plain']:.2f}" for times in (evaluation, training))


if __name__ == "__main__":
    more = argparse.ArgumentParser(add_help=False)
    more.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    more.add_argument("--precision", default="32", choices=("32", "bf16"))
    more.add_argument("--batch_size", type=int, default=8)
    arguments = options(__doc__, [], more)
    skip_without(arguments)
    torch.set_flush_denormal(True)  # as the command line does
    logging.disable(logging.INFO)  # Lightning would announce its seed in the middle of a table
    print_header(f"{arguments.encoder} on {arguments.device}, Sparse IB at π = 0.4", "Model", "Evaluation", "A step")
    for name, flags in MODELS.items():
        print_row(name, *ratios(arguments, flags))
