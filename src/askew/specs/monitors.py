"""A monitor's defaults and limits."""

import math
from collections.abc import Sequence

from askew.data.holidays import check_holidays
from askew.data.samples import RESERVED_LABELS
from askew.data.selector import NAME_LABEL
from askew.data.time import DAY, HOUR, MILLISECOND, MINUTE, MONTH, NEVER, SECOND, YEAR, zone_named
from askew.specs.inputs import complete_inputs, own_inputs, sources_of
from askew.specs.problems import (
    inside,
    require,
    require_distinct,
    require_known_enums,
    require_name,
    require_zone,
    settle_duration,
)
from askew.specs.rollouts import check_rollout
from askew.specs.series import judges_names_apart, with_selectors
from askew.v1 import spec_pb2 as pb
from askew.v1.spec_pb2 import MonitorSpec

FEWEST_WINDOWS = 14
WINDOWS_PER_METRIC = 8  # of a combination
MOST_LAGS = 120
MOST_HISTORY_WINDOWS = 2_000_000
_WARM_UP = 30
_SIDES = ("above", "below")
_UNTRAINED = {pb.MODEL_KIND_THRESHOLD: "it has fixed limits", pb.MODEL_KIND_ONLINE: "it learns as it goes"}
MULTIVARIATE = (pb.MODEL_KIND_MULTIVARIATE, pb.MODEL_KIND_PCA, pb.MODEL_KIND_KNN, pb.MODEL_KIND_ISOLATION_FOREST)


def is_trained(spec: MonitorSpec) -> bool:
    return spec.model not in _UNTRAINED


def why_untrained(spec: MonitorSpec) -> str:
    return _UNTRAINED[spec.model]


def usual_false_alarm_every(window: int) -> int:
    return min(max(30 * DAY, 1000 * window), NEVER)


def complete_monitors(specs: Sequence[MonitorSpec]) -> list[MonitorSpec]:
    completed = []
    for position, spec in enumerate(specs):
        with inside("monitors", position):
            completed.append(complete_monitor(with_selectors(spec)))
            # A file's series may be named by such a column, but no stored series can have it as a label.
            reserved = ("timestamp",) if all(one.events for one in own_inputs(completed[-1])) else RESERVED_LABELS
            for label in spec.by:
                allowed = label not in reserved or (label == NAME_LABEL and judges_names_apart(completed[-1]))
                require(allowed, "by", f"{label!r} cannot be the name of a label.")
    require_distinct("monitors", [spec.name for spec in specs])
    return completed


def complete_monitor(given: MonitorSpec) -> MonitorSpec:
    """Check a spec and fill in its defaults, so that a later change of defaults cannot alter a stored one."""
    spec = MonitorSpec()
    spec.CopyFrom(given)
    require_name(spec.name)
    unread = spec.labels or any(one.labels for one in (*spec.inputs.values(), *spec.metrics, *spec.drivers))
    require(not unread, "labels", 'cannot be used here. Put them behind the name, as in cpu{env="prod"}.')
    complete_inputs(spec)
    _complete_model(spec)
    require(all(spec.by), "by", "holds an empty label name.")
    require_distinct("by", spec.by)
    with inside("timezone"):
        (require_zone if any(source.is_stream for source in sources_of(spec)) else zone_named)(spec.timezone)
    with inside("holidays"):
        check_holidays(spec.holidays)
    spec.timezone = spec.timezone or "UTC"
    spec.model = spec.model or pb.MODEL_KIND_AUTO
    spec.direction = spec.direction or pb.DIRECTION_BOTH
    spec.close = spec.close or pb.CLOSE_CLOCK
    spec.stall_severity = spec.stall_severity or pb.SEVERITY_CRITICAL
    spec.no_data_severity = spec.no_data_severity or pb.SEVERITY_WARNING
    spec.warm_up = spec.warm_up or _WARM_UP
    require(spec.warm_up >= 5, "warm_up", "must be at least 5 windows.")
    _check_limits(spec)
    _complete_durations(spec)
    if spec.HasField("forecast"):
        with inside("forecast"):
            _complete_forecast(spec)
    with inside("rollout"):
        check_rollout(spec.rollout)
    return spec


