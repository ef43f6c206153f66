"""A free port is bound only later, and again after each restart, so nothing else may draw it meanwhile."""

import os
import random
from itertools import cycle, islice


def in_turn():
    """Give candidates from a range that is this test process's alone, and is above the one that Askew draws from."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    number, size = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % workers, 12_000 // workers
    own = range(20_000 + number * size, 20_000 + (number + 1) * size)
    # Two runs at once begin in different places.
    ports = islice(cycle(own), random.SystemRandom().randrange(size), None)

    def candidates(count):
        for _ in range(100):
            if (block := list(islice(ports, count))) == sorted(block):
                yield block[0]

    return candidates
