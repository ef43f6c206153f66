"""Settings for one training, in place of the monitor's own."""

from collections.abc import Mapping

from askew.errors import InvalidInput, suggest
from askew.specs.differences import JUDGING_KEYS, window_differences
from askew.specs.load import assign
from askew.specs.monitors import complete_monitors, is_trained, why_untrained
from askew.specs.problems import inside
from askew.v1.spec_pb2 import MonitorSpec

OPTIONS = sorted(JUDGING_KEYS - {"rollout"})


def varied(applied: MonitorSpec, given: MonitorSpec, options: Mapping[str, str]) -> MonitorSpec:
    """Return `given` with the options, if a version of that could run in place of one of `applied`."""
    if unknown := sorted(options.keys() - OPTIONS):
        names, hint = ", ".join(map(repr, unknown)), suggest(unknown[0], OPTIONS)
        if unknown[0] in MonitorSpec.DESCRIPTOR.fields_by_name:
            hint = f"Change {unknown[0]} in askew.yml."
        raise InvalidInput(f"Training has no option {names}. {hint}")
    spec = MonitorSpec()
    spec.CopyFrom(given)
    spec.name = applied.name
    for key, text in sorted(options.items()):
        is_list = MonitorSpec.DESCRIPTOR.fields_by_name[key].is_repeated
        spec.ClearField(key)  # type: ignore[arg-type]
        with inside(key):
            for item in filter(None, text.split(",")) if is_list else [text]:
                assign(spec, key, item.strip())
    spec = complete_monitors([spec])[0]
    if not is_trained(spec):
        raise InvalidInput(f"{spec.name} would not be trained, because {why_untrained(spec)}. Apply it instead.")
    if keys := window_differences(spec, applied):
        raise InvalidInput(
            f"A change of {', '.join(keys)} makes other windows, so it cannot run beside the old. Apply it."
        )
    return spec
