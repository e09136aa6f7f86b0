"""A synthetic corpus of film reviews, made from templates. No person wrote or labelled them.

Each review has one sentence that gives a verdict, among sentences that give none. That sentence
is the gold rationale.
"""

import random
from collections.abc import Iterator

from lightning_rationales.data.text import segment
from lightning_rationales.records import Example

_PARTS = ("acting", "script", "music", "ending", "dialogue", "story", "direction", "photography", "cast", "film")
_OPINIONS = {
    "positive": ("wonderful", "brilliant", "excellent", "beautiful", "superb", "great", "delightful", "amazing"),
    "negative": ("terrible", "boring", "awful", "dull", "dreadful", "bad", "horrible", "stupid"),
}
_VERDICTS = (
    "The {part} was {opinion}.",
    "I thought the {part} was {opinion}.",
    "Honestly, the {part} is {opinion} from start to finish.",
    "Everyone agreed that the {part} was {opinion}.",
    "It has such {opinion} {part}.",
)
_NEUTRAL = (
    "I saw it on {day} with my {person}.",
    "The story is set in {place}.",
    "It runs for about {number} minutes.",
    "My {person} had read the book first.",
    "We took the train to the cinema on {day}.",
    "The {part} was mentioned in the programme.",
    "Most of it was shot in {place}.",
    "The main character works as a {job}.",
    "A {job} arrives in {place} in the first scene.",
    "There were {number} people in the room.",
    "My {person} asked about the {part} afterwards.",
    "The director used to be a {job}.",
)
_FILLERS = {
    "day": ("Monday", "Tuesday", "Friday", "Saturday", "Sunday"),
    "person": ("sister", "brother", "neighbour", "cousin", "father", "colleague"),
    "place": ("a small town", "Lisbon", "the mountains", "a hotel", "Canada", "a fishing village"),
    "number": ("eighty", "ninety", "seventy", "a hundred"),
    "job": ("teacher", "pilot", "doctor", "baker", "detective", "farmer"),
    "part": _PARTS,
}


def reviews(split: str, count: int, seed: int) -> Iterator[Example]:
    rng = random.Random(f"{seed} {split}")
    for number in range(count):
        label = rng.choice(sorted(_OPINIONS))
        templates = rng.sample(_NEUTRAL, rng.randint(3, 4))
        verdict = rng.randint(0, len(templates))
        templates.insert(verdict, rng.choice(_VERDICTS))
        choices = _FILLERS | {"opinion": _OPINIONS[label]}
        sentences = [t.format(**{name: rng.choice(words) for name, words in choices.items()}) for t in templates]
        text, words, spans = segment(" ".join(sentences), "en", "A synthetic review")
        start, end = spans[verdict].tolist()
        yield Example(f"{split}-{number}", text, words, spans, label=label, gold=[(start, end)])
