import random

import pytest
import torch

import lightning_rationales as lr
from tests.corpora import VERDICTS, sentence, write_reviews
from tests.support import SAMPLERS, first_losses, plain_trainer


@pytest.mark.parametrize("unit", ["sentence", "word"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_the_reported_spans_are_exactly_what_the_predictor_read(name, unit, encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, window="whole", unit=unit, max_length=24)
    model, read = lr.Rationalizer(data.task, encoder, SAMPLERS[name](), sparsity=0.8), []
    model.predictor.encoder.register_forward_pre_hook(lambda _, inputs: read.append(inputs))
    batch = next(iter(data.test_dataloader()))
    first_losses(model, batch)
    predictions = model.eval().predict(batch)
    (in_training, _, _), (vectors, _, visibility), *_ = read  # the rest read what was left out
    assert batch.pieces.shape[1] > 24 >= max(in_training.shape[1], vectors.shape[1])
    table = model.predictor.encoder.model.get_input_embeddings().weight
    pieces = (vectors[..., None, :] == table).all(-1).int().argmax(-1)
    for example, prediction, row, present in zip(batch.examples, predictions, pieces, visibility.present, strict=True):
        words = [word for span in prediction.spans_in(example) for word in example.word_texts(*span)]
        tokens = [data.vocabulary.tokenizer.id_to_token(piece) for piece in row[present]]
        assert words
        assert tokens == ["[CLS]", "the", "film", "[SEP]", *words, "[SEP]"]


def test_every_chunk_carries_the_query_and_every_unit_is_scored_once(encoder, reviews):
    data = lr.MoviesDataModule(reviews, encoder=encoder, window="whole", chunk_length=20)
    batch = next(iter(data.test_dataloader()))
    assert len(batch.chunks) > len(batch)
    assert (batch.pieces.take(batch.chunks[:, :4]) == batch.pieces[0, :4]).all()
    places = batch.chunks[batch.chunks >= 0]
    assert sorted(places[batch.unit.take(places) >= 0].tolist()) == (batch.unit.flatten() >= 0).nonzero()[:, 0].tolist()
    scores = lr.Rationalizer(data.task, encoder).score_units(batch)
    assert scores.logits[scores.valid].all()


def test_only_whole_finds_a_deciding_sentence_beyond_piece_3000(encoder, tmp_path):
    fillers = [sentence(random.Random(number), 100) for number in range(3)]
    verdicts = {label: " ".join([word] * 100) for label, word in VERDICTS.items()}
    source = write_reviews(tmp_path, (24, 2, 12), verdicts, (30, 32), (0, 3), "", lambda rng: rng.choice(fillers))

    def scores(window, terms):
        torch.manual_seed(0)
        data = lr.MoviesDataModule(source, encoder=encoder, window=window, chunk_length=128, batch_size=2)
        assert all(example.gold[0][0] > 3000 for example in data.examples("test"))
        rates = {"explainer_lr": 0.003, "head_lr": 0.01, "embedding_lr": 0.02, "dropout": 0.0, "attention_dropout": 0.0}
        reading = {"pooling": "mean", "predictor_pooling": "mean", "shared_encoder": True, "budget": 2}
        model = lr.Rationalizer(
            data.task, encoder, lr.GaussianSparseMAP(transition=0.0), terms=terms, **rates, **reading
        )
        trainer = plain_trainer(max_epochs=8, limit_val_batches=0)
        trainer.fit(model, data)
        (found,) = trainer.test(model, data, verbose=False)
        return found["test/accuracy"], found["test/token_recall"]

    assert scores("whole", [lr.Supervision()]) == (1, 1)
    assert scores("head", [lr.Supervision()]) == (pytest.approx(0.5, abs=0.3), 0)
    accuracy, recall = scores("whole", [])
    assert accuracy == 1
    assert recall >= 0.5  # from labels alone, finding it for one of two classes is enough to be right
