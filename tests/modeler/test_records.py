"""The registry's rows, on their own."""

import sqlalchemy as sa

from askew.v1.rollout_pb2 import CHANGE_KIND_TRAIN
from askew_modeler import records
from askew_modeler.schema import MIGRATIONS


def test_each_monitor_keeps_its_own_newest_changes(monkeypatch):
    monkeypatch.setattr(records, "KEPT_CHANGES", 3)
    with sa.create_engine("sqlite://").begin() as connection:
        MIGRATIONS[0](connection)
        rows = records.Records(connection, 0)
        for version, name in enumerate(["quiet", "busy", "busy", "quiet", "busy", "busy", "busy"]):
            rows.note(name, "ann", CHANGE_KIND_TRAIN, version, "")
        kept = {name: [one.version for one in rows.changes(name, 0, 10).values()] for name in ("quiet", "busy")}
    assert kept == {"quiet": [0, 3], "busy": [4, 5, 6]}
