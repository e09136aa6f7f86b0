"""The backbones that read each unit's text: NGrams, Unitwise and CrossEncoder."""

import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfTransformer
from sklearn.utils import murmurhash3_32
from torch.nn.functional import normalize

import lightning_rationales as lr
from lightning_rationales.backbones import ngrams as ngrams_module
from lightning_rationales.data.batching import collate
from lightning_rationales.data.encoding import encode
from lightning_rationales.data.text import segment
from lightning_rationales.lexical import query_overlap, tokens, unit_texts
from tests.parts.test_backbones import TINY, encoder_like
from tests.support import first_losses, plain_trainer


@pytest.fixture(scope="module")
def data(encoder, reviews):
    return lr.MoviesDataModule(reviews, encoder=encoder, window="whole", batch_size=8)


@pytest.fixture(scope="module")
def batch(data):
    return next(iter(data.test_dataloader()))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, data):
    data.prepare_data()
    monkeypatch.setenv("LIGHTNING_RATIONALES_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def built(backbone, task, encoder):
    return lr.Rationalizer(task, encoder, backbone=backbone, shared_encoder=True).eval().predictor.encoder


def texts_of(batch):
    return list(map(unit_texts, batch.examples, batch.unit_spans))


def count_rows(backbone):
    rows = []
    backbone.network.register_forward_hook(lambda _, __, output: rows.append(len(output[0])))
    return rows


@pytest.mark.parametrize(
    ("analyzer", "options"),
    [
        ("word", {"tokenizer": tokens, "token_pattern": None, "ngram_range": (1, 2)}),
        ("char", {"analyzer": "char_wb", "ngram_range": (2, 5)}),
    ],
)
def test_ngrams_are_scikit_learns_tfidf_of_the_selected_units(analyzer, options, data, batch):
    ngrams = built(lr.NGrams(analyzer, size=2000), data.task, None)
    ngrams.prepare(data.train_dataloader())
    analyse = CountVectorizer(**options).build_analyzer()
    counter = CountVectorizer(analyzer=lambda units: [term for unit in units for term in analyse(unit)], min_df=2)
    training = [units for other in data.train_dataloader() for units in texts_of(other)]
    tfidf = TfidfTransformer().fit(counter.fit_transform(training))
    selected = [units[::2] for units in texts_of(batch)]
    expected = tfidf.transform(counter.transform(selected).log1p()).toarray()

    mask = batch.valid * (torch.arange(batch.valid.shape[1]) % 2 == 0).float()
    reading = ngrams.read(batch, mask, mask > 0).numpy()
    np.testing.assert_allclose(reading @ reading.T, expected @ expected.T, atol=1e-5)  # the columns' order differs
    first = torch.zeros_like(mask).index_fill(1, torch.tensor(0), 1)
    torch.testing.assert_close(ngrams.units(batch)[:, 0], ngrams.read(batch, first, first > 0))


@pytest.mark.parametrize("lengths", [[1, 1], [1, 3], [2, 5], [4, 6]])
@pytest.mark.parametrize("analyzer", ["word", "char"])
def test_the_hashes_that_stored_vocabularies_hold_are_scikit_learns(analyzer, lengths):
    texts = ("A naïve  cat,\ta CAT; 猫が好き!", "I", "", "to be or not to be", "z" * 99 + " 😀\x00")
    options = {"tokenizer": tokens, "token_pattern": None} if analyzer == "word" else {"analyzer": "char_wb"}
    stock = HashingVectorizer(
        ngram_range=tuple(lengths), n_features=2**31 - 1, alternate_sign=False, norm=None, **options
    )
    ((hashes, sizes),) = lr.NGrams(analyzer, lengths)._hash([texts])
    for found, expected in zip(np.split(hashes, sizes.cumsum()[:-1]), stock.transform(texts), strict=True):
        assert sorted(found) == sorted(expected.indices.repeat(expected.data.astype(int)))


def test_a_query_has_its_own_hash_for_each_of_the_shortest_ngrams(data):
    ngrams = built(lr.NGrams(by_query=True), replace(data.task, has_queries=True, default_query=None), None)
    documents = [("A b", "c", "Is it?"), ("d", "")]
    for texts, (hashes, sizes) in zip(documents, ngrams._hash(documents), strict=True):
        *of_units, of_query = np.split(hashes, sizes.cumsum()[:-1])
        assert len(of_query) == max(2 * len(tokens(texts[-1])) - 1, 0)
        for text, found in zip(texts, of_units, strict=False):
            own = [abs(murmurhash3_32(word) ^ murmurhash3_32(texts[-1].lower())) for word in tokens(text.lower())]
            assert found[-len(own) :].tolist() == own


def test_a_sparse_reading_ends_with_the_query_and_the_cosine_and_has_the_right_gradient(data, batch):
    ngrams = built(lr.NGrams(size=60), replace(data.task, default_query=None), None)
    ngrams.prepare(data.train_dataloader())
    firsts = [units[0] for units in texts_of(batch)]
    asked = replace(batch, examples=[replace(e, query=query) for e, query in zip(batch.examples, firsts, strict=True)])
    mask = (0.2 + torch.rand(batch.valid.shape, dtype=torch.float64)).clamp(max=0.9) * batch.valid
    (block,) = ngrams.read_blocks(asked, mask, batch.valid)
    text, query, cosine = block.to_dense().split(60, dim=1)
    torch.testing.assert_close(query.float(), ngrams.units(asked)[:, 0, :60])
    torch.testing.assert_close(cosine[:, 0], (text * query).sum(1))
    assert cosine.min() > 0
    reading = lambda mask: ngrams.read(asked, mask, batch.valid)  # noqa: E731
    assert torch.autograd.gradcheck(reading, mask.requires_grad_(), fast_mode=True)


def test_a_run_hashes_each_text_once_and_before_the_forward_pass(data, monkeypatch):
    hashed, hashes_of = [], ngrams_module._ngrams
    monkeypatch.setattr(
        ngrams_module, "_ngrams", lambda texts, *settings: hashed.extend(texts) or hashes_of(texts, *settings)
    )
    model = lr.Rationalizer(data.task, None, backbone=lr.NGrams(size=200), shared_encoder=True)
    plain_trainer(max_epochs=2).fit(model, data)
    model.load_state_dict(model.state_dict())  # as a run does, before it scores its best checkpoint
    plain_trainer().validate(model, data, verbose=False)
    loaders = (data.train_dataloader(), data.val_dataloader())
    documents = {tuple(units) for loader in loaders for batch in loader for units in texts_of(batch)}
    assert len(hashed) == sum(map(len, documents))


@pytest.mark.parametrize("make", [lambda: lr.NGrams(size=200), lr.Unitwise, lambda: lr.Unitwise(frozen=False)])
def test_a_featurised_batch_is_read_without_its_text_also_by_a_copy(make, data, batch):
    backbone = built(make(), replace(data.task, default_query=None), data.encoder)
    backbone.prepare(data.train_dataloader())
    textless, twin = replace(backbone.featurise(batch), examples=[None] * len(batch)), copy.deepcopy(backbone)
    mask = batch.gold.float()
    torch.testing.assert_close(twin.units(textless), backbone.units(batch))
    found = twin.read(textless.repeat(2), mask.repeat_interleave(2, 0), batch.gold.repeat_interleave(2, 0))
    torch.testing.assert_close(found[1::2], backbone.read(batch, mask, batch.gold))


def batch_of(data, sentences, query="was the film superb"):
    """One example with these units, however long they are."""
    text, words, _ = segment(" ".join(sentences))
    edges = np.cumsum([0, *(len(sentence.split()) for sentence in sentences)])
    example = lr.Example(0, text, words, np.stack([edges[:-1], edges[1:]], axis=1), query)
    return collate([encode(example, data.vocabulary, replace(data.reading, max_length=4000))], data.task.labels, [0])


@pytest.mark.parametrize("frozen", [True, False])
def test_a_unit_longer_than_the_encoder_reads_is_the_mean_of_its_halves(frozen, data):
    backbone = built(lr.Unitwise(frozen), data.task, data.encoder)
    halves = [" ".join([word] * 400) for word in ("the", "was")]
    mean = backbone.units(batch_of(data, halves))[0].mean(0)
    whole = backbone.units(batch_of(data, [" ".join(halves)]))[0, 0]
    torch.testing.assert_close(whole, normalize(mean, dim=0) if frozen else mean)


@pytest.mark.parametrize("query", ["", "was it"])
def test_a_words_features_are_its_pieces_states_and_a_reading_knows_no_context(query, data):
    task = replace(data.task, default_query=None if query else "", has_queries=bool(query))
    backbone, words = built(lr.WordStates([0, 9]), task, data.encoder), ["the", "zebra", "was", "superb"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(data.encoder)
    pieces = tokenizer(*filter(None, [query, " ".join(words)]), return_tensors="pt", return_token_type_ids=True)
    states = transformers.AutoModel.from_pretrained(data.encoder)(**pieces, output_hidden_states=True).hidden_states
    of_pieces = normalize(torch.stack([states[0][0], states[2][0]], dim=1), dim=-1)
    places = [slice(*pieces.word_to_tokens(word, sequence_index=int(bool(query)))) for word in range(4)]
    expected = normalize(torch.stack([of_pieces[own].sum(0) for own in places]), dim=-1).flatten(1)
    batch = batch_of(data, words, query)
    torch.testing.assert_close(backbone.units(batch)[0], expected, atol=1e-3, rtol=0)
    halves = backbone.units(batch_of(data, ["the zebra", "was superb"], query))[0]
    torch.testing.assert_close(halves, expected.view(2, 2, -1).mean(1), atol=1e-3, rtol=0)

    mask, alone = torch.tensor([[0.0, 1, 0, 1]]), batch_of(data, ["zebra", "superb"], query)
    assert torch.equal(backbone.read(batch, mask, mask > 0), backbone.read(alone, alone.valid.float(), alone.valid))


def test_the_words_of_a_long_text_get_their_states_in_stretches(data):
    backbone, halves = built(lr.WordStates(), data.task, data.encoder), (["the"] * 300, ["film", "was"] * 150)
    expected = torch.cat([backbone.units(batch_of(data, half)) for half in halves], dim=1)
    torch.testing.assert_close(backbone.units(batch_of(data, [*halves[0], *halves[1]])), expected, atol=1e-3, rtol=0)


def test_a_prompt_comes_before_each_text(data):
    prompted, plain = (built(lr.Unitwise(prompt=prompt), data.task, data.encoder) for prompt in ("the film ", None))
    found = prompted.units(prompted.featurise(plain.featurise(batch_of(data, ["was superb"]))))
    torch.testing.assert_close(found, plain.units(batch_of(data, ["the film was superb"])))


def test_a_cross_encoder_shows_only_the_units_that_it_had_room_for(data):
    shutil.copytree(data.encoder, "pairs")
    transformers.AutoModelForSequenceClassification.from_pretrained(data.encoder).save_pretrained("pairs")
    model = lr.Rationalizer(data.task, None, lr.FirstUnits(), backbone=lr.CrossEncoder("pairs"), sparsity=1.0).eval()
    lengths = []
    model.predictor.encoder.network.register_forward_pre_hook(
        lambda _, __, given: lengths.append(given["attention_mask"].sum().item()), with_kwargs=True
    )
    sentences = [" ".join(["film"] * size) for size in (600, 200, 200, 101, 200)]
    _, selection, _ = model(batch_of(data, sentences))
    assert selection.mask.tolist() == [[0, 1, 1, 1, 0]]
    assert lengths == [501 + 4 + 3]  # with the query and the special pieces


@pytest.mark.parametrize("family", ["mpnet", "deberta-v2", "roberta"])
def test_unitwise_takes_encoders_that_cannot_be_gated(family, data, batch):
    name = encoder_like(data.encoder, transformers.AutoConfig.for_model(family, **TINY, pad_token_id=1))
    lengths = built(lr.Unitwise(), data.task, name).units(batch).norm(dim=-1)
    torch.testing.assert_close(lengths, batch.valid.float())


def test_a_frozen_unit_is_encoded_once_across_runs_and_only_training_writes(data, batch, cache):
    def rows_encoded(backbone):
        rows = count_rows(backbone)
        vectors = [backbone.units(batch), backbone.units(batch)]
        assert torch.equal(*vectors)
        return sum(rows)

    distinct = len({text for units in texts_of(batch) for text in units})
    training = built(lr.Unitwise(), data.task, data.encoder)
    training.prepare([])
    assert rows_encoded(copy.deepcopy(training)) == distinct
    assert not cache.exists()
    assert rows_encoded(training) == distinct
    later = built(lr.Unitwise(), data.task, data.encoder)
    assert rows_encoded(later) == 0
    later.load_state_dict({name: w * 2 if w.is_floating_point() else w for name, w in later.state_dict().items()})
    assert rows_encoded(later) == distinct


@pytest.mark.parametrize("damage", ["the whole file", "one vector"])
def test_damaged_cached_vectors_are_made_again(damage, data, batch, cache):
    def units():
        backbone = built(lr.Unitwise(), data.task, data.encoder)
        backbone.prepare([])
        rows = count_rows(backbone)
        return backbone.units(batch), sum(rows)

    expected, distinct = units()
    (file,) = cache.rglob("*.sqlite")
    vector = expected[0, 0].numpy().tobytes()
    file.write_bytes(file.read_bytes().replace(vector, vector[::-1]) if damage == "one vector" else b"nonsense" * 100)
    for to_encode in (1 if damage == "one vector" else distinct, 0):
        found, encoded = units()
        torch.testing.assert_close(found, expected)
        assert encoded == to_encode


def test_one_pass_of_a_tuned_encoder_serves_both_halves(data, batch):
    backbone = lr.Unitwise(frozen=False)
    model = lr.Rationalizer(data.task, data.encoder, backbone=backbone, shared_encoder=True, frozen_explainer_layers=1)
    rows = count_rows(model.predictor.encoder)
    for _ in range(2):
        first_losses(model, batch)["task"].sum().backward()
    assert sum(rows) == 2 * batch.valid.sum()
    lower, upper = model.predictor.encoder.network.encoder.layer
    assert lower.output.dense.weight.grad is None
    assert upper.output.dense.weight.grad.any()


@pytest.mark.parametrize("make", [lambda: lr.NGrams(size=200), lr.Unitwise, lambda: lr.Unitwise(frozen=False)])
def test_a_query_that_varies_is_read(make, data, batch):
    backbone = built(make(), replace(data.task, default_query=None), data.encoder)
    backbone.prepare(data.train_dataloader())
    other = replace(batch, examples=[replace(example, query="by train") for example in batch.examples])
    readings = [backbone.read(asked, batch.valid.float(), batch.valid) for asked in (batch, other)]
    assert readings[0].shape == (len(batch), backbone.reading_size)
    assert not torch.allclose(*readings)


def test_a_standardised_similarity_has_the_training_units_moments_and_keeps_them(data, batch):
    task = replace(data.task, default_query=None)
    backbone, plain = (built(lr.Unitwise(standardise=choice), task, data.encoder) for choice in (True, False))
    backbone.prepare([batch])
    features, raw = backbone.units(batch)[batch.valid], plain.units(batch)[batch.valid]
    expected = (raw[:, -1] - raw[:, -1].mean()) / raw[:, -1].std(correction=0)
    torch.testing.assert_close(features[:, -1], expected, atol=1e-3, rtol=0)
    assert torch.equal(features[:, :-1], raw[:, :-1])
    assert backbone.fingerprint == plain.fingerprint  # so they share the cache

    loaded = built(lr.Unitwise(standardise=True), task, data.encoder)
    loaded.load_state_dict(backbone.state_dict())
    loaded.prepare([batch_of(data, ["the film", "was superb"])])
    assert torch.equal(loaded.units(batch), backbone.units(batch))
    with pytest.raises(lr.InputError, match="frozen"):
        lr.Unitwise(frozen=False, standardise=True)


def test_an_encoder_with_a_decoder_and_tied_weights_learns_and_reloads(data, batch):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    words = data.vocabulary.tokenizer.get_vocab_size()
    name = encoder_like(data.encoder, transformers.BartConfig(vocab_size=words, d_model=16, **halves))
    model = lr.Rationalizer(data.task, name, backbone=lr.Unitwise(frozen=False), shared_encoder=True)
    first_losses(model, batch)["task"].sum().backward()
    assert model.predictor.encoder.network.shared.weight.grad.any()
    trained = lr.TrainedModel(model.eval(), data.vocabulary)
    trained.save("exported")
    assert lr.load("exported").explain("we sat . it was superb .") == trained.explain("we sat . it was superb .")


def test_a_wide_encoder_keeps_its_vectors_whatever_precision_the_cpu_chooses(data, batch):
    name = encoder_like(data.encoder, transformers.BertConfig(**TINY | {"hidden_size": 256}))
    exact, quick = (built(lr.Unitwise(frozen=frozen), data.task, name) for frozen in (False, True))
    torch.testing.assert_close(quick.units(batch), normalize(exact.units(batch), dim=-1), atol=0.01, rtol=0)


def test_a_cross_encoders_features_are_its_own_logits(data, batch):
    shutil.copytree(data.encoder, "pairs")
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(data.encoder, num_labels=3)
    stock.save_pretrained("pairs")
    tokenizer = transformers.AutoTokenizer.from_pretrained("pairs")

    def logits(*pair):
        return stock(**tokenizer(*pair, return_tensors="pt", return_token_type_ids=True)).logits[0]

    asked = replace(batch, examples=[replace(example, query="we sat || superb") for example in batch.examples])
    units = texts_of(batch)[0]
    closest = query_overlap("we sat superb", units).argmax()
    features = built(lr.CrossEncoder("pairs", shortlist=1), data.task, None).units(asked)[0, : len(units)]
    relevance = 1 - logits("we sat || superb", units[closest]).softmax(0)[:1]
    torch.testing.assert_close(features[closest], relevance.logit())
    assert (features == -12).all(-1).sum() == len(units) - 1

    reader = built(lr.CrossEncoder("pairs", False, template="{} .", hypothesis_after="||"), data.task, None)
    mask = torch.zeros(batch.valid.shape).index_fill(1, torch.tensor([0, 2]), 1) * batch.valid
    expected = logits(f"{units[0]} {units[2]} we sat", "superb .")
    torch.testing.assert_close(reader.read(asked, mask, mask > 0)[0, :3], expected)


def test_a_backbone_that_cannot_work_is_refused(data):
    with pytest.raises(lr.InputError, match="encoder is null"):
        lr.Rationalizer(data.task, None, backbone=[lr.NGrams(), lr.Unitwise()])
    with pytest.raises(lr.InputError, match="no queries"):
        lr.Rationalizer(replace(data.task, has_queries=False), data.encoder, backbone=lr.CrossEncoder())
    with pytest.raises(lr.InputError, match="would be random: classifier"):
        lr.Rationalizer(data.task, data.encoder, backbone=lr.CrossEncoder())


def test_an_explainer_that_no_gradient_would_reach_is_refused(encoder):
    data = lr.DemoDataModule(encoder=encoder, unit="word", train_size=8, eval_size=4)
    with pytest.raises(lr.InputError, match=r"WordStates passes no gradient to the mask.*Reinforce"):
        lr.fit(lr.Rationalizer(data.task, encoder, lr.GumbelBernoulli(), backbone=lr.WordStates()), data, max_steps=1)
