"""The model card: what a saved model does, how well, and what its files reveal."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from lightning_rationales import __version__, parts
from lightning_rationales.inference.explanations import Explanation
from lightning_rationales.records import Task
from lightning_rationales.reports.glossary import finding_title, in_words
from lightning_rationales.reports.passages import label_text
from lightning_rationales.reports.tables import markdown, markdown_text, score_table
from lightning_rationales.storage.description import Description, for_prediction, named_parts

_NGRAMS = (
    "**It has an n-gram vocabulary**: hashes of words, word pairs or runs of letters that occur in two or more "
    "training documents. They are not stored as text, but anyone can hash a guess, such as a name, and so learn that "
    "it was in the training data, in about how many documents, and which answer it points to."
)


def model_card(name: str, description: Description, examples: Sequence[Explanation]) -> str:
    task = Task.from_dict(description["task"])
    sections = {
        "Use": _use(name, task, description),
        "Scores": _scores(description.get("scores")),
        "Findings": _findings(description.get("findings")),
        "Examples": map(_example, examples),
        "What the files reveal": _revealed(task, description, bool(examples)),
    }
    blocks = [f"---\n{_metadata(task, description)}---", f"# {markdown_text(name)}", _summary(task, description)]
    for title, paragraphs in sections.items():
        if written := list(paragraphs):
            blocks += [f"## {title}", *written]
    return _signed("\n\n".join(block.rstrip("\n") for block in blocks) + "\n\n")


def is_unedited(text: str) -> bool:
    """Whether it is just as `model_card` wrote it, so that replacing it loses nothing."""
    return text == _signed(text.rpartition("<!--")[0])


def _signed(text: str) -> str:
    checksum = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
    return f"{text}<!-- written by lightning-rationales: {checksum} -->\n"


def _metadata(task: Task, description: Description) -> str:
    tags = ["rationales", "explainability"] + ["regression"] * task.is_regression
    metadata = {"library_name": "lightning-rationales", "pipeline_tag": "text-classification", "tags": tags}
    encoder = description["settings"]["encoder"]
    if encoder and "/" in encoder and _short(encoder) == encoder:
        metadata["base_model"] = encoder
    return yaml.safe_dump(metadata, sort_keys=False)


def _short(encoder: str) -> str:
    """A name on the Hub, or only the last part of a path, whose rest is nobody else's business."""
    path = Path(encoder)
    return path.name if path.is_absolute() or len(path.parts) > 2 or path.expanduser().exists() else encoder


def _summary(task: Task, description: Description) -> str:
    settings, unit = description["settings"], task.reading.unit
    answer = "a number from {:g} to {:g}".format(*task.target_range)
    if task.labels:
        answer = (
            f"{'any number of labels' if task.multilabel else 'a label'} ({', '.join(map(markdown_text, task.labels))})"
        )
    names = list(dict.fromkeys(path.rpartition(".")[2] for _, path in named_parts(description)))
    amount = settings["budget"] or f"{100 * settings['sparsity']:.3g}%"
    reading = f"It selects {amount} of a text's {unit}s, and predicts {answer} from those alone."
    if "FullText" in names:
        reading = f"It reads the whole text, and predicts {answer}."
    encoder = f", on {markdown_text(_short(settings['encoder']))}" if settings["encoder"] else ""
    rows = f" Its last fit was on {sum(task.label_counts):,} rows." if task.labels and not task.multilabel else ""
    return f"{reading} Its parts are {markdown_text(', '.join(names))}{encoder}.{rows}"


def _use(name: str, task: Task, description: Description) -> Iterator[str]:
    own = [path for _, path in named_parts(for_prediction(description)) if not parts.is_built_in(path)]
    query = ', queries="The question or claim."' * (task.default_query is None)
    yield "\n".join(
        [
            "```python",
            f"import lightning_rationales as lr  # written with version {__version__}",
            "",
            f"model = lr.load({json.dumps(name, ensure_ascii=False)}{', trust_code=True' * bool(own)})",
            f'(result,) = model.explain("Your text."{query})',
            "print(result.label, result.confidence, [span.text for span in result.spans])",
            "```",
        ]
    )
    if own:
        yield f"It needs {markdown_text(', '.join(own))}, which is not built in: loading it imports that module."
    else:
        yield "The weights are safetensors, and loading them runs no code from these files."


def _scores(scores: dict[str, float] | None) -> Iterator[str]:
    if not scores:
        yield "It was stored without scores. `lr-cli evaluate` scores it on a labelled table."
        return
    header, rows = score_table(scores)
    yield "On rows held out from its own data. The validation rows chose the checkpoint, so theirs are optimistic."
    yield markdown([header[0], "Key", *header[1:]], [[in_words(row[0])[0], *row] for row in rows])


def _findings(findings: list[dict[str, Any]] | None) -> Iterator[str]:
    if findings is None:
        yield "It was not checked for reasons to distrust it."
    elif not findings:
        yield "The checks that were run found no reason to distrust it."
    else:
        titles = (markdown_text(finding_title(finding["kind"])) for finding in findings)
        messages = (markdown_text(finding["message"]) for finding in findings)
        yield "\n".join(f"- **{title}.** {message}" for title, message in zip(titles, messages, strict=True))


def _example(item: Explanation) -> str:
    stretches = [(markdown_text(text), "selected" in kinds) for text, kinds in item.passage().stretches()]
    marked = " ".join(f"<mark>{text}</mark>" if is_selected else text for text, is_selected in stretches if text)
    query = f" (query: {markdown_text(item.query)})" if item.query else ""
    return f"> **{markdown_text(label_text(item.label, item.confidence))}**{query}: {marked}"


def _revealed(task: Task, description: Description, has_examples: bool) -> Iterator[str]:
    held = ["the names of the classes and columns", "the settings"]
    held += ["the one query that all training rows shared"] * bool(task.default_query)
    yield (
        f"No training document is in the model or on this card{', but for any among the examples' * has_examples}. "
        f"They hold {', '.join(held)} and the weights. Like any trained weights, those can give hints of the data."
    )
    if any(path.endswith(".NGrams") for _, path in named_parts(description)):
        yield _NGRAMS
