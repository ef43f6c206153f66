from contextlib import closing

import pytest

from askew.data.time import DAY
from askew.runtime.database import Database
from askew.runtime.migrations import DamagedStore
from askew.v1.events_pb2 import Events, Field
from askew.v1.ingest_pb2 import LogEntry
from askew_ingest.event_history import EventHistory, RecentEvents
from askew_ingest.schema import MIGRATIONS
from tests.support.breakage import break_root


def test_an_expired_stream_is_forgotten_though_its_keys_cannot_be_deleted(tmp_path):
    path, events = tmp_path / "history.db", Events(times_unix_nano=[DAY], fields=[Field(name="n", numbers=[1])])
    with closing(Database(path, MIGRATIONS)) as database:
        history = EventHistory(database)
        history.add([RecentEvents.of(LogEntry(stream="s", request_id="r"), events, 1)], 1)
        history.compact(DAY, DAY)
    break_root(path, "event_keys")
    with closing(Database(path, MIGRATIONS)) as database:
        history = EventHistory(database)
        assert list(history.streams) == ["s"]
        with pytest.raises(DamagedStore):
            history.expire(2 * DAY)
        assert not history.streams
