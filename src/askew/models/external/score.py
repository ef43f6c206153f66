"""Gives the driver's own value."""

from askew.data.arrays import Floats, Ints
from askew.data.soundness import require_sound
from askew.models.base import Circumstances
from askew.v1.finding_pb2 import Part
from askew.v1.model_pb2 import ExternalParameters
from askew.v1.spec_pb2 import MonitorSpec


class Scorer:
    def __init__(self, parameters: ExternalParameters, group_count: int, spec: MonitorSpec) -> None:
        require_sound(spec.drivers, "drivers")
        self._name = spec.drivers[0].metric

    def output(self, members: Ints, circumstances: Circumstances) -> Floats:
        return circumstances.drivers[:, 0, 0]

    def parts(self, member: int, circumstances: Circumstances) -> list[Part]:
        value = circumstances.drivers[0, 0, 0]
        return [Part(name=self._name, contribution=value, driver_value=value)]
