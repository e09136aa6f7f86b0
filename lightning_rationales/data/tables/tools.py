"""The exports of annotation tools that are not plain tables. doccano's are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice, repeat
from typing import Any

from lightning_rationales.data.tables.columns import Columns, Record, cell_text, column_key, structure
from lightning_rationales.errors import InputError, require

_PRODIGY_KEYS = {"_input_hash", "_task_hash", "_view_id"}
_ANSWER_KINDS = ("choices", "rating", "number", "taxonomy")
_SHORT_STUDIO_KEYS = {"annotation_id", "annotator"}
_RESPONSES, _SUBMITTED = ".responses", "submitted"
_TIE = "a tie between annotations"
_UNANSWERED = "being skipped or not annotated"
_RECORDS_SEEN = 1000
_Controls = dict[str, Any]  # what was entered, under the names of the labelling config's controls


def as_annotated(records: Iterable[Record], columns: Columns) -> Iterator[Record]:
    """The records as they are, unless the first ones show which tool wrote them."""
    rest, is_labelled = iter(records), "label" in columns.roles
    opening = list(islice(rest, _RECORDS_SEEN if is_labelled else 1))  # a task that nobody opened may lack keys
    if not opening:
        return rest
    records, cells = chain(opening, rest), opening[0].columns
    if isinstance(cells.get("data"), dict) and column_key(columns.text[0]) not in map(column_key, cells):
        return _label_studio(list(records), columns)
    if "answer" in cells and _PRODIGY_KEYS & cells.keys():
        return (_prodigy(record, columns) for record in records)
    if is_labelled and any(record.columns.keys() >= _SHORT_STUDIO_KEYS for record in opening):
        return _short_label_studio(records, columns)
    if any((columns.key(role) or "").endswith(_RESPONSES) for role in ("label", "rationale")):
        return (_argilla(record, columns) for record in records)
    return records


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


def _cell(record: Record, key: str | None) -> Any:
    return next((cell for name, cell in record.columns.items() if column_key(name) == key), None)


def _argilla(record: Record, columns: Columns) -> Record:
    """A question's cell lists each annotator's response. Those that are drafts, or were discarded, do not count."""
    responses = {}
    users: list[Any] = []
    for role in ("label", "rationale"):
        if (key := columns.key(role) or "").endswith(_RESPONSES):
            given, named, states = (_listed(_cell(record, key + part)) for part in ("", ".users", ".status"))
            users = named or users
            by_user = zip(users or count(), given, states or repeat(_SUBMITTED), strict=False)
            responses[role] = {str(user): answer for user, answer, state in by_user if state == _SUBMITTED}
    labels, rationales = responses.get("label"), responses.get("rationale", {})
    answered = [user for user, answer in (rationales if labels is None else labels).items() if answer is not None]
    if not answered:
        return replace(record, annotated=dict.fromkeys(responses), left_out=None if labels is None else _UNANSWERED)
    winner = _winner([(labels or {}).get(user) for user in answered], list(map(rationales.get, answered)))
    annotated = {role: answers.get(answered[winner or 0]) for role, answers in responses.items()}
    return replace(record, annotated=annotated, left_out=_TIE if winner is None else None)


def _listed(cell: Any) -> list[Any]:
    found = structure(cell)
    return found if isinstance(found, list) else [found] if cell_text(found) else []


def _short_label_studio(records: Iterable[Record], columns: Columns) -> Iterator[Record]:
    """JSON-MIN and CSV have a row for each annotation of a task, and one for a task that has none."""
    tasks = defaultdict(list)
    for record in records:
        tasks[repr([_cell(record, key) for key in ("id", *map(column_key, columns.text))])].append(record)
    for rows in tasks.values():
        done = [row for row in rows if cell_text(row.columns.get("annotation_id"))]
        done = [row for row in done if cell_text(row.columns.get("was_cancelled")).lower() != "true"]
        if not done:
            yield replace(rows[0], left_out=f"{_UNANSWERED} in Label Studio")
            continue
        winner = _winner(*([_cell(row, columns.key(role)) for row in done] for role in ("label", "rationale")))
        yield replace(done[0], left_out=_TIE) if winner is None else done[winner]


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
        labels = [answers.get(control) for answers, _ in annotations]
        winner = _winner(labels, [spans for _, spans in annotations]) if annotations else None
        if annotations and winner is None:
            record.left_out = _TIE
        elif winner is not None:
            answers, spans = annotations[winner]
            chosen = [found for name, found in spans.items() if column_key(name) == columns.key("rationale")]
            record.annotated["rationale"] = list(chain.from_iterable(chosen or spans.values()))
            if control:
                record.annotated["label"] = answers.get(control, [])
        elif control or task.columns.get("annotations"):
            record.left_out = f"{_UNANSWERED} in Label Studio"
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
        if "start" in value and any(key.endswith("labels") for key in value):
            spans.setdefault(result["from_name"], []).append(value)
        elif kind and "start" not in value:  # with a start, it is an answer about one span
            answer = [path[-1] for path in value[kind]] if kind == "taxonomy" else value[kind]
            answers[result["from_name"]] = sorted(answer) if isinstance(answer, list) else answer
    return answers, spans
