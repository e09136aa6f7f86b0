"""Small synthetic data sets, written in each format that the package reads."""

import csv
import json
import random

FILLER = ["the", "film", "was", "shown", "in", "town", "on", "friday", "we", "went", "by", "train", "and", "sat"]
VERDICTS = {"NEG": "awful", "POS": "superb"}
WORDS = [*FILLER, *VERDICTS.values(), "text"]


def sentence(rng, length=5):
    return " ".join([*rng.choices(FILLER, k=length), "."])


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def annotation(identifier, label, spans=(), docid=None, query="", **other):
    docid = str(identifier) if docid is None else docid
    evidences = [[{"docid": docid, "start_token": start, "end_token": end}] for start, end in spans]
    return {"annotation_id": identifier, "classification": label, "query": query, "docids": [docid]} | {
        "evidences": evidences,
        **other,
    }


def write_eraser(folder, documents, **splits):
    (folder / "docs").mkdir(parents=True, exist_ok=True)
    for docid, text in documents.items():
        (folder / "docs" / docid).write_text(text, encoding="utf-8")
    for split, annotations in splits.items():
        write_lines(folder / f"{split}.jsonl", annotations)
    return folder


def write_reviews(
    folder, sizes=(48, 9, 11), verdicts=VERDICTS, before=(0, 4), after=(0, 3), query="the film", filler=sentence
):
    """Documents of filler, in which one sentence, the gold one, decides the label."""
    rng, documents, splits = random.Random(0), {}, {}
    for split, size in zip(("train", "val", "test"), sizes, strict=True):
        splits[split] = []
        for number in range(size):
            label, docid = list(verdicts)[number % len(verdicts)], f"{split}_{number}"
            opening, ending = ([filler(rng) for _ in range(rng.randint(*counts))] for counts in (before, after))
            documents[docid] = "\n".join([*opening, f"the film was {verdicts[label]} .", *ending])
            start = len(" ".join(opening).split())
            splits[split].append(annotation(docid, label, [(start, start + 5)], query=query))
    return write_eraser(folder, documents, **splits)


def write_beer(folder):
    rng = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    ratings = (0.2, 0.4, 0.5, 0.6, 0.9)
    for part, size in (("train", 20), ("heldout", 5)):
        lines = (f"0.1 {ratings[n % 5]} 0.1 0.1 0.1\t{sentence(rng)} superb ! {sentence(rng)}\n" for n in range(size))
        (folder / f"reviews.aspect1.{part}.txt").write_text("".join(lines))
    words = ["the", "film\u00a0was", "superb", "!", "we", "sat", "."]
    spans = {"0": [[4, 6]], "2": [], "3": [], "4": []}
    annotated = ({"x": words, "y": [0.7, r, 0, 0, 0], "1": [[0, 2], [2, 3]] * (r > 0.2), **spans} for r in ratings)
    write_lines(folder / "annotations.json", annotated)
    return folder


def table_rows(count=40):
    rng, labels = random.Random(0), list(VERDICTS)
    return [
        {
            "text": f"{sentence(rng).capitalize()} The film was {VERDICTS[labels[n % 4 > 0]]}. Seat {n} was ours.",
            "label": labels[n % 4 > 0],
        }
        for n in range(count)
    ]


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as stream:
        writer = csv.DictWriter(stream, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path
