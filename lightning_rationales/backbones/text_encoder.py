"""A pretrained model that turns whole texts into vectors, with its own tokenizer."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from lightning_rationales.backbones.activations import Activations
from lightning_rationales.backbones.base import Backbone, BackboneSettings
from lightning_rationales.backbones.memory import Memory, read_vectors, write_vectors
from lightning_rationales.backbones.padded import LENGTH_STEP, embedded, padded_groups
from lightning_rationales.files import cache_root
from lightning_rationales.host import upload
from lightning_rationales.lexical import encodable
from lightning_rationales.pretrained import load_tokenizer
from lightning_rationales.records import Batch

Texts = tuple[str] | tuple[str, str]  # one input of the model: a text, or a pair

_LONGEST = 512
_LEAST_WIDTH_FOR_BFLOAT16 = 256


class TextEncoder(Backbone):
    """The base of the backbones that encode one text, or one pair, at a time. A subclass writes `summarise`.

    While `frozen`, each distinct input is encoded once. A training run also keeps the vectors on disk.
    """

    reads_pieces = False
    reads_every_layer = False
    frozen: bool
    vector_size: int
    packed_tokenizer: Tensor  # a buffer, so that it is saved wherever the weights are

    def load(self, name: str | None, settings: BackboneSettings, kind: Any) -> None:
        """Build `self.network`, of one of transformers' Auto classes."""
        from lightning_rationales.backbones.pretrained import always_mask, encoder_config, load_encoder, without_code

        config = encoder_config(str(name), self.stored.get("config"), settings)
        self.network: Any = load_encoder(None if self.stored else name, config, kind)
        packed = torch.zeros(self.stored.get("tokenizer_bytes", 0), dtype=torch.uint8)
        if not self.stored:
            tokenizer = load_tokenizer(str(name))
            positions = getattr(config, "max_position_embeddings", _LONGEST)
            tokenizer.enable_truncation(min(positions - LENGTH_STEP, _LONGEST))  # RoBERTa skips two positions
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

    def encode(self, inputs: Sequence[Texts]) -> Tensor:
        """`[inputs, vector_size]`, in float32."""
        device = self.packed_tokenizer.device
        if not inputs:
            return torch.zeros(0, self.vector_size, device=device)
        if not self.frozen:
            return self._run(inputs)
        keys = [Memory.key(texts) for texts in inputs]
        vectors = {key: self._memory[key] for key in keys if key in self._memory}
        if unknown := {key: texts for key, texts in zip(keys, inputs, strict=True) if key not in vectors}:
            for key, vector in self._fetch(unknown).items():
                vectors[key] = vector
                self._memory.keep(key, vector)
        return upload(np.stack([vectors[key] for key in keys]), device)

    def prepare(self, batches: Iterable[Batch]) -> None:
        self._writes_to_disk = True

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as the exported model, leaves nothing on disk of the texts that it explains."""
        return super().__getstate__() | {"_writes_to_disk": False, "_tokenizer": None}

    def _forget(self, *_: object) -> None:
        """Drop what was derived from the weights."""
        self._tokenizer: Any = None
        self._file: Path | None = None
        self._memory.clear()

    def _fetch(self, inputs: dict[bytes, Texts]) -> dict[bytes, np.ndarray]:
        file = self._file = self._file or cache_root() / "vectors" / f"{self._fingerprint()}.sqlite"
        found = read_vectors(file, inputs) if file.exists() else {}
        fresh = self._run_frozen({key: texts for key, texts in inputs.items() if key not in found})
        if fresh and self._writes_to_disk:
            write_vectors(file, fresh)
        return found | fresh

    def _fingerprint(self) -> str:
        settings = {name: value for name, value in self.stored.items() if name != "config"}
        rounding = self._uses_bfloat16() if self.packed_tokenizer.is_cpu else "perhaps TF32"
        digest = hashlib.sha256(json.dumps([type(self).__name__, settings, rounding]).encode())
        for weights in self.state_dict().values():
            digest.update(weights.cpu().contiguous().flatten().view(torch.uint8).numpy())
        return digest.hexdigest()[:24]

    def _uses_bfloat16(self) -> bool:
        """Where the CPU has instructions for it, it is three times as fast. Elsewhere it is far slower."""
        is_worth_it = self.packed_tokenizer.is_cpu and self.network.config.hidden_size >= _LEAST_WIDTH_FOR_BFLOAT16
        return is_worth_it and torch.cpu._is_avx512_bf16_supported()  # older torch has no public test

    def _run_frozen(self, inputs: dict[bytes, Texts]) -> dict[bytes, np.ndarray]:
        if not inputs:
            return {}
        self.network.eval()
        device = self.packed_tokenizer.device.type
        with torch.no_grad(), torch.autocast(device, torch.bfloat16, enabled=self._uses_bfloat16()):
            vectors = self._run(list(inputs.values()))
        return dict(zip(inputs, vectors.cpu().numpy(), strict=True))

    def _run(self, inputs: Sequence[Texts]) -> Tensor:
        """Encode the inputs in groups of one padded length."""
        if self._tokenizer is None:
            self._tokenizer = Tokenizer.from_buffer(zlib.decompress(self.packed_tokenizer.cpu().numpy().tobytes()))
            self._tokenizer.encode_special_tokens = True  # a "[SEP]" in a document is text
        encodings = [self._tokenizer.encode(*map(encodable, texts)) for texts in inputs]
        padding, device = self.network.config.pad_token_id or 0, self.packed_tokenizer.device
        groups, places = padded_groups(encodings, padding, self._tokenizer.truncation["max_length"], device)
        pieces = [group[0] for group in groups]
        if torch.is_grad_enabled() and not self.network.config.is_encoder_decoder:  # a decoder needs the ids
            words = ({"inputs_embeds": vectors} for vectors in embedded(self.network.get_input_embeddings(), pieces))
        else:
            words = ({"input_ids": ids} for ids in pieces)
        return torch.cat(list(map(self._run_group, words, groups))).index_select(0, upload(places, device))

    def _run_group(self, inputs: dict[str, Tensor], group: Tensor) -> Tensor:
        _, present, segments = group
        if getattr(self.network.config, "type_vocab_size", 1) > 1:
            inputs["token_type_ids"] = segments
        inputs["attention_mask"] = present

        def encode(rows: slice) -> Tensor:
            given = {name: values[rows] for name, values in inputs.items()}
            output = self.network(**given, output_hidden_states=self.reads_every_layer)
            return self.summarise(output, present[rows].bool()).float()

        return encode(slice(None)) if self.frozen else self._activations.run(self.network, encode, present)
