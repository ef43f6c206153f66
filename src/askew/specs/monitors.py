"""A monitor's defaults and limits."""

import math
from collections.abc import Sequence

from askew.data.holidays import check_holidays
from askew.data.samples import RESERVED_LABELS
from askew.data.time import DAY, HOUR, MILLISECOND, MINUTE, MONTH, NEVER, SECOND, YEAR, format_duration, zone_named
from askew.specs.problems import inside, require, require_distinct, require_known_enums, require_name
from askew.v1 import spec_pb2 as pb
from askew.v1.spec_pb2 import DriverSpec, MonitorSpec

FEWEST_WINDOWS = 14
MOST_DRIVERS = 16
MOST_LAGS = 120
MOST_HISTORY_WINDOWS = 2_000_000

_ACROSS = {
    pb.AGGREGATE_MEAN: pb.ACROSS_MEAN,
    pb.AGGREGATE_LAST: pb.ACROSS_MEAN,
    pb.AGGREGATE_SUM: pb.ACROSS_SUM,
    pb.AGGREGATE_COUNT: pb.ACROSS_SUM,
    pb.AGGREGATE_RATE: pb.ACROSS_SUM,
    pb.AGGREGATE_MIN: pb.ACROSS_MIN,
    pb.AGGREGATE_MAX: pb.ACROSS_MAX,
}


def usual_false_alarm_every(window: int) -> int:
    return min(max(30 * DAY, 1000 * window), NEVER)


def complete_monitors(specs: Sequence[MonitorSpec]) -> list[MonitorSpec]:
    completed = []
    for position, spec in enumerate(specs):
        with inside("monitors", position):
            completed.append(complete_monitor(spec))
            # A file's series may be named by such a column, but no stored series can have it as a label.
            for label in spec.by:
                require(label not in RESERVED_LABELS, "by", f"{label!r} cannot be the name of a label.")
    require_distinct("monitors", [spec.name for spec in specs])
    return completed


def complete_monitor(given: MonitorSpec) -> MonitorSpec:
    """Check a spec and fill in its defaults, so that a later change of defaults cannot alter a stored one."""
    spec = MonitorSpec()
    spec.CopyFrom(given)
    require_name(spec.name)
    _complete_input(spec)
    require(all(spec.by), "by", "holds an empty label name.")
    require_distinct("by", spec.by)
    with inside("timezone"):
        zone_named(spec.timezone)
    with inside("holidays"):
        check_holidays(spec.holidays)
    spec.timezone = spec.timezone or "UTC"
    spec.model = spec.model or pb.MODEL_KIND_AUTO
    spec.direction = spec.direction or pb.DIRECTION_BOTH
    spec.close = spec.close or pb.CLOSE_CLOCK
    spec.stall_severity = spec.stall_severity or pb.SEVERITY_CRITICAL
    _complete_drivers(spec)
    _check_limits(spec)
    _complete_durations(spec)
    return spec


def _complete_input(spec: MonitorSpec | DriverSpec) -> None:
    require(spec.metric, "metric", "is missing.")
    require_known_enums(spec)
    spec.aggregate = spec.aggregate or pb.AGGREGATE_MEAN
    spec.across = spec.across or _ACROSS[spec.aggregate]


def _complete_drivers(spec: MonitorSpec) -> None:
    require(len(spec.drivers) <= MOST_DRIVERS, "drivers", f"may list at most {MOST_DRIVERS} metrics.")
    require(spec.drivers or spec.model != pb.MODEL_KIND_REGRESSION, "model", "regression needs at least one driver.")
    require(not spec.drivers or spec.model != pb.MODEL_KIND_SEASONAL, "model", "seasonal takes no drivers. Use auto.")
    for position, driver in enumerate(spec.drivers):
        with inside("drivers", position):
            _complete_input(driver)
            require(driver.metric != spec.metric, "metric", "is the monitored metric, which cannot explain itself.")
        driver.missing = driver.missing or pb.MISSING_UNKNOWN
    require_distinct("drivers", [driver.metric for driver in spec.drivers])


def _check_limits(spec: MonitorSpec) -> None:
    given = {field.name: value for field, value in spec.ListFields() if isinstance(value, float)}
    for key, number in given.items():
        require(math.isfinite(number), key, "must be a finite number.")
        require(number >= 0 or not key.startswith("min_"), key, "cannot be negative.")
    for key, inward in (("above", -1), ("below", 1)):
        if (clear := given.get(f"clear_{key}")) is not None:
            require(key in given and (clear - given[key]) * inward >= 0, f"clear_{key}", f"must lie inside `{key}`.")
    require(given.get("below", -math.inf) <= given.get("above", math.inf), "below", "is higher than `above`.")
    if spec.model == pb.MODEL_KIND_THRESHOLD:
        require({"above", "below"} & given.keys(), "model", "threshold needs `above` or `below`.")
        require(not spec.drivers and not spec.checks, "model", "threshold takes no drivers or checks.")
    require(
        spec.model != pb.MODEL_KIND_EXTERNAL or len(spec.drivers) == 1,
        "model",
        "external needs one driver: the expected value.",
    )


def _complete_durations(spec: MonitorSpec) -> None:
    require(spec.HasField("window"), "window", "is missing. Give the length of a window, such as 10s, 5m or 1d.")
    window = spec.window.ToNanoseconds()
    require(100 * MILLISECOND <= window <= YEAR, "window", "must be from 100ms to 1y.")
    require(
        window < DAY or window % DAY == 0 or window % MONTH == 0, "window", "must be whole days or months from 1d up."
    )

    def settle(key: str, default: int, least: int = 0, most: int = NEVER) -> int:
        most = min(most, NEVER)
        if not spec.HasField(key):  # type: ignore[arg-type]
            getattr(spec, key).FromNanoseconds(min(max(default, least), most))
        duration: int = getattr(spec, key).ToNanoseconds()
        require(duration >= least, key, f"must be at least {format_duration(least)}.")
        require(duration <= most, key, f"must be at most {format_duration(most)}.")
        return duration

    settle("lateness", 5 * SECOND, most=YEAR)
    if spec.HasField("idle"):
        settle("idle", 0, SECOND)
    settle("stall_hold", HOUR)
    settle("forget_after", min(max(1000 * window, DAY), max(90 * DAY, 10 * window)), window, 1_000_000 * window)
    settle("driver_wait", 10 * MINUTE)
    usual_history = min(28 * DAY, 250_000 * window) if window < HOUR else 91 * DAY if window < DAY else 5 * YEAR
    history = settle("history", max(usual_history, 60 * window), FEWEST_WINDOWS * window, MOST_HISTORY_WINDOWS * window)
    settle("min_history", min(2 * DAY, 1000 * window), FEWEST_WINDOWS * window, history)
    settle("retrain", DAY, window)
    settle("max_lag", 12 * window, most=MOST_LAGS * window)
    settle("false_alarm_every", usual_false_alarm_every(window), 2 * window)
    if spec.HasField("resolve_after"):
        settle("resolve_after", 0, window)
    settle("new_normal_after", max(DAY, 7 * window), window)
