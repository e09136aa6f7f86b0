"""Dividing rows into splits: by seed, stratified, and with related rows kept together."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from lightning_rationales.records import Label

_REGRESSION_STRATA = 5


def clusters(*keys: Sequence[Hashable]) -> np.ndarray:
    """A number for each row, shared by rows that any chain of equal keys links. None links nothing."""
    links = []
    for column in keys:
        first: dict[Hashable, int] = {}
        links += [(row, first.setdefault(key, row)) for row, key in enumerate(column) if key is not None]
    rows, others = np.array(links, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(rows), bool), (rows, others)), shape=(len(keys[0]),) * 2)
    return connected_components(graph, directed=False)[1]


def strata(labels: Sequence[Any]) -> list[Label]:
    """The classes, each row's rarest label if it has several, or the quantile in which each target lies."""
    if isinstance(labels[0], tuple):
        counts = Counter(chain.from_iterable(labels))
        return [min(names, key=lambda name: (counts[name], name), default="") for names in labels]
    if isinstance(labels[0], str):
        return list(labels)
    count = max(min(_REGRESSION_STRATA, len(labels) // 10), 1)
    targets = np.array(labels)
    return np.searchsorted(np.quantile(targets, np.arange(1, count) / count), targets).tolist()


def assign(
    cluster: Sequence[int], stratum: Sequence[Label], order: Sequence[bytes], shares: Mapping[str, float]
) -> list[str]:
    """A split for each row: one named in `shares`, or train.

    Clusters go, in the order of their rows' seeded hashes, to the split that is furthest below its
    share of their stratum. A stratum with too few clusters to reach every split stays in train.
    """
    members = defaultdict(list)
    for row, number in enumerate(cluster):
        members[number].append(row)
    overall = Counter(stratum)
    by_stratum = defaultdict(list)
    for rows in sorted(members.values(), key=lambda rows: min(order[row] for row in rows)):
        rarest = min({stratum[row] for row in rows}, key=lambda name: (overall[name], name))
        by_stratum[rarest].append(rows)

    wanted = {"train": 1 - sum(shares.values()), **shares}
    splits = ["train"] * len(cluster)
    for groups in by_stratum.values():
        if len(groups) < len(wanted):
            continue
        size, given = sum(map(len, groups)), dict.fromkeys(wanted, 0)
        groups.sort(key=lambda rows: len(rows) <= size * min(wanted.values()))  # oversized ones first
        for done, rows in enumerate(groups):
            empty = [name for name in wanted if not given[name]]
            open_to = empty if len(empty) >= len(groups) - done else wanted
            split = min(open_to, key=lambda name: (given[name] + len(rows) / 2) / wanted[name])
            given[split] += len(rows)
            for row in rows:
                splits[row] = split
    return splits
