"""Reading back what the W&B client wrote offline."""

import json
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

from wandb.proto.wandb_internal_pb2 import Record

from tests.support import read_json

BLOCK, HEADER, WHOLE, LAST = 32768, 7, 1, 4  # LevelDB's log format


def _records(path):
    data, place, pending = path.read_bytes(), HEADER, b""
    while place < len(data):
        if (left := BLOCK - place % BLOCK) < HEADER:
            place += left
            continue
        size, kind = int.from_bytes(data[place + 4 : place + 6], "little"), data[place + 6]
        pending += data[place + HEADER : place + HEADER + size]
        place += HEADER + size
        if kind in (WHOLE, LAST):
            yield Record.FromString(pending)
            pending = b""


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_offline_runs(folder):
    for path in sorted(Path(folder).rglob("*.wandb")):
        run = SimpleNamespace(history=defaultdict(list), config={}, summary={}, axes={})
        for record in _records(path):
            if record.HasField("run"):
                run.id, run.name, run.group = record.run.run_id, record.run.display_name, record.run.run_group
                run.config |= _values(record.run.config.update)
            run.config |= _values(record.config.update)
            if record.HasField("metric"):
                run.axes[record.metric.glob_name or record.metric.name] = record.metric.step_metric
            run.summary |= _values(record.summary.update)
            for name, value in _values(record.history.item).items():
                run.history[name].append(value)
        run.tables = {table.name.split("_")[0]: read_json(table) for table in path.parent.rglob("*.table.json")}
        yield run
