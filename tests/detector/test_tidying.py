"""The pace of tidying, on clocks that only the work and the rests move."""

import pytest

from askew_detector import tidying


class Machine:
    """Stands for both `time` and the event that stops the service. Other threads keep `load` of a core busy."""

    def __init__(self, load):
        self.load, self.worked, self.rested = load, 0.0, 0.0

    def thread_time(self):
        return self.worked

    def process_time(self):
        return self.worked + self.load * self.rested

    def wait(self, seconds):
        self.rested += seconds
        return False


@pytest.mark.parametrize("step_seconds", [0.001, 0.3])
@pytest.mark.parametrize(("load", "rests"), [(0, 1), (0.3, 1), (0.9, 10)])
def test_tidying_gives_way_only_to_other_work(monkeypatch, step_seconds, load, rests):
    monkeypatch.setattr(tidying, "time", machine := Machine(load))

    def step():
        machine.worked += step_seconds
        return True

    tidying.tidy([step, lambda: False], machine)
    assert machine.rested == pytest.approx(rests * machine.worked)
    assert machine.worked < step_seconds + 0.03


def test_with_nothing_to_tidy_it_looks_again_in_a_second(monkeypatch):
    monkeypatch.setattr(tidying, "time", machine := Machine(0))
    tidying.tidy([lambda: False], machine)
    assert machine.rested == 1
