"""The exports of annotation tools that are not plain tables. doccano's are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice, repeat
from typing import Any

from lightning_rationales.data.tables.columns import Columns, Row, cell_text, column_key, structure
from lightning_rationales.errors import InputError, require

_PRODIGY_KEYS = {"_input_hash", "_task_hash", "_view_id"}
_ANSWER_KINDS = ("choices", "rating", "number", "taxonomy")
_SHORT_STUDIO_KEYS = {"annotation_id", "annotator"}
_ANNOTATED = ("label", "rationale")
_TIE = "a tie between annotations"
_UNANSWERED = "being skipped or not annotated"
_ROWS_SEEN = 1000
_Controls = dict[str, Any]  # what was entered, under the names of the labelling config's controls


def as_annotated(rows: Iterator[Row], columns: Columns) -> Iterator[Row]:
    """The rows as they are, unless the first ones show which tool wrote them."""
    is_labelled = "label" in columns.roles
    opening = list(islice(rows, _ROWS_SEEN if is_labelled else 1))  # a task that nobody opened may lack keys
    if not opening:
        return rows
    rows, first = chain(opening, rows), opening[0]
    if isinstance(first.columns.get("data"), dict) and column_key(columns.text[0]) not in first.keyed:
        return _label_studio(list(rows), columns)
    if "answer" in first.columns and _PRODIGY_KEYS & first.columns.keys():
        return (_prodigy(row, columns) for row in rows)
    if is_labelled and any(row.columns.keys() >= _SHORT_STUDIO_KEYS for row in opening):
        return _short_label_studio(rows, columns)
    if keys := {role: key for role in _ANNOTATED if (key := columns.key(role) or "").endswith(".responses")}:
        return (_argilla(row, keys) for row in rows)
    return rows


def _winner(labels: Sequence[Any], rationales: Sequence[Any]) -> int | None:
    """Which annotation stands: of those with the commonest label, the last with their commonest rationale.

    None if labels tie.
    """
    votes = list(map(_vote, labels))
    (label, most), *others = Counter(votes).most_common()
    if others and others[0][1] == most:
        return None
    marks = {number: _vote(rationales[number]) for number, vote in enumerate(votes) if vote == label}
    counts = Counter(marks.values())
    return max(marks, key=lambda number: (counts[marks[number]], number))


def _vote(answer: Any) -> str:
    """The same for answers that differ only in their order."""
    found = structure(answer)
    found = found.get("choices", found) if isinstance(found, dict) else found
    return repr(sorted(map(cell_text, found if isinstance(found, list) else [found])))


def _argilla(row: Row, keys: dict[str, str]) -> Row:
    """A question's cell lists each annotator's response. Those that are drafts, or were discarded, do not count."""
    responses = {}
    users: list[Any] = []
    for role, key in keys.items():
        given, named, states = (_listed(row.keyed.get(key + part)) for part in ("", ".users", ".status"))
        users = named or users
        by_user = zip(users or count(), given, states or repeat("submitted"), strict=False)
        responses[role] = {str(user): answer for user, answer, state in by_user if state == "submitted"}
    labels, rationales = responses.get("label", {}), responses.get("rationale", {})
    answered = [user for user, answer in responses.get("label", rationales).items() if answer is not None]
    if not answered:
        return replace(row, annotated=dict.fromkeys(keys), left_out=_UNANSWERED if "label" in keys else None)
    winner = _winner(list(map(labels.get, answered)), list(map(rationales.get, answered)))
    annotated = {role: answers.get(answered[winner or 0]) for role, answers in responses.items()}
    return replace(row, annotated=annotated, left_out=_TIE if winner is None else None)


def _listed(cell: Any) -> list[Any]:
    found = structure(cell)
    return found if isinstance(found, list) else [found] if cell_text(found) else []


def _short_label_studio(rows: Iterable[Row], columns: Columns) -> Iterator[Row]:
    """JSON-MIN and CSV have a row for each annotation of a task, and one for a task that has none."""
    tasks = defaultdict(list)
    for row in rows:
        tasks[repr([row.keyed.get(key) for key in ("id", *map(column_key, columns.text))])].append(row)
    for task in tasks.values():
        done = [row for row in task if cell_text(row.columns.get("annotation_id"))]
        done = [row for row in done if cell_text(row.columns.get("was_cancelled")).lower() != "true"]
        if not done:
            yield replace(task[0], left_out=f"{_UNANSWERED} in Label Studio")
            continue
        winner = _winner(*([row.keyed.get(columns.key(role)) for row in done] for role in _ANNOTATED))
        yield replace(done[0], left_out=_TIE) if winner is None else done[winner]


def _prodigy(row: Row, columns: Columns) -> Row:
    if "accept" in row.columns and columns.key("label") == "label":
        row.annotated["label"] = row.columns["accept"]
    if "spans" in row.columns and "rationale" not in {*dict(columns.required), *row.columns}:
        row.annotated["rationale"] = row.columns["spans"]
    kept = ("accept", "reject") if columns.key("label") == "answer" else ("accept",)
    row.left_out = None if row.columns.get("answer") in kept else "being rejected or ignored in Prodigy"
    return row


def _label_studio(tasks: list[Row], columns: Columns) -> Iterator[Row]:
    """The annotations outrank a task's data, which may hold an older label. Its predictions are never read."""
    entered = list(map(_annotations, tasks))
    names = sorted({name for task in entered for answers, _ in task for name in answers if "label" in columns.roles})
    names = [name for name in names if column_key(name) == columns.key("label")] or names
    require(len(names) < 2, f"{tasks[0].place}: the annotations answer {names}. Name the right one as label_column.")
    control = names[0] if names else ""  # none if only spans were annotated, or no label is wanted
    for task, annotations in zip(tasks, entered, strict=True):
        data = task.columns["data"]
        own_id = {} if "id" in map(column_key, data) or "id" not in task.columns else {"id": task.columns["id"]}
        row = Row(task.place, own_id | data)
        labels = [answers.get(control) for answers, _ in annotations]
        if not annotations:
            row.left_out = f"{_UNANSWERED} in Label Studio" if control or task.columns.get("annotations") else None
        elif (winner := _winner(labels, [spans for _, spans in annotations])) is None:
            row.left_out = _TIE
        else:
            answers, spans = annotations[winner]
            chosen = [found for name, found in spans.items() if column_key(name) == columns.key("rationale")]
            row.annotated["rationale"] = list(chain.from_iterable(chosen or spans.values()))
            if control:
                row.annotated["label"] = answers.get(control, [])
        yield row


def _annotations(task: Row) -> list[tuple[_Controls, _Controls]]:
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
        if "start" in value and any(key.endswith("labels") for key in value):
            spans.setdefault(result["from_name"], []).append(value)
        elif kind and "start" not in value:  # with a start, it is an answer about one span
            answer = [path[-1] for path in value[kind]] if kind == "taxonomy" else value[kind]
            answers[result["from_name"]] = sorted(answer) if isinstance(answer, list) else answer
    return answers, spans
