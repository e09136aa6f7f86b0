"""A sentence encoder on each unit alone."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity, normalize

from lightning_rationales.backbones import BackboneSettings, outline_of, with_features
from lightning_rationales.backbones.memory import Texts
from lightning_rationales.backbones.pretrained import freeze_lowest, layers_of
from lightning_rationales.backbones.text_encoder import TRIAL_TEXTS, TextEncoder
from lightning_rationales.errors import InputError, require
from lightning_rationales.host import fetch, upload, upload_rows
from lightning_rationales.lexical import unit_texts
from lightning_rationales.pretrained import fetching
from lightning_rationales.ranks import gather_items
from lightning_rationales.records import Batch, Example, Task

_USABLE = ("Pooling", "WeightedLayerPooling", "Dense", "Dropout", "LayerNorm", "Normalize")
_NOT_FOUND = 404
_BATCHES_TO_STANDARDISE = 20
_LEAST_COSINE = 0.99  # with the library's own vector; bfloat16 alone gives 0.999


class Unitwise(TextEncoder):
    """Encodes each unit alone, into the vector that sentence-transformers would give it.

    A reading is the mean of the selected units' vectors. So the cost is linear in the document, and with
    `shared_encoder` one pass serves both halves of the model. A unit too long for the encoder is read in
    parts, and gets the mean of their vectors.

    Args:
        frozen: Keep the encoder's weights, and encode each distinct unit once. A query is then encoded
            apart: its vector and their dot product follow the text's. Otherwise it is read beside each unit.
        prompt: What the encoder expects before a text, such as E5's `query: `. None means the one that its files name.
        standardise: Bring that dot product to a mean of 0 and a deviation of 1 over training units. It varies
            so little that gradient steps otherwise never come to use it.
    """

    similarity_moments: Tensor

    def __init__(self, frozen: bool = True, prompt: str | None = None, standardise: bool = False) -> None:
        super().__init__()
        require(frozen or not standardise, "Unitwise's standardise is for a frozen encoder. Set it to false.")
        self.frozen = frozen
        self.prompt = prompt
        self.standardise = standardise

    def build(self, task: Task, settings: BackboneSettings) -> None:
        name = str(settings.encoder)
        self._expected: Tensor | None = None
        if self.stored:
            self.load(settings)
            self.later_modules = self._stored_modules()
        elif is_plain(name):
            self.load(settings)
            self.later_modules = None
            self.stored["pooling"] = "mean"
            if longest := longest_input(name):
                self.stored["longest"] = min(longest, self.longest)
        else:
            self._adopt(*load_sentence_model(name), settings)
        self.requires_grad_(not self.frozen)
        self.reads_every_layer = self.network.config.output_hidden_states
        self._prompt = self.stored.get("prompt", "") if self.prompt is None else self.prompt
        self.pairs_query = task.queries_vary and not self.frozen
        self.appends_query = task.queries_vary and self.frozen
        self.vector_size = self.stored.get("size", self.network.config.hidden_size)
        self.unit_size = self.reading_size = 2 * self.vector_size + 1 if self.appends_query else self.vector_size
        self._latest: tuple[list[Example], Tensor] | None = None
        if self.standardise:
            self.register_buffer("similarity_moments", torch.tensor([0.0, 1.0]))

    def _adopt(self, model: Any, modules: Any, settings: BackboneSettings) -> None:
        """Take what a `SentenceTransformer` has around its transformer."""
        self._expected = model.encode(
            TRIAL_TEXTS[1], prompt=self.prompt, convert_to_tensor=True, show_progress_bar=False
        )
        tokenizer = model.tokenizer.backend_tokenizer
        tokenizer.no_padding()
        self.load(settings, tokenizer=tokenizer)
        self.later_modules = modules
        self.stored.update(
            modules=json.loads(json.dumps([(type(one).__name__, one.get_config_dict()) for one in modules])),
            prompt=model.prompts.get(model.default_prompt_name) or "",
            longest=min(model.max_seq_length, self.longest),
            size=len(self._expected),
        )

    def _stored_modules(self) -> nn.Sequential | None:
        if self.stored.get("pooling") == "mean":
            return None
        size = self.network.config.hidden_size
        only_pooling = [("Pooling", {"embedding_dimension": size, "pooling_mode": self.stored.get("pooling")})]
        return build_modules(self.stored.get("modules", only_pooling))

    def try_out(self) -> None:
        require(self.count_pieces(self._prompt) < self.room() // 2, "Unitwise's prompt leaves too little room.")
        (vector,) = self.encode([self.pieces((self._prompt + TRIAL_TEXTS[1],))])
        expected, self._expected = self._expected, None
        if expected is not None and cosine_similarity(vector, expected, dim=0) < _LEAST_COSINE:
            raise ValueError("its vectors would not be those that sentence-transformers gives")

    def summarise(self, output: Any, present: Tensor) -> Tensor:
        states = output.last_hidden_state
        if self.later_modules is None:
            pooled = (states.float() * present[..., None]).sum(1) / present.sum(-1, keepdim=True).clamp(min=1)
        else:
            given = {"token_embeddings": states, "attention_mask": present.long()}
            if self.reads_every_layer:
                given["all_layer_embeddings"] = output.hidden_states
            if self._prompt:
                given["prompt_length"] = self._pieces_before_text()
            pooled = self.later_modules(given)["sentence_embedding"][:, : self.vector_size].float()
        return normalize(pooled, dim=-1) if self.frozen else pooled

    def _pieces_before_text(self) -> int:
        is_special = self.tokenizer.encode(self._prompt).special_tokens_mask
        return len(is_special) - is_special[-1]

    # What depends on the text alone: a frozen encoder's vectors, or else the pieces

    @property
    def _name(self) -> str:
        source = self.fingerprint if self.frozen else f"pieces of {self.encoder_name}"
        return f"Unitwise {source} {self._prompt!r}"

    def featurise(self, batch: Batch, for_units: bool = True) -> Batch:
        return with_features(batch, self._name, self._of_examples)

    def _of_examples(self, batch: Batch) -> list[Any]:
        """For each, a row for each unit, and a last one for a query that is encoded apart."""
        of_examples = list(map(self._inputs, batch.examples, batch.unit_spans))
        compute = self.whole_vectors if self.frozen else self._pieces_of_parts
        found = iter(self._memory.of(self._name).recall(list(chain.from_iterable(of_examples)), compute))
        rows = [list(islice(found, len(inputs))) for inputs in of_examples]
        return list(map(np.stack, rows)) if self.frozen else rows

    def _inputs(self, example: Example, spans: np.ndarray) -> list[Texts]:
        texts = unit_texts(example, spans)
        if self.pairs_query:
            return [(example.query, text) for text in texts]
        if self.appends_query:
            texts.append(example.query)
        return [(text,) for text in texts]

    def _pieces_of_parts(self, inputs: list[Texts]) -> list[list[np.ndarray]]:
        return [list(map(self.pieces, parts)) for parts in self.parts(inputs)]

    def prepare(self, batches: Iterable[Batch]) -> None:
        super().prepare(batches)
        if not (self.standardise and self.appends_query):
            return
        if self.similarity_moments.tolist() != [0.0, 1.0]:  # the weights that were loaded belong to these
            return
        of_examples = chain.from_iterable(map(self._of_examples, islice(batches, _BATCHES_TO_STANDARDISE)))
        similarities = np.concatenate(gather_items([rows[:-1] @ rows[-1] for rows in of_examples]))
        self.similarity_moments.copy_(torch.tensor([similarities.mean(), similarities.std() or 1.0]))

    # The forward pass

    def units(self, batch: Batch) -> Tensor:
        batch = self.featurise(batch)
        vectors = self._vectors(batch, fetch(batch.unit_sizes) > 0)
        if not self.frozen:
            self._latest = (batch.examples, vectors)
            if vectors.requires_grad:
                vectors.register_hook(self._drop_latest)  # a backward pass frees their graph
        return self._with_query(batch, vectors)

    def read(self, batch: Batch, mask: Tensor, needed: Tensor) -> Tensor:
        batch = self.featurise(batch)
        vectors = self._reusable(batch)
        if vectors is None:
            vectors = self._vectors(batch, outline_of(mask, needed).units)
        mean = (vectors * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        return self._with_query(batch, mean[:, None])[:, 0]

    def _vectors(self, batch: Batch, wanted: np.ndarray) -> Tensor:
        """`[batch, units, vector_size]`, right at least where `wanted`, and zero on padding."""
        features, device = batch.features[self._name], batch.unit_sizes.device
        if self.frozen:
            return upload_rows([rows[:-1] if self.appends_query else rows for rows in features], batch.unit_sizes)
        of_units = [features[row][unit] for row, unit in np.argwhere(wanted).tolist()]
        vectors = self.encode(list(chain.from_iterable(of_units)))
        owners = np.flatnonzero(wanted).repeat(np.fromiter(map(len, of_units), np.int64))
        sizes = np.array([pieces.size for parts in of_units for pieces in parts], np.float32)
        shares = upload((sizes / np.bincount(owners, sizes)[owners]).astype(np.float32), device)
        blank = vectors.new_zeros(wanted.size, self.vector_size)
        return blank.index_add(0, upload(owners, device), vectors * shares[:, None]).unflatten(0, wanted.shape)

    def _with_query(self, batch: Batch, vectors: Tensor) -> Tensor:
        if not self.appends_query:
            return vectors
        queries = np.stack([rows[-1] for rows in batch.features[self._name]])
        query = upload(queries, vectors.device)[:, None].expand_as(vectors)
        similarity = (vectors * query).sum(-1, keepdim=True)
        if self.standardise:
            mean, deviation = self.similarity_moments
            similarity = (similarity - mean) / deviation
        return torch.cat([vectors, query, similarity], dim=-1)

    def _reusable(self, batch: Batch) -> Tensor | None:
        """The vectors that the explainer has just had of these examples."""
        if self._latest is None or self._latest[0] is not batch.examples:
            return None
        vectors = self._latest[1]
        return vectors if vectors.requires_grad == torch.is_grad_enabled() else None

    def _drop_latest(self, _: Tensor) -> None:
        self._latest = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_latest": None}

    def word_vectors(self) -> nn.Module:
        return self.network.get_input_embeddings()

    def repeated_layers(self) -> Sequence[nn.Module]:
        return [] if self.frozen else list(layers_of(self.network) or ())

    def freeze(self, layers: int) -> None:
        require(not self.frozen, "Unitwise is frozen whole. To train its top layers, give it frozen: false.")
        freeze_lowest(self.network, layers)


# What a sentence-transformers model does around its transformer: its prompt, its limit, and the modules after it.
# Importing that library takes seconds, so a model that only takes the mean is run without it.


def is_plain(encoder: str) -> bool:
    """Whether its vector is the mean of the transformer's states, for the text as it is."""
    modules = _settings(encoder, "modules.json", must_know=True)
    if not modules:
        return True
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if kinds not in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]):
        return False
    pooling = _settings(encoder, f"{modules[1]['path']}/config.json", must_know=True)
    modes = [name for name, value in pooling.items() if name.startswith("pooling_mode_") and value]
    takes_the_mean = pooling.get("pooling_mode", modes) in ("mean", ["pooling_mode_mean_tokens"])
    of_model = _settings(encoder, "config_sentence_transformers.json")
    changes_more = of_model.get("default_prompt_name") or of_model.get("truncate_dim")
    lowers_text = _settings(encoder, "sentence_bert_config.json").get("do_lower_case")
    return takes_the_mean and pooling.get("include_prompt", True) and not (changes_more or lowers_text)


