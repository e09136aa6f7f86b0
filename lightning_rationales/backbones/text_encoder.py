"""A pretrained model that turns whole texts into vectors, with its own tokenizer."""

import hashlib
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from lightning_rationales.backbones import Backbone, BackboneSettings
from lightning_rationales.backbones.activations import Activations
from lightning_rationales.backbones.memory import Memory, Texts, key_of, read_vectors, write_vectors
from lightning_rationales.files import cache_root
from lightning_rationales.host import fetch, upload
from lightning_rationales.lexical import encodable, unit_texts
from lightning_rationales.pretrained import load_tokenizer
from lightning_rationales.records import Batch, Example, Task

TRIAL_TEXTS = ("Was it good?", "The film was great, and it ended well.")
_NOT_IN_FINGERPRINT = ("config", "longest", "irrelevant", "similarity_moments")
_LONGEST = 512
_LEAST_WIDTH_FOR_BFLOAT16 = 256
# A text's padding depends on the text alone, so its vector does not depend on its batch.
_LENGTH_STEP = 4
_LENGTH_STEP_ELSEWHERE = 16
# A CPU is fastest on groups that stay in its cache, and a GPU on few large ones.
_GROUP_PIECES_ON_A_CPU = 1024
_GROUP_PIECES_ELSEWHERE = 32768


