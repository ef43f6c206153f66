"""What the reader does while kafka.db is of no use."""

from contextlib import closing, suppress

import pytest

from askew.cli.status import report
from askew.errors import Unavailable
from askew_ingest.kafka.positions import Positions
from askew_ingest.kafka.reader import Reader
from askew_ingest.kafka.settings import read_settings
from tests.support.breakage import break_root
from tests.support.kafka import cluster
from tests.support.stack import eventually


@pytest.mark.parametrize("fault", ["header", "table", "after joining"])
def test_a_damaged_file_is_named_and_waited_for_outside_the_group(stack, fault):
    path, ingest = stack.folder / "ingest/kafka.db", stack.start("ingest").servicers["ingest"]
    with cluster() as kafka, closing(Positions(lambda: path)) as positions:
        kafka.send(topic := kafka.topic(), [{"n": 1}])
        settings = read_settings(kafka.setting({topic: {"events": "s"}}))
        with closing(Reader(settings, ingest, positions)) as reader:

            def step():
                with suppress(Unavailable):
                    reader.step()
                return reader.status()

            step() if fault == "after joining" else positions.load()
            positions.close()
            path.write_bytes(b"x" * 4096) if fault == "header" else break_root(path, "positions")
            eventually(lambda: step().problem)
            step()
            consumer = reader._consumer
            for _ in range(3):
                assert "kafka.db is damaged" in step().problem
            assert (reader._consumer, consumer.memberid() or "", dict(stack.ingest_status().events)) == (
                consumer,
                "",
                {},
            )
            # Among the warnings, it also raises the alert on storage.
            eventually(lambda: step() and "kafka.db is damaged" in " ".join(report(stack.link, ["ingest"])[0]))

            path.unlink()
            eventually(lambda: step().topics[0].messages)
            assert (reader.status().problem, dict(stack.ingest_status().events)) == ("", {"s": 1})


def test_a_file_that_cannot_be_made_is_named(tmp_path):
    with closing(Positions(lambda: tmp_path / "folder/kafka.db")) as positions:
        with pytest.raises(Unavailable, match=r"kafka\.db: No such file"):
            positions.load()
        (tmp_path / "folder").mkdir()
        assert positions.load() == {}
