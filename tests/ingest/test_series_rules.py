"""The kernel that judges spellings, and remote-write's short cut to them, against plain Python."""

import random

from askew.data.samples import RESERVED_LABELS
from askew_ingest.protocols import remote_write
from askew_ingest.protocols.known_series import free_spelling
from askew_ingest.protocols.spans import Spans, tag
from askew_ingest.series_rules import PROBLEMS, verdicts_on
from tests.support.protocols import WriteRequest

TEXTS = ["", "\0", "a", "a\0", "ab", "b", "é", "😀", "valu", "value", "values", "metric", "timestamp", "__name__"]
TEXTS += ["é" * size for size in (255, 256, 1024, 1025)]


def problem_with(parts):
    metric, names, values = parts[0], parts[1::2], parts[2::2]
    rules = {
        "The metric's name": 0 < len(metric) <= 255 and "\0" not in metric,
        "A series may have": len(names) <= 32,
        "A label's name": all(0 < len(name) <= 255 and name not in RESERVED_LABELS for name in names),
        "A label's value": all(len(value) <= 1024 for value in values),
        "In a spelling": len(names) == len(values) and all(values) and names == sorted(set(names)),
    }
    return next((rule for rule, holds in rules.items() if not holds), "Sound")


def test_each_spelling_gets_its_first_problem():
    chance = random.Random(1)
    series = [chance.choices(TEXTS, k=chance.randrange(1, 8)) for _ in range(5000)]
    series += [["m", *(part for label in range(count) for part in (f"{label:02}", "x"))] for count in (32, 33)]
    verdicts = verdicts_on([b"\xff".join(map(str.encode, parts)) for parts in series])
    assert len(set(verdicts)) == len(PROBLEMS) + 1
    for parts, verdict in zip(series, verdicts, strict=True):
        assert PROBLEMS.get(verdict, "Sound").startswith(problem_with(parts)), parts


def test_remote_write_spells_labels_alike_however_they_come():
    chance = random.Random(2)
    series = [[], [("__name__", "m"), ("__name__", "n")]]
    for _ in range(2000):
        first = [("__name__", chance.choice(TEXTS))] * (chance.random() < 0.8)
        series.append(first + [tuple(chance.choices(TEXTS, k=2)) for _ in range(chance.randrange(4))])
    messages = [{"labels": [{"name": name, "value": value} for name, value in pairs]} for pairs in series]
    spans, _ = Spans.whole(WriteRequest(timeseries=messages).SerializeToString()).fields(tag(1))[0].each("series")
    expected = [free_spelling(labels.pop("__name__", ""), labels) for labels in map(dict, series)]
    assert remote_write._spell(spans) == expected
