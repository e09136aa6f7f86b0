"""Pretrained encoders, with their own tokenizers."""

import pytest
import torch
from transformers import AutoModel, AutoTokenizer

import lightning_rationales as lr

pytestmark = pytest.mark.real


@pytest.mark.parametrize("name", ["google/bert_uncased_L-2_H-128_A-2", "distilbert/distilbert-base-uncased"])
def test_with_everything_selected_the_predictor_is_the_stock_encoder(name, reviews):
    data = lr.MoviesDataModule(reviews, encoder=name, eval_batch_size=1)
    batch, model = next(iter(data.test_dataloader())), lr.Rationalizer(data.task, name, lr.FullText()).eval()
    inputs = AutoTokenizer.from_pretrained(name)(batch.examples[0].query, batch.examples[0].text, return_tensors="pt")
    assert torch.equal(inputs["input_ids"], batch.pieces)
    expected = model.predictor.head(AutoModel.from_pretrained(name)(**inputs).last_hidden_state[:, 0])
    torch.testing.assert_close(model(batch)[2], expected, atol=1e-4, rtol=0)
