"""Checkpoints, and the flushing, tidying and expiry of scores."""

import threading
import time
from collections.abc import Callable, Iterable

from askew_detector.pipeline import Pipeline
from askew_detector.scores import ScoreStore

CHECKPOINT_SECONDS = 30
_FLUSH_ROWS = 250_000
# Scores are tidied in this share of the time at most, so that a detector with a backlog spends it on that.
_TIDYING_SHARE = 0.1


class Upkeep:
    def __init__(
        self, pipeline: Pipeline, scores: ScoreStore, retention: int, believed: Callable[[int], int] = int
    ) -> None:
        """`believed` gives the time to expire by, for a time of the log."""
        self._believed = believed
        self._pipeline, self._scores, self._retention = pipeline, scores, retention
        self._checkpointed_at = time.monotonic()

    def checkpoint_if_due(self) -> bool:
        """Say whether it made one."""
        pipeline = self._pipeline
        if self._scores.waiting_rows >= _FLUSH_ROWS:
            self._scores.flush(pipeline.position, pipeline.engine.now)
        if not pipeline.offset or time.monotonic() - self._checkpointed_at < CHECKPOINT_SECONDS:
            return False
        pipeline.checkpoint()
        self._checkpointed_at = time.monotonic()
        # By the log's time, so that a detector which catches up does not expire what it has only just made.
        self._scores.expire(self._believed(pipeline.engine.now) - self._retention, self._retention // 16)
        return True


def tidy(steps: Iterable[Callable[[], bool | None]], stopping: threading.Event) -> None:
    """Take each step, which says whether there was work, and then rest."""
    began = time.thread_time()
    were_busy = [step() for step in steps]
    stopping.wait((time.thread_time() - began) / _TIDYING_SHARE if any(were_busy) else 1)
