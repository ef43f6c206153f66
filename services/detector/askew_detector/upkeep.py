"""Checkpoints, the flushing and tidying of scores, and the expiry of results."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from askew.errors import Unavailable
from askew_detector.pipeline import Pipeline
from askew_detector.scores import ScoreStore

CHECKPOINT_SECONDS = 30
_FLUSH_ROWS = 250_000
# Scores are tidied in this share of the time at most, so that a detector with a backlog spends it on that.
_TIDYING_SHARE = 0.1

# Given the log's time and the time to expire by, it removes what is too old.
Expiry = Callable[[int, int], object]


class Upkeep:
    def __init__(
        self,
        pipeline: Pipeline,
        scores: ScoreStore,
        retention: int,
        believed: Callable[[int], int],
        others: Sequence[Expiry] = (),
    ) -> None:
        """`believed` gives the time to expire by, for a time of the log."""
        self._pipeline, self._scores, self._believed = pipeline, scores, believed
        self._expiries = [lambda _, now: scores.expire(now - retention, retention // 16), *others]
        self._checkpointed_at, self._expired_at = time.monotonic(), -float("inf")

    def run(self) -> bool:
        """Do what is due, and say whether that included a checkpoint."""
        pipeline = self._pipeline
        # What makes room comes first, since on a full disk the rest fails.
        if self._is_due(self._expired_at):
            self._expire()
        if self._scores.waiting_rows >= _FLUSH_ROWS:
            self._scores.flush(pipeline.position)
        if not self._is_due(self._checkpointed_at):
            return False
        pipeline.checkpoint()
        self._checkpointed_at = time.monotonic()
        return True

    def _is_due(self, last: float) -> bool:
        return self._pipeline.offset > 0 and time.monotonic() - last >= CHECKPOINT_SECONDS

    def _expire(self) -> None:
        # By the log's time, so that a detector which catches up does not expire what it has only just made.
        now, self._expired_at = self._pipeline.engine.now, time.monotonic()
        for expire in self._expiries:
            with suppress(Unavailable), self._scores.damage.passed_over():
                expire(now, self._believed(now))


def tidy(steps: Iterable[Callable[[], bool | None]], stopping: threading.Event) -> None:
    """Take each step, which says whether there was work, and then rest."""
    began = time.thread_time()
    were_busy = [step() for step in steps]
    stopping.wait((time.thread_time() - began) / _TIDYING_SHARE if any(were_busy) else 1)
