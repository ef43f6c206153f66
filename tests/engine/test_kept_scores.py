from tests.support.timeline import Watching


def test_a_score_keeps_no_memory_for_the_groups_that_still_wait():
    watching, pieces = Watching(by=["host"], drivers=["orders"]), []
    for second in (0, 70):
        rows = [(f"{metric} host={host}", second, 1.0) for host in range(100) for metric in ("cpu", "orders")]
        # In the end, only the first host's driver has come.
        rows = [row for row in rows if not second or row[0].startswith("cpu") or row[0] == "orders host=0"]
        watching.engine.step(watching.log.batch(rows), pieces.append)

    [scores] = pieces
    for column in (scores.groups, scores.windows, scores.verdicts, *scores.inputs.values()):
        assert len(column if column.base is None else column.base) == 1
