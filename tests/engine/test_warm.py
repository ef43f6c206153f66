import subprocess
import sys

PLAY = """
import gc
from numba.core.dispatcher import Dispatcher
from askew.engine.warm import warm_up
from tests.support.timeline import Watching

def loaded():
    return {(one.__name__, len(one.signatures)) for one in gc.get_objects() if isinstance(one, Dispatcher)}

warm_up()
before, watching = loaded(), Watching(model="online", window="10s")
for now in range(30):
    watching.write([("cpu", now, 1.0)] * (now % 5 == 0), now=now)
assert watching.scores
print(*loaded() - before)
"""


def test_after_the_warm_up_neither_rows_nor_ticks_wait_for_a_kernel(pytestconfig):
    played = subprocess.run(
        [sys.executable, "-c", PLAY], cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True
    )
    assert played.stdout.strip() == ""
