"""When a monitor trains by itself. The modeler and `askew detect --online` both go by this."""

from askew.data.time import NEVER
from askew.v1.spec_pb2 import MonitorSpec


def next_training(spec: MonitorSpec, oldest: int, trained: tuple[int, int] | None) -> int:
    """Return the time that the data must reach. `trained` is the span that the last version was trained on.

    A young model knows little, so it is replaced each time that the history doubles, until `retrain` is sooner.
    """
    if trained is None:
        return oldest + spec.min_history.ToNanoseconds()
    start, end = trained
    if spec.retrain.ToNanoseconds() >= NEVER:
        return end + NEVER
    wait = min(spec.retrain.ToNanoseconds(), end - start)
    # A backfill that reaches much further back counts as growth too.
    if end - max(oldest, end - spec.history.ToNanoseconds()) >= 2 * (end - start):
        return end
    return end + max(wait, spec.window.ToNanoseconds())
