"""Which series a monitor reads: `metric` and `labels` become one selector for each of its inputs."""

from collections.abc import Iterator, Mapping

from askew.data.selector import NAME_LABEL, LabelMatcher, SeriesSelector, sole_name
from askew.specs.inputs import InputSpec
from askew.specs.problems import Where, inside, require
from askew.v1.spec_pb2 import CLOSE_WRITER, MonitorSpec


def judges_names_apart(spec: MonitorSpec) -> bool:
    return not (spec.inputs or spec.metrics) and _takes_several(spec)


def with_selectors(given: MonitorSpec) -> MonitorSpec:
    spec = MonitorSpec()
    spec.CopyFrom(given)
    shared, parts = dict(spec.labels), list(_parts(spec))
    if spec.inputs or spec.metrics:
        selectable = any(not one.events for where, one in parts if where[0] != "drivers")
        require(selectable or not shared, "labels", "picks series of a metric. For events, use `where`.")
        spec.ClearField("labels")
    else:
        _spell_out(spec, {})
    for where, one in parts:
        with inside(*where):
            _spell_out(one, {} if where[0] == "drivers" or one.events else shared)
            _check_part(spec, one)
    if judges_names_apart(spec) and NAME_LABEL not in spec.by:
        spec.by.insert(0, NAME_LABEL)
    return spec


def _parts(spec: MonitorSpec) -> Iterator[tuple[Where, InputSpec]]:
    yield from ((("inputs", name), spec.inputs[name]) for name in sorted(spec.inputs))
    for key in ("metrics", "drivers"):
        yield from (((key, position), one) for position, one in enumerate(getattr(spec, key)))


def _takes_several(spec: InputSpec) -> bool:
    return not spec.events and sole_name(spec.metric) is None


def _spell_out(spec: InputSpec, shared: Mapping[str, str]) -> None:
    require(not (spec.events and spec.labels), "labels", "picks series of a metric. For events, use `where`.")
    require(all(spec.labels), "labels", "holds an empty label name.")
    if spec.metric and not spec.events:
        with inside("metric"):
            matchers = (LabelMatcher.of(label, pattern) for label, pattern in {**shared, **spec.labels}.items())
            # Read once more, since the labels may have made it too long.
            spec.metric = str(SeriesSelector.parse(str(SeriesSelector.parse(spec.metric).having(matchers))))
    spec.ClearField("labels")


def _check_part(monitor: MonitorSpec, part: InputSpec) -> None:
    if judges_names_apart(monitor) and part.metric and not part.events:
        name, watched = sole_name(part.metric), SeriesSelector.parse(monitor.metric)
        require(name is not None, "metric", "must have one name, since the monitor's own has several.")
        require(
            not watched.takes_name(name or ""),
            "metric",
            f'is among those monitored, and cannot explain itself. Leave it out with labels: {{metric: "!{name}"}}.',
        )
    require(
        monitor.close != CLOSE_WRITER or not _takes_several(part),
        "metric",
        "must have one name with `close: writer`, since nothing tells how many writers to wait for.",
    )
