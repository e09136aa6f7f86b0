"""The exports of annotation tools that are not plain tables. doccano's are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from lightning_rationales.data.tables.columns import Columns, Record, column_key
from lightning_rationales.errors import InputError, require

_PRODIGY_KEYS = {"_input_hash", "_task_hash", "_view_id"}
_ANSWER_KINDS = ("choices", "rating", "number", "taxonomy")
_Controls = dict[str, Any]  # what was entered, under the names of the labelling config's controls


def as_annotated(records: Iterable[Record], columns: Columns) -> Iterator[Record]:
    """The records as they are, unless the first shows which tool wrote them."""
    rest = iter(records)
    if (first := next(rest, None)) is None:
        return rest
    records, cells = chain([first], rest), first.columns
    if isinstance(cells.get("data"), dict) and column_key(columns.text[0]) not in map(column_key, cells):
        return _label_studio(list(records), columns)
    if "answer" in cells and _PRODIGY_KEYS & cells.keys():
        return (_prodigy(record, columns) for record in records)
    return records


def _prodigy(record: Record, columns: Columns) -> Record:
    cells, annotated = record.columns, {}
    if "accept" in cells and columns.key("label") == "label":
        annotated["label"] = cells["accept"]
    if "spans" in cells and "rationale" not in {*columns.named, *cells}:
        annotated["rationale"] = cells["spans"]
    kept = ("accept", "reject") if columns.key("label") == "answer" else ("accept",)
    left_out = None if cells.get("answer") in kept else "being rejected or ignored in Prodigy"
    return replace(record, annotated=annotated, left_out=left_out)


def _label_studio(tasks: list[Record], columns: Columns) -> Iterator[Record]:
    """The annotations outrank a task's data, which may hold an older label. Its predictions are never read."""
    entered = list(map(_annotations, tasks))
    answer_names = sorted({name for task in entered for answers, _ in task for name in answers})
    control = _label_control(answer_names, columns, tasks[0].place)
    for task, annotations in zip(tasks, entered, strict=True):
        data = task.columns["data"]
        own_id = {} if "id" in map(column_key, data) or "id" not in task.columns else {"id": task.columns["id"]}
        record = Record(task.place, own_id | data, task.split)
        votes = Counter(repr(answers.get(control)) for answers, _ in annotations).most_common()
        if len(votes) > 1 and votes[0][1] == votes[1][1]:
            record.left_out = "a tie between annotations"
        elif votes:
            answers, spans = [pair for pair in annotations if repr(pair[0].get(control)) == votes[0][0]][-1]
            chosen = [found for name, found in spans.items() if column_key(name) == columns.key("rationale")]
            record.annotated["rationale"] = list(chain.from_iterable(chosen or spans.values()))
            if control:
                record.annotated["label"] = answers.get(control, [])
        elif control or task.columns.get("annotations"):
            record.left_out = "being skipped or not annotated in Label Studio"
        yield record


def _label_control(names: list[str], columns: Columns, place: str) -> str:
    """The control that gives the label. There is none if only spans were annotated, or no label is wanted."""
    if "label" not in columns.roles:
        return ""
    names = [name for name in names if column_key(name) == columns.key("label")] or names
    require(len(names) < 2, f"{place}: the annotations answer {names}. Name the right one as label_column.")
    return names[0] if names else ""


def _annotations(task: Record) -> list[tuple[_Controls, _Controls]]:
    """The answers and the spans of each annotation that counts: the ground truth, or all that are not skips."""
    try:
        given = task.columns.get("annotations") or task.columns.get("completions") or []
        given = [annotation for annotation in given if not annotation.get("was_cancelled")]
        given = [annotation for annotation in given if annotation.get("ground_truth")] or given
        require(isinstance(task.columns["data"], dict), f"{task.place}: the task's data must be an object.")
        return [_entered(annotation["result"]) for annotation in given]
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise InputError(f"{task.place}: not a task as Label Studio exports it ({error!r}).") from None


def _entered(results: list[dict[str, Any]]) -> tuple[_Controls, _Controls]:
    answers: _Controls = {}
    spans: _Controls = {}
    for result in results:
        value = result.get("value") or {}
        kind = next((kind for kind in _ANSWER_KINDS if kind in value), None)
        if "start" in value and "labels" in value:
            spans.setdefault(result["from_name"], []).append(value)
        elif kind and "start" not in value:  # with a start, it is an answer about one span
            answer = [path[-1] for path in value[kind]] if kind == "taxonomy" else value[kind]
            answers[result["from_name"]] = sorted(answer) if isinstance(answer, list) else answer
    return answers, spans
