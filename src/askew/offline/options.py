"""The options of `askew detect`, and the monitor that they describe."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date
from typing import Any, Self

from askew.data.enums import words
from askew.data.time import NEVER, parse_duration
from askew.errors import InvalidInput, suggest
from askew.specs import SpecError, complete_monitor
from askew.specs.load import assign
from askew.specs.monitors import MULTIVARIATE
from askew.specs.problems import inside
from askew.training.history import at_rest
from askew.v1.spec_pb2 import MODEL_KIND_EXTERNAL, DriverSpec, ModelKind, MonitorSpec

_REPEATABLE = ("value", "id", "driver", "holidays")
_NOT_TEXT = ("wide", "min_samples", "probability", "online", "fail_on_latest", "train_until", "until")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field is the command's option of that name; docs/detect.md describes them."""

    time: str | None = None
    value: Sequence[str] = ()
    wide: bool = False
    id: Sequence[str] = ()
    driver: Sequence[str] = ()
    window: str | None = None
    aggregate: str | None = None
    min_samples: int | None = None
    model: str | None = None
    direction: str | None = None
    timezone: str = "UTC"
    date_order: str | None = None
    time_unit: str | None = None
    repeated_hour: str | None = None
    decimal: str | None = None
    holidays: Sequence[str] = ()
    false_alarm_every: str | None = None
    probability: float | None = None
    online: bool = False
    train_until: str | date | None = None
    until: str | date | None = None
    fail_on_latest: bool = False

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            texts = given if name in _REPEATABLE and isinstance(given, list | tuple) else [given]
            textual = name not in _NOT_TEXT
            if (
                textual
                and not (given is None and getattr(Options, name) is None)
                and not all(isinstance(word, str) for word in texts)
            ):
                raise InvalidInput(f"The option {name} takes text, as on the command line, not {given!r}.")
        if self.wide and self.value:
            raise InvalidInput("--wide takes every column of numbers, and --value names some. Choose one.")
        if self.online and self.train_until is not None:
            raise InvalidInput("--online and --train-until are two ways to train. Choose one.")
        if self.probability is not None and self.false_alarm_every is not None:
            raise InvalidInput("--probability and --false-alarm-every are two ways to set the band. Choose one.")
        if self.probability is not None and not 0.5 <= self.probability < 1:
            raise InvalidInput(f"--probability is {self.probability}. It must be at least 0.5 and below 1.")

    @classmethod
    def of(cls, function: str, given: Mapping[str, Any], without: Collection[str] = ()) -> Self:
        """Check a function's keyword arguments. A repeatable one may be a single text."""
        known = [option.name for option in fields(cls) if option.name not in without]
        for name in given:
            if name not in known:
                raise InvalidInput(f"{function} has no option {name!r}. {suggest(name, known)}")
        lists = {name: [given[name]] for name in _REPEATABLE if isinstance(given.get(name), str)}
        return cls(**{**given, **lists})

    def aggregates_by(self, name: str) -> bool:
        return (self.aggregate or "").lower() == name

    def given_window(self) -> int | None:
        try:
            return None if self.window is None else parse_duration(self.window)
        except InvalidInput as error:
            raise InvalidInput(f"--window: {error}") from None

    def judged_together(self, columns: Sequence[str]) -> list[list[str]]:
        """Split the value columns into those of each monitor."""
        combines = any(words(ModelKind.DESCRIPTOR)[kind] == (self.model or "").lower() for kind in MULTIVARIATE)
        if combines and len(columns) < 2:
            raise InvalidInput(f"--model {self.model} judges several columns together. Name each with --value.")
        return [list(columns)] if combines else [[column] for column in columns]

    def monitor(self, metrics: Sequence[str], by: Sequence[str], drivers: Sequence[str], window: int) -> MonitorSpec:
        spec = MonitorSpec(name="detect", metric=metrics[0], by=by, timezone=self.timezone, holidays=self.holidays)
        if len(metrics) > 1:
            spec.metrics.extend(DriverSpec(metric=metric) for metric in metrics)
        spec.window.FromNanoseconds(window)
        if self.probability is not None:
            spec.false_alarm_every.FromNanoseconds(min(round(window / (1 - self.probability)), NEVER))
        try:
            for key in ("aggregate", "min_samples", "model", "direction", "false_alarm_every"):
                if (given := getattr(self, key)) is not None:
                    with inside(key):
                        assign(spec, key, str(given))
            for driver in drivers:
                spec.drivers.add(metric=driver)
            if spec.model == MODEL_KIND_EXTERNAL and len(drivers) == 1:
                # It reads no earlier window, and looking those up takes time.
                spec.max_lag.FromNanoseconds(0)
            return at_rest(complete_monitor(spec))
        except SpecError as error:
            option = {"drivers": "driver", "by": "id", "metrics": "value"}.get(str(error.where[0]), str(error.where[0]))
            raise InvalidInput(f"--{option.replace('_', '-')}: {error.problem}") from None
