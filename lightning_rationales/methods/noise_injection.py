"""Unsupervised selective rationalization with noise injection (Storek et al. 2023)."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from lightning_rationales.backbones import WithWordVectors
from lightning_rationales.errors import require
from lightning_rationales.methods import Phase, Players, Splits, explainer_of, require_one_rationale
from lightning_rationales.methods.a2r import A2R
from lightning_rationales.players import ClassHead
from lightning_rationales.players.explainer import LinearExplainer
from lightning_rationales.ranks import gather_objects
from lightning_rationales.records import Batch, Step


class NoiseInjection(A2R):
    """`A2R` with the soft head on the explainer, and random pieces in what the predictor learns from.

    Pieces of low TF-IDF are replaced most often, so a selection that rests on them is of little use.

    Args:
        weight: The λ of the paper.
        noise: The share of the pieces to replace, p.
    """

    def __init__(self, weight: float = 0.1, noise: float = 0.1) -> None:
        super().__init__(weight)
        require(0 <= noise <= 1, f"NoiseInjection's noise must be in 0..1, got {noise}.")
        self.noise = noise

    def setup(self, model: Players) -> None:
        require_one_rationale(self, model)
        explainer, reader = explainer_of(model, LinearExplainer), model.predictor.encoder
        require(
            explainer.encoder.reads_pieces and reader.reads_pieces,
            "NoiseInjection replaces word pieces, so it needs backbones that read them, as Transformer and GRU do.",
        )
        self.soft_head = ClassHead(explainer.feature_size, model.target.size)
        vectors = reader.word_vectors() if isinstance(reader, WithWordVectors) else None
        tables = (vectors or reader).modules()
        self.replacer = Replacer(min(table.num_embeddings for table in tables if isinstance(table, nn.Embedding)))

    def before_training(self, model: Players, splits: Splits) -> None:
        if not self.replacer.idf.any():  # or the run has resumed
            self.replacer.learn([_pieces_of(batch) for batch in splits("train", "Counting the pieces")])

    def phases(self, model: Players) -> list[Phase]:
        (phase,) = super().phases(model)
        return [replace(phase, reader=partial(self.read_with_noise, model.predictor))]

    def states(self, model: Players, step: Step) -> list[Tensor]:
        return [step.scores.features]

    def read_with_noise(self, predictor: nn.Module, batch: Batch, *arguments: Any) -> Tensor:
        return predictor(self.replacer(batch, self.noise) if self.training else batch, *arguments)


class Replacer(nn.Module):
    """Replaces a document's pieces at random, by the training set's TF-IDF."""

    idf: Tensor
    odds: Tensor  # of each piece as a replacement

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.register_buffer("idf", torch.zeros(vocabulary))
        self.register_buffer("odds", torch.ones(vocabulary))

    def learn(self, batches: list[list[np.ndarray]]) -> None:
        documents = [document for share in gather_objects(batches) for batch in share for document in batch]
        lengths = np.array([len(document) for document in documents])
        places = (np.repeat(np.arange(len(documents)), lengths), np.concatenate(documents))
        shares = sparse.csr_array((np.repeat(1 / lengths, lengths), places), (len(documents), len(self.idf)))
        frequencies = (shares > 0).sum(0)
        idf = np.log((1 + len(documents)) / np.maximum(frequencies, 1))
        totals = shares.sum(0) * idf
        odds = (totals.max() - totals) * (frequencies > 0)
        self.idf.copy_(torch.from_numpy(idf))
        self.odds.copy_(torch.from_numpy(odds if odds.any() else frequencies))

    def chances(self, batch: Batch, noise: float) -> Tensor:
        """`min(1, noise · n · u / Σu)` for each of a document's n pieces, where `u = max(tfidf) − tfidf`."""
        in_document = (batch.unit >= 0).float()
        counts = in_document.new_zeros(len(batch), len(self.idf)).scatter_add(1, batch.pieces, in_document)
        tfidf = counts.gather(1, batch.pieces) * self.idf[batch.pieces] * in_document
        u = (tfidf.amax(1, keepdim=True) - tfidf) * in_document
        shares = u / u.sum(1, keepdim=True).clamp(min=torch.finfo(u.dtype).tiny)
        return (noise * in_document.sum(1, keepdim=True) * shares).clamp(max=1)

    def forward(self, batch: Batch, noise: float) -> Batch:
        is_replaced = self.chances(batch, noise).bernoulli().bool()
        drawn = self.odds.multinomial(batch.pieces.numel(), replacement=True).view(batch.pieces.shape)
        return replace(batch, pieces=drawn.where(is_replaced, batch.pieces))


def _pieces_of(batch: Batch) -> list[np.ndarray]:
    return [row[unit >= 0].int().cpu().numpy() for row, unit in zip(batch.pieces, batch.unit, strict=True)]
