import time

from askew.data.time import HOUR
from askew.runtime.retention import DOUBT
from askew.v1.ingest_pb2 import ReleaseLogRequest
from tests.support.stack import eventually


def leap(stack, by):
    """Put the clock days ahead, and have ingest's retention come to believe it."""
    stack.clock.ahead += by - DOUBT
    eventually(lambda: is_doubted(stack))
    stack.clock.ahead += DOUBT
    eventually(lambda: not is_doubted(stack))


def pass_hours_until(stack, probe):
    """Let hours pass slowly enough for ingest's upkeep, with the log released as by a detector that keeps up."""

    def an_hour_later():
        stack.clock.ahead += HOUR
        stack.call("ingest", "ReleaseLog", ReleaseLogRequest(through_offset=stack.ingest_status().last_offset))
        time.sleep(0.25)
        return probe()

    eventually(an_hour_later)


def is_doubted(stack):
    return any("retention waits" in warning for warning in stack.ingest_status().warnings)
