"""Highlighted text as fragments of HTML, for notebooks, W&B and `lr-cli explain`."""

import html
from collections.abc import Iterable, Iterator

from lightning_rationales.records import Label
from lightning_rationales.reports.controls import without_controls
from lightning_rationales.reports.passages import Passage, label_text

# Inline, as a notebook keeps no style sheet. Each differs from the others in more than its colour.
_STYLES = {
    "selected": "background:#ffe08a;color:#111;font-weight:700",
    "against": "background:#d3f0fb;color:#111;outline:1px dashed #04607e",
    "gold": "text-decoration:underline 2px #0b57d0;text-underline-offset:3px",
    "unread": "opacity:.55;font-style:italic",
}


def escape(text: str) -> str:
    return html.escape(without_controls(text))


def marked_html(passage: Passage) -> str:
    parts = []
    for text, kinds in passage.stretches():
        tag, style = ("mark" if "selected" in kinds else "span", ";".join(_STYLES[k] for k in _STYLES if k in kinds))
        parts.append(f'<{tag} style="{style}">{escape(text)}</{tag}>' if kinds else escape(text))
    # The class stops a notebook from reading dollar signs as mathematics.
    opening = '<div dir="auto" class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap;line-height:1.6">'
    return f"{opening}{''.join(parts)}</div>"


def explanation_html(
    passage: Passage,
    query: str,
    label: Label | None,
    confidence: float | None,
    note: str | None,
    name: str = "",
    objection: str = "",
) -> str:
    answer = label_text(label, confidence)
    title = f"{name}: {answer}" if name else answer
    objected = f'<div><span style="{_STYLES["against"]}">{escape(objection)}</span></div>' if objection else ""
    asked = f"<div><i>Query: {escape(query)}</i></div>" if query else ""
    noted = f"<div><small>{escape(note)}</small></div>" if note else ""
    frame = "margin:1em 0;padding-left:.8em;border-left:3px solid #999"
    return f'<div style="{frame}"><b>{escape(title)}</b>{asked}{marked_html(passage)}{objected}{noted}</div>\n'


def plain_page(title: str, fragments: Iterable[str], after_the_fact: bool) -> Iterator[str]:
    meaning = "Each prediction was made from the text in bold on yellow alone."
    if after_the_fact:
        meaning = "Each prediction was made from the whole text. The part in bold on yellow explains it after the fact."
    yield (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<body style="font:16px system-ui,sans-serif;max-width:52rem;margin:2rem auto;padding:0 1rem">'
        f"<h1>{escape(title)}</h1><p>{meaning}</p>\n"
    )
    yield from fragments
    yield "</body></html>\n"
