import numpy as np

from askew.data.time import EARLIEST, LATEST
from askew.v1.finding_pb2 import Finding
from askew_detector.findings import FindingStore
from askew_detector.scores import ScoreStore
from tests.support.minutes import PAST, minutes, trained


def test_old_findings_expire_and_the_sequence_goes_on(tmp_path):
    store = FindingStore(tmp_path / "findings.db")
    for written in range(3):
        store.add([Finding(id=str(written)), Finding(id="0")], 1, written)
    store.expire(1)
    assert list(store.after(0, 10)) == [2, 3]
    store.expire(100)
    store.close()
    store = FindingStore(tmp_path / "findings.db")
    store.add([Finding(id="new")], 2, 100)
    assert list(store.wait(3, 0)[0]) == [4]


def test_old_scores_expire(tmp_path):
    store, watching = ScoreStore(tmp_path / "scores.db"), trained()
    for turn in (1, 2):
        batch = watching.log.batch(minutes("cpu host=a", [100 + turn], PAST + turn), complete=60 * (PAST + turn + 1))
        watching.engine.step(batch, store.keeper(turn, turn))
        store.flush(turn)
    store.expire(2)
    assert np.concatenate([reply.value for reply in store.read("watch", [], EARLIEST, LATEST, {})]).tolist() == [102]
