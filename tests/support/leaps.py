from askew.runtime.retention import DOUBT
from tests.support.stack import eventually


def leap(stack, by):
    """Put the clock days ahead, and have ingest's retention come to believe it."""
    stack.clock.ahead += by - DOUBT
    eventually(lambda: is_doubted(stack))
    stack.clock.ahead += DOUBT
    eventually(lambda: not is_doubted(stack))


def is_doubted(stack):
    return any("retention waits" in warning for warning in stack.ingest_status().warnings)
