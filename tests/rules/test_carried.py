"""What a match shows of its events is the same by every way that their texts take."""

from dataclasses import replace

import numpy as np
import pytest

from askew.data.events import Events
from askew.v1.events_pb2 import Events as EventsMessage
from askew.windows import Batch
from tests.support.events import Player, at, events_of


@pytest.mark.parametrize("count", [40, 1200])
@pytest.mark.parametrize("actors", [["ann", "Zoë"], ["ann", "Zoë", ""]])
@pytest.mark.parametrize("more", [{}, {"fields": {"note": "upper(note)"}}, {"where": "n <> 3"}])
def test_a_match_shows_the_texts_that_were_sent(count, actors, more):
    random = np.random.default_rng(1)
    choices = {"actor": actors, "note": ["", "é", "two words"], "long": ["short", "ß" * 300], "odd": ["a\0b", "c"]}
    columns = {name: [texts[one] for one in random.integers(len(texts), size=count)] for name, texts in choices.items()}
    events_of({"t": np.arange(count) / count, "n": np.arange(count), **columns}).encode(message := EventsMessage())
    decoded, wanted = Events.decode(message), []
    for row in range(count - 30, count):
        shown = {name: column[row][:200] for name, column in columns.items()} | {"n": str(row)}
        shown["note"] = shown["note"].upper() if "fields" in more else shown["note"]
        wanted += [{name: text for name, text in shown.items() if text}] * bool(shown["actor"])
    assert decoded.as_sent.keys() == {"actor", "note", "long"}
    for events in (decoded, replace(decoded, as_sent={})):
        player = Player({"by": "actor", "sequence": [f"n >= {count - 30}"], "within": "1m", "cooldown": "0s", **more})
        batch = Batch(at(2), streams={"s": events}, complete_until=at(2), complete_streams=["s"])
        findings = player.engine.step(batch, lambda _: None)
        assert [dict(one.match.events[0].fields) for one in findings] == wanted
