"""The model card: what a saved model does, how well, and what its files reveal. Its words are in `card.md`."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from lightning_rationales import __version__, parts
from lightning_rationales.files import signed
from lightning_rationales.inference.explanations import Explanation
from lightning_rationales.records import Task
from lightning_rationales.reports.glossary import finding_title, in_words
from lightning_rationales.reports.passages import label_text
from lightning_rationales.reports.tables import markdown, markdown_text, score_table
from lightning_rationales.storage.description import Description, for_prediction, named_parts


def model_card(name: str, description: Description, examples: Sequence[Explanation]) -> str:
    loader = PackageLoader("lightning_rationales", "inference")
    templates = Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    templates.filters |= {
        "text": markdown_text,
        "json": partial(json.dumps, ensure_ascii=False),
        "finding_title": finding_title,
        "table": _table,
        "marked": _marked,
    }
    settings = description["settings"]
    encoder = _short(settings["encoder"] or "")
    text = templates.get_template("card.md").render(
        name=name,
        version=__version__,
        task=Task.from_dict(description["task"]),
        amount="as many as it needs"
        if description["length"]
        else settings["budget"] or f"{100 * settings['sparsity']:.3g}%",
        encoder=encoder,
        base_model=encoder if "/" in encoder else None,
        parts=list(dict.fromkeys(path.rpartition(".")[2] for _, path in named_parts(description))),
        own_parts=[path for _, path in named_parts(for_prediction(description)) if not parts.is_built_in(path)],
        classifier=description.get("classifier"),
        scores=description.get("scores"),
        findings=description.get("findings"),
        examples=examples,
        label_text=label_text,
    )
    return signed(text)


def _short(encoder: str) -> str:
    """A name on the Hub, or only the last part of a path, whose rest is nobody else's business."""
    path = Path(encoder)
    return path.name if path.is_absolute() or len(path.parts) > 2 or path.expanduser().exists() else encoder


def _table(scores: Mapping[str, float]) -> str:
    header, rows = score_table(scores)
    return markdown([header[0], "Key", *header[1:]], [[in_words(row[0])[0], *row] for row in rows])


def _marked(item: Explanation) -> str:
    stretches = [(markdown_text(text), "selected" in kinds) for text, kinds in item.passage().stretches()]
    return " ".join(f"<mark>{text}</mark>" if is_selected else text for text, is_selected in stretches if text)
