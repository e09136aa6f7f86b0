"""Tiny encoders of each family with random weights, so that tests need no network."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.corpora import WORDS

FAMILIES = ("bert", "distilbert", "roberta", "modernbert")
_SPECIAL = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]
_LETTERS = string.ascii_lowercase + string.digits
_PIECES = list(dict.fromkeys([*_SPECIAL, *WORDS, *_LETTERS, *string.punctuation, *(f"##{c}" for c in _LETTERS)]))


def _config(family):
    common = {"vocab_size": len(_PIECES), "pad_token_id": 1, "initializer_range": 0.2}
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    if family == "distilbert":
        return transformers.DistilBertConfig(dim=16, n_layers=2, n_heads=2, hidden_dim=32, **common)
    if family == "roberta":
        return transformers.RobertaConfig(max_position_embeddings=514, type_vocab_size=1, **sizes, **common)
    if family == "modernbert":
        marks = {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
        sizes["num_hidden_layers"] = 4  # global, local, local, global
        return transformers.ModernBertConfig(**sizes, **common, **marks)
    return transformers.BertConfig(**sizes, **common)


def save(family, folder):
    tokenizer = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(_PIECES)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]").save_pretrained(folder)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModel.from_config(_config(family)).save_pretrained(folder)
    return str(folder)