def _complete_model(spec: MonitorSpec) -> None:
    if not spec.metrics:
        require(spec.model not in MULTIVARIATE, "model", "judges several metrics together. List them under `metrics`.")
        require(
            spec.drivers or spec.model != pb.MODEL_KIND_REGRESSION, "model", "regression needs at least one driver."
        )
        require(
            not spec.drivers or spec.model != pb.MODEL_KIND_SEASONAL, "model", "seasonal takes no drivers. Use auto."
        )
        return
    if spec.model in (pb.MODEL_KIND_UNSPECIFIED, pb.MODEL_KIND_AUTO):
        spec.model = pb.MODEL_KIND_MULTIVARIATE
    require(spec.model in MULTIVARIATE, "model", "must be auto, pca, knn or isolation_forest for several metrics.")
    require(spec.direction in (0, pb.DIRECTION_UP), "direction", "means nothing for a combination of metrics.")
    single = ("above", "below", "forecast", "holidays", "min_effect", "min_relative_effect", "min_samples")
    for field, _ in spec.ListFields():
        require(field.name not in single, field.name, "applies to a single metric, and cannot stand beside `metrics`.")
    spec.direction = pb.DIRECTION_UP
    spec.max_lag.FromNanoseconds(0)


def _complete_forecast(spec: MonitorSpec) -> None:
    limits, window = spec.forecast, spec.window.ToNanoseconds()
    require_known_enums(limits)
    require(limits.HasField("within"), "within", "is missing. Say how far ahead to look, such as 2h.")
    require(window <= limits.within.ToNanoseconds() <= YEAR, "within", "must be from one window to 1y.")
    if not (limits.HasField("above") or limits.HasField("below")):
        require(spec.HasField("above") or spec.HasField("below"), "above", "or `below` is needed.")
        limits.MergeFrom(
            pb.ForecastLimits(**{key.name: value for key, value in spec.ListFields() if key.name in _SIDES})
        )
    for key in _SIDES:
        require(math.isfinite(getattr(limits, key)), key, "must be a finite number.")
    both = limits.HasField("above") and limits.HasField("below")
    require(not both or limits.below < limits.above, "below", "must be lower than `above`.")
    limits.severity = limits.severity or pb.SEVERITY_CRITICAL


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
    require(
        is_trained(spec) or not (spec.drivers or spec.checks),
        "model",
        "takes no drivers or checks, as it is not trained.",
    )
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

    def settle(key: str, default: int, least: int = 0, most: int = NEVER) -> None:
        most = min(most, NEVER)
        settle_duration(spec, key, least, most, default=min(max(default, least), most))

    settle("lateness", 5 * SECOND, most=YEAR)
    settle_duration(spec, "idle", SECOND)
    settle("stall_hold", HOUR)
    settle("forget_after", min(max(1000 * window, DAY), max(90 * DAY, 10 * window)), window, 1_000_000 * window)
    # Without an input there is no value, whereas without a driver there is the baseline.
    settle("driver_wait", max(10 * MINUTE, window if spec.inputs else 0))
    usual_history = min(28 * DAY, 250_000 * window) if window < HOUR else 91 * DAY if window < DAY else 5 * YEAR
    settle("history", max(usual_history, 60 * window), FEWEST_WINDOWS * window, MOST_HISTORY_WINDOWS * window)
    settle("min_history", min(2 * DAY, 1000 * window), FEWEST_WINDOWS * window, spec.history.ToNanoseconds())
    settle("retrain", DAY, window)
    settle("max_lag", 12 * window, most=MOST_LAGS * window)
    settle("false_alarm_every", usual_false_alarm_every(window), 2 * window)
    for key in ("resolve_after", "no_data_after"):
        settle_duration(spec, key, window)
    settle("new_normal_after", max(DAY, 7 * window), window)
