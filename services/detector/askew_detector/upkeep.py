"""Checkpoints, the flushing of scores, and the expiry of results."""

import time
from collections.abc import Sequence

from askew_detector.expiry import Expiry
from askew_detector.findings import FindingStore
from askew_detector.pipeline import Pipeline
from askew_detector.scores import ScoreStore

CHECKPOINT_SECONDS = 30
_FLUSH_ROWS = 250_000


class Upkeep:
    def __init__(
        self, pipeline: Pipeline, scores: ScoreStore, expiry: Expiry, findings: Sequence[FindingStore] = ()
    ) -> None:
        self._pipeline, self._scores, self._expiry, self._findings = pipeline, scores, expiry, findings
        self._checkpointed_at, self._expired_at = time.monotonic(), -float("inf")

    def run(self) -> bool:
        """Do what is due, and say whether that included a checkpoint."""
        pipeline = self._pipeline
        # What makes room comes first, since on a full disk the rest fails.
        if self._is_due(self._expired_at):
            self._expired_at = time.monotonic()
            # By the log's time, so that a detector which catches up does not expire what it has only just made.
            self._expiry.run(pipeline.engine.now, self._scores.damage, self._scores, *self._findings)
        if self._scores.waiting_rows >= _FLUSH_ROWS:
            self._scores.flush(pipeline.position)
        if not self._is_due(self._checkpointed_at):
            return False
        pipeline.checkpoint()
        self._checkpointed_at = time.monotonic()
        return True

    def _is_due(self, last: float) -> bool:
        return self._pipeline.offset > 0 and time.monotonic() - last >= CHECKPOINT_SECONDS
