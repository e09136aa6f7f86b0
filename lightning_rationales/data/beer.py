"""Reading BeerAdvocate reviews (McAuley et al. 2012), as Lei et al. (2016) released them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, get_args

from lightning_rationales.data.corpus import Corpus, listed
from lightning_rationales.data.eraser import checked_span, number_or_nan
from lightning_rationales.data.sources import as_folder
from lightning_rationales.data.text import join_words
from lightning_rationales.errors import InputError, require
from lightning_rationales.files import digest, read_json_lines, read_lines
from lightning_rationales.records import Example, Span

Aspect = Literal["appearance", "aroma", "palate", "taste", "overall"]
ASPECTS = get_args(Aspect)
_NEGATIVE_UP_TO, _POSITIVE_FROM = 0.4, 0.6
_Review = tuple[str, list[str], float, list[Span] | None]  # place, words, rating, gold


def _find(folder: Path, *names: str) -> list[Path]:
    candidates = (folder / f"{name}{suffix}" for name in names for suffix in ("", ".gz"))
    return [path for path in candidates if path.is_file()]


def holds_beer(folder: Path) -> bool:
    return bool(_find(folder, "annotations.json")) or any(folder.glob("reviews.*.txt*"))


class BeerFolder:
    """One aspect of `annotations.json` and `reviews.*.{train,heldout}.txt`, gzipped or not."""

    def __init__(self, source: Path, aspect: str) -> None:
        require(aspect in ASPECTS, f"Unknown aspect {aspect!r}; expected one of {list(ASPECTS)}.")
        folder = as_folder(source, holds_beer, "Beer data (annotations.json, reviews.*.txt)")
        self.aspect, self._column = aspect, ASPECTS.index(aspect)
        self.names = {
            split: (f"reviews.aspect{self._column}.{part}.txt", f"reviews.260k.{part}.txt")
            for split, part in (("train", "train"), ("val", "heldout"))
        } | {"test": ("annotations.json",)}
        self._found = {split: _find(folder, *names) for split, names in self.names.items()}
        self._paths = {split: paths[0] for split, paths in self._found.items() if paths}

    def fingerprint(self) -> str:
        return digest(self._paths.values())

    def corpus(self, binarize: bool, tuning_reviews: int = 0) -> Corpus:
        warnings = [
            f"{paths[0].name} is read, and {other.name} is not. To read that, give it a folder without the first."
            for paths in self._found.values()
            for other in paths[1:]
            if other.name != f"{paths[0].name}.gz"
        ]
        examples = self._examples(binarize, tuning_reviews, warnings)
        return Corpus(examples, ("NEG", "POS") if binarize else (), (0.0, 1.0), warnings=warnings)

    def _examples(self, binarize: bool, tuning_reviews: int, warnings: list[str]) -> Iterator[tuple[str, Example]]:
        for split, path in self._paths.items():
            dropped, number, empty = 0, -1, []
            reviews = self._annotated(path) if split == "test" else self._plain(path)
            for number, (place, words, rating, gold) in enumerate(reviews):
                if not words:
                    empty.append(place)
                    continue
                require(0 <= rating <= 1, f"{place}: a rating must be a number in 0..1, got {rating}.")
                rounded = round(rating, 6)  # some files hold 0.6000000000000001
                if binarize and _NEGATIVE_UP_TO < rounded < _POSITIVE_FROM:
                    dropped += 1
                    continue
                label = ("POS" if rounded >= _POSITIVE_FROM else "NEG") if binarize else rating
                text = join_words(_sentences(words), place)
                example = Example(f"{self.aspect}-{split}-{number}", *text, label=label, gold=gold)
                yield "val" if split == "test" and number < tuning_reviews else split, example
            require(
                split != "test" or not 0 <= number < tuning_reviews,
                f"{path.name} has {number + 1} reviews, so tuning_reviews={tuning_reviews} leaves none to test on.",
            )
            if empty:
                warnings.append(f"Left out for a blank text ({len(empty):,}): {listed(empty)}.")
            if dropped:
                warnings.append(f"Binarising left out {dropped:,} reviews of {path.name}, rated between 0.4 and 0.6.")

    def _plain(self, path: Path) -> Iterator[_Review]:
        for number, line in enumerate(read_lines(path), start=1):
            if not line.strip():
                continue
            place = f"{path}, line {number}"
            ratings, _, text = line.strip("\r\n").partition("\t")
            require(len(ratings.split()) == len(ASPECTS), f"{place}: expected five ratings, a tab and words.")
            words = [word for word in text.replace("\t", " ").split(" ") if word]
            yield place, words, number_or_nan(ratings.split()[self._column]), None

    def _annotated(self, path: Path) -> Iterator[_Review]:
        for place, line in read_json_lines(path):
            try:
                words, rating = [str(word) for word in line["x"]], number_or_nan(line["y"][self._column])
                gold = [(start, end) for start, end in line[str(self._column)]]
            except (LookupError, TypeError, ValueError):
                raise InputError(
                    f'{place}: expected words in "x", ratings in "y" and spans in "{self._column}".'
                ) from None
            yield place, words, rating, [checked_span(start, end, len(words), place) for start, end in gold]


def _sentences(words: Sequence[str]) -> list[Sequence[str]]:
    ends = [index + 1 for index, word in enumerate(words[:-1]) if word in (".", "!", "?")]
    return [words[start:end] for start, end in zip([0, *ends], [*ends, len(words)], strict=True)]