class TextEncoder(Backbone):
    """The base of the backbones that encode one text, or one pair, at a time. A subclass writes `build` and
    `summarise`.

    While `frozen`, each distinct input is encoded once. A training run also keeps the vectors on disk.
    """

    reads_pieces = False
    reads_every_layer = False
    _prompt = ""
    frozen: bool
    vector_size: int
    packed_tokenizer: Tensor  # a buffer, so that it is saved wherever the weights are

    def setup(self, task: Task, settings: BackboneSettings) -> None:
        from lightning_rationales.backbones.pretrained import refusing_unusable

        self.encoder_name = getattr(self, "model", None) or settings.encoder
        if self.stored:
            self.build(task, settings)
            return
        with refusing_unusable(self.encoder_name, type(self).__name__):
            self.build(task, settings)
            with self.running_frozen():
                self.try_out()
        self.train()

    def build(self, task: Task, settings: BackboneSettings) -> None:
        """`load` the network, and set the sizes."""
        raise NotImplementedError

    def try_out(self) -> None:
        """Fail now if a new encoder is going to."""
        self.encode([self.pieces(TRIAL_TEXTS)] * 2)

    def load(self, settings: BackboneSettings, kind: str = "AutoModel", tokenizer: Any = None) -> None:
        """Build `self.network`, of one of transformers' Auto classes. The tokenizer is by default its own."""
        from lightning_rationales.backbones.pretrained import always_mask, encoder_config, load_encoder, without_code

        name = self.encoder_name
        config = encoder_config(str(name), self.stored.get("config"), settings)
        self.network: Any = load_encoder(None if self.stored else name, config, kind)
        packed = torch.zeros(self.stored.get("tokenizer_bytes", 0), dtype=torch.uint8)
        if not self.stored:
            tokenizer = tokenizer or load_tokenizer(str(name))
            positions = getattr(config, "max_position_embeddings", _LONGEST)
            if positions <= _LENGTH_STEP:
                raise ValueError("it states no limit to its input")
            tokenizer.enable_truncation(min(positions - _LENGTH_STEP, _LONGEST))  # RoBERTa skips two positions
            packed = torch.frombuffer(bytearray(zlib.compress(tokenizer.to_str().encode())), dtype=torch.uint8)
            self.stored.update(config=without_code(config.to_dict()), tokenizer_bytes=len(packed))
        self.register_buffer("packed_tokenizer", packed)
        self.network.requires_grad_(not self.frozen)
        if not self.frozen:
            always_mask(self.network)
        self._activations = Activations(settings.activation_gb)
        self._writes_to_disk = False
        self._memory = Memory()
        self._forget()
        self.register_load_state_dict_post_hook(TextEncoder._forget)

    def summarise(self, output: Any, present: Tensor) -> Tensor:
        """`[texts, vector_size]`, from the network's output and the bool mask of its real pieces."""
        raise NotImplementedError

    def prepare(self, batches: Iterable[Batch]) -> None:
        self._writes_to_disk = True

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as the exported model, leaves nothing on disk of the texts that it explains."""
        return super().__getstate__() | {"_writes_to_disk": False, "_tokenizer": None}

    def _forget(self, *_: object) -> None:
        """Drop what was derived from the weights."""
        self._tokenizer: Any = None
        self._fingerprint: str | None = None

    # From text to pieces

    @property
    def tokenizer(self) -> Any:
        if self._tokenizer is None:
            tokenizer = Tokenizer.from_buffer(zlib.decompress(self.packed_tokenizer.cpu().numpy().tobytes()))
            tokenizer.encode_special_tokens = True  # a "[SEP]" in a document is text
            self._tokenizer = tokenizer
        return self._tokenizer

    @property
    def longest(self) -> int:
        """The most pieces that the model reads at once."""
        return min(self.tokenizer.truncation["max_length"], self.stored.get("longest", _LONGEST))

    def pieces(self, texts: Texts) -> np.ndarray:
        """`[2, length]`: the numbers of one input's pieces, and their segments."""
        encoding = self.tokenizer.encode(*map(encodable, texts))
        return np.array([encoding.ids, encoding.type_ids], np.int32)

    def count_pieces(self, text: str) -> int:
        """Without the special ones. It stops counting at more than the model has room for."""
        return len(self.tokenizer.encode(encodable(text), add_special_tokens=False))

    def room(self, query: str | None = None) -> int:
        """For a text's pieces, alone or beside a query. A query gives way if it takes over half."""
        free = self.longest - self.tokenizer.num_special_tokens_to_add(query is not None)
        return free - min(self.count_pieces(query), free // 2) if query else free

    def stretches(self, text: str, room: int) -> list[str]:
        """The text, halved at spaces until each part fits, so that all of it is read."""
        is_too_short_to_count = text.isascii() and len(text) < room
        if is_too_short_to_count or len(text) == 1 or self.count_pieces(text) <= room:
            return [text]
        middle = len(text) // 2
        spaces = [found.start() for found in re.finditer(r"(?<=\S)\s+(?=\S)", text)]
        cut = min(spaces, key=lambda place: abs(place - middle), default=middle)
        return self.stretches(text[:cut], room) + self.stretches(text[cut:].lstrip(), room)

    def parts(self, inputs: Sequence[Texts]) -> Iterator[list[Texts]]:
        """Each input as one or more that the encoder has room for, with the prompt."""
        prompt = self._prompt
        room_alone = self.room() - self.count_pieces(prompt)
        for *query, text in inputs:
            if query:
                first = prompt + query[0]
                yield [(first, part) for part in self.stretches(text, self.room(first))]
            else:
                yield [(prompt + part,) for part in self.stretches(text, room_alone)]

    # From pieces to vectors

    def whole_vectors(self, inputs: list[Texts]) -> Iterator[np.ndarray]:
        """Frozen, and of length 1. An input that is too long gets the mean of its parts."""
        of_inputs = list(self.parts(inputs))
        vectors = iter(self.frozen_vectors(list(chain.from_iterable(of_inputs))))
        for parts in of_inputs:
            if len(parts) == 1:
                yield next(vectors)
            else:
                total = sum(len(text) * next(vectors) for *_, text in parts)
                yield total / np.linalg.norm(total)

    def frozen_vectors(self, inputs: Sequence[Texts]) -> list[np.ndarray]:
        """From the disk, if an earlier run has left them there."""
        file = cache_root() / "vectors" / f"{self.fingerprint}.sqlite"
        keys = list(map(key_of, inputs))
        found = read_vectors(file, keys) if file.exists() else {}
        unknown = {key: texts for key, texts in zip(keys, inputs, strict=True) if key not in found}
        if unknown:
            with self.running_frozen():
                vectors = self.encode(list(map(self.pieces, unknown.values())))
            fresh = dict(zip(unknown, vectors.cpu().numpy(), strict=True))
            if self._writes_to_disk:
                write_vectors(file, fresh)
            found |= fresh
        return [found[key] for key in keys]

    @property
    def fingerprint(self) -> str:
        """Of all that decides an input's vector."""
        if self._fingerprint is None:
            settings = {name: value for name, value in self.stored.items() if name not in _NOT_IN_FINGERPRINT}
            rounding = self._uses_bfloat16() if self.packed_tokenizer.is_cpu else "perhaps TF32"
            digest = hashlib.sha256(json.dumps([type(self).__name__, settings, rounding]).encode())
            for name, weights in self.state_dict().items():
                if name not in _NOT_IN_FINGERPRINT:
                    digest.update(weights.cpu().contiguous().flatten().view(torch.uint8).numpy())
            self._fingerprint = digest.hexdigest()[:24]
        return self._fingerprint

    @contextmanager
    def running_frozen(self) -> Iterator[None]:
        self.eval()
        device = self.packed_tokenizer.device.type
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=self._uses_bfloat16()):
            yield

    def _uses_bfloat16(self) -> bool:
        """Where the CPU has instructions for it, it is three times as fast. Elsewhere it is far slower."""
        is_worth_it = self.packed_tokenizer.is_cpu and self.network.config.hidden_size >= _LEAST_WIDTH_FOR_BFLOAT16
        return is_worth_it and torch.cpu._is_avx512_bf16_supported()  # older torch has no public test

    def encode(self, inputs: Sequence[np.ndarray]) -> Tensor:
        """`[inputs, vector_size]` in float32, from their `pieces`."""
        from lightning_rationales.backbones.pretrained import embedded

        device = self.packed_tokenizer.device
        if not inputs:
            return torch.zeros(0, self.vector_size, device=device)
        groups, places = self.padded_groups(inputs)
        pieces = [group[0] for group in groups]
        if torch.is_grad_enabled() and not self.network.config.is_encoder_decoder:  # a decoder needs the ids
            words = ({"inputs_embeds": vectors} for vectors in embedded(self.network.get_input_embeddings(), pieces))
        else:
            words = ({"input_ids": ids} for ids in pieces)
        return torch.cat(list(map(self._run_group, words, groups))).index_select(0, upload(places, device))

    def padded_groups(self, inputs: Sequence[np.ndarray]) -> tuple[list[Tensor], np.ndarray]:
        """Each group's pieces, segments and presence `[3, inputs, length]`, and each input's place among them all."""
        device, longest = self.packed_tokenizer.device, self.tokenizer.truncation["max_length"]
        step = _LENGTH_STEP if device.type == "cpu" else _LENGTH_STEP_ELSEWHERE
        limit = _GROUP_PIECES_ON_A_CPU if device.type == "cpu" else _GROUP_PIECES_ELSEWHERE
        sizes = np.array([pieces.shape[1] for pieces in inputs])
        lengths = (sizes + -sizes % step).clip(step, longest + -longest % _LENGTH_STEP)
        groups = []
        for length in np.unique(lengths).tolist():
            members = np.flatnonzero(lengths == length)
            table = np.zeros((3, len(members), length), np.int64)
            table[0] = self.network.config.pad_token_id or 0
            for row, member in enumerate(members.tolist()):
                table[:2, row, : sizes[member]] = inputs[member]
            table[2] = np.arange(length) < sizes[members, None]
            groups += upload(table, device).split(max(limit // length, 1), dim=1)
        return groups, np.argsort(np.argsort(lengths, kind="stable"))

    def _run_group(self, words: dict[str, Tensor], group: Tensor) -> Tensor:
        _, segments, present = group

        def encode(rows: slice) -> Tensor:
            output = self.output({name: values[rows] for name, values in words.items()}, segments[rows], present[rows])
            return self.summarise(output, present[rows].bool()).float()

        return encode(slice(None)) if self.frozen else self._activations.run(self.network, encode, present)

    def output(self, words: dict[str, Tensor], segments: Tensor, present: Tensor) -> Any:
        """The network's, for `words` that are its `input_ids` or its `inputs_embeds`."""
        if getattr(self.network.config, "type_vocab_size", 1) > 1:
            words = words | {"token_type_ids": segments}
        return self.network(**words, attention_mask=present, output_hidden_states=self.reads_every_layer)


def selected_texts(batch: Batch, mask: Tensor) -> Iterator[tuple[Example, str]]:
    """Each example, with its units whose gate is above a half joined into one text."""
    for example, spans, is_open in zip(batch.examples, batch.unit_spans, fetch(mask) > 0.5, strict=True):
        yield example, " ".join(unit_texts(example, spans[is_open[: len(spans)]]))
