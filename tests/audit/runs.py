"""Runs with no model in them: synthetic documents, and predictions made by plain functions."""

import random

import numpy as np

from lightning_rationales.audit.evidence import Evidence, Sample
from lightning_rationales.data.text import segment
from lightning_rationales.records import Example, Prediction, Rationale, Reading, Task

FILLER = [f"{start}{end}" for start in ("be", "do", "fi", "ku", "le", "mo", "ny", "ra") for end in "bdgklmnprstz"]
CUES = {label: [f"{label}{letter}" for letter in "abc"] for label in ("bad", "good")}


def sentence(rng, *words):
    """Of one length with any words, so that the longest sentence is no clue."""
    return " ".join(rng.sample([*rng.choices(FILLER, k=7 - len(words)), *words], 7)).capitalize() + "."


def example(name, sentences, label, gold=None, query=""):
    parts = [segment(text, "en", "")[1] for text in sentences]
    text, words, _ = segment(" ".join(sentences), "en", "")
    edges = np.cumsum([0, *map(len, parts)])
    spans = np.stack([edges[:-1], edges[1:]], axis=1)
    return Example(name, text, words, spans, query, label, None if gold is None else [tuple(spans[gold].tolist())])


def documents(sizes=(200, 30, 100), extra=lambda label, rng: [], labels=("bad", "good")):
    """Five sentences each. One of them, the gold one, has a cue for the label."""
    rng, splits = random.Random(0), {}
    for split, size in zip(("train", "val", "test"), sizes, strict=True):
        splits[split] = []
        for number in range(size):
            sentences = [*(sentence(rng) for _ in range(4)), *extra(labels[number % 2], rng)]
            rng.shuffle(sentences)
            place = rng.randint(0, len(sentences))
            sentences.insert(place, sentence(rng, rng.choice(list(CUES.values())[number % 2])))
            splits[split].append(example(f"{split}-{number}", sentences, labels[number % 2], place))
    return splits


def sentences_with(document, *words):
    texts = (document.text[slice(*document.characters(span))].lower() for span in document.sentences)
    return [index for index, text in enumerate(texts) if any(word in text for word in words)]


def prediction(document, chosen, answer, scores=None):
    spans = [tuple(document.sentences[index].tolist()) for index in sorted(chosen)]
    size = len(document.words)
    return Prediction(document.id, {str(document.id): Rationale(spans, None, None, (0, size), size)}, answer, scores)


def honest(document):
    """Selects the first sentence with a cue, and answers from it."""
    first = sentences_with(document, *CUES["bad"], *CUES["good"])[0]
    return prediction(document, [first], "good" if first in sentences_with(document, *CUES["good"]) else "bad")


def evidence(splits, predict=honest, unit="sentence", **settings):
    labels = [document.label for document in splits["train"]]
    names = tuple(sorted(set(labels))) if isinstance(labels[0], str) else ()
    constant = names[0] if names else float(np.mean(labels))
    has_queries = bool(splits["train"][0].query)
    task = Task(names, constant=constant, has_queries=has_queries, reading=Reading(unit))
    train, val = (Sample.draw(task, len(splits[name]), splits[name].__getitem__) for name in ("train", "val"))
    answered = {name: [(d, predict(d)) for d in splits[name]] for name in ("val", "test") if splits[name]}
    return Evidence(task, train, val, answered, predict=lambda examples: list(map(predict, examples)), **settings)
