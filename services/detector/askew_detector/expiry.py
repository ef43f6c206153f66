"""The removal of scores and findings that have outlived their retention."""

from collections.abc import Callable
from contextlib import suppress

from askew.errors import Unavailable
from askew.runtime.damage import DamageReports
from askew.runtime.settings import Settings
from askew_detector.findings import FindingStore
from askew_detector.scores import ScoreStore


class Expiry:
    def __init__(self, settings: Settings, believe: Callable[[int], int]) -> None:
        """`believe` gives the time to expire by, which lags behind a clock that has jumped."""
        self._scores_for, self._findings_for = settings.score_retention, settings.finding_retention
        self._believe = believe

    def run(self, now: int, damage: DamageReports, *stores: ScoreStore | FindingStore) -> None:
        """Trouble with one store keeps no other from making room."""
        believed = self._believe(now)
        for store in stores:
            with suppress(Unavailable), damage.passed_over():
                if isinstance(store, ScoreStore):
                    store.expire(believed - self._scores_for, grace=self._scores_for // 16)
                else:
                    store.expire(believed - self._findings_for, now)
