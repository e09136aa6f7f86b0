import numpy as np
import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from lightning_rationales.data.encoding import encode
from lightning_rationales.data.text import join_words, segment
from lightning_rationales.data.vocabulary import Vocabulary
from lightning_rationales.records import Example, Reading

SPECIAL = ["<s>", "</s>", "<unk>"]
PIECES = [*SPECIAL, "▁well", "made", "▁made", "...", "电影", "好看", *"▁-.。电影好看</s>"]
TEXT = "well-made... 电影好看。电影。"


def plain_tokenizer():
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in PIECES], unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 1), ("<s>", 0), trim_offsets=False)
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    """As an exported model gets it back."""
    folder = tmp_path_factory.mktemp("unigram")
    transformers.PreTrainedTokenizerFast(tokenizer_object=plain_tokenizer()).save_pretrained(folder)
    return Vocabulary(Tokenizer.from_str(Vocabulary.of_encoder(str(folder)).tokenizer.to_str()))


def unit_pieces(vocabulary, text, **reading):
    encoded = encode(Example("a", *segment(text, "en", "test")), vocabulary, Reading(**reading))
    return [
        " ".join(PIECES[piece] for piece in unit) for unit in np.split(encoded.pieces, encoded.unit_sizes.cumsum()[:-1])
    ]


def test_sentences_get_the_tokenizers_own_pieces(vocabulary):
    own = plain_tokenizer().encode(TEXT, add_special_tokens=False).tokens
    assert " ".join(unit_pieces(vocabulary, TEXT)).split() == own


def test_a_word_unit_shares_no_piece_and_gains_no_space(vocabulary):
    assert unit_pieces(vocabulary, "well-made 电影", unit="word") == ["▁well", "-", "made", "▁ 电", "影"]


@pytest.mark.parametrize("window", ["head", "whole"])
def test_no_cut_falls_inside_a_piece(window, vocabulary):
    example = Example("a", *segment("电影" * 40, "zh", "test"))
    encoded = encode(example, vocabulary, Reading(window=window, max_length=17))
    assert (encoded.units % 2 == 0).all()
    assert encoded.window == (0, 28 if window == "head" else 80)
    assert 0 < encoded.unit_sizes.min() <= encoded.unit_sizes.max() <= 15


def test_a_typed_special_token_stays_text(vocabulary):
    encoded = encode(Example("a", *join_words([["well", "</s>"]], "test"), query="<s>"), vocabulary, Reading())
    assert [PIECES[piece] for piece in encoded.pieces] == ["▁well", *"▁</s>"]
    assert encoded.before.tolist().count(0) == 1


def test_a_model_of_the_first_release_keeps_the_pieces_that_it_learnt_from():
    assert unit_pieces(Vocabulary(plain_tokenizer()), "well-made") == ["▁well ▁ - ▁made"]