def longest_input(encoder: str) -> int | None:
    """In pieces, if its files say."""
    stated = _settings(encoder, "sentence_bert_config.json").get("max_seq_length")
    return stated or _settings(encoder, "tokenizer_config.json").get("model_max_length")


def _settings(encoder: str, name: str, must_know: bool = False) -> Any:
    """One of its JSON files, empty if it has none. Offline, a file that is not cached may still exist."""
    if Path(encoder).is_dir():
        file = Path(encoder, name)
        return json.loads(file.read_bytes()) if file.exists() else {}
    try:
        return json.loads(Path(hf_hub_download(encoder, name)).read_bytes())
    except OSError as error:
        response = getattr(error.__cause__, "response", None)
        is_absent = getattr(response, "status_code", None) == _NOT_FOUND
        if must_know and not is_absent and try_to_load_from_cache(encoder, name) is None:
            raise InputError(
                f"Cannot tell how the encoder {encoder} makes its vectors: {name} is not cached, and the Hugging Face "
                "Hub cannot be reached. Run once with a network, or give the folder of a whole copy of the model."
            ) from None
        return {}


def load_sentence_model(encoder: str) -> tuple[Any, nn.Sequential]:
    """The library's own model, and its modules after the transformer, less a last `Normalize`."""
    from sentence_transformers import SentenceTransformer

    with fetching(encoder):
        model = SentenceTransformer(encoder, device="cpu", trust_remote_code=False).float()
    first, *later = model
    kinds = [type(module).__name__ for module in later]
    require(
        type(first).__name__ == "Transformer" and set(kinds) <= set(_USABLE),
        f"The encoder {encoder} is made of {', '.join([type(first).__name__, *kinds])}. Unitwise runs a Transformer "
        f"followed by any of {', '.join(_USABLE)}. Choose another --model.encoder.",
    )
    return model, nn.Sequential(*(later[:-1] if kinds[-1:] == ["Normalize"] else later))


def build_modules(described: list[tuple[str, dict[str, Any]]]) -> nn.Sequential:
    """With random weights, from each one's class and configuration. Only usable ones and torch's can be named."""
    from sentence_transformers.sentence_transformer import modules

    built = nn.Sequential()
    for kind, config in described:
        require(kind in _USABLE, f"The stored encoder names an unknown module, {kind}.")
        arguments = dict(config)
        if activation := arguments.get("activation_function"):
            arguments["activation_function"] = getattr(nn, activation.rpartition(".")[2])()
        built.append(getattr(modules, kind)(**arguments))
    return built
