"""What the registry says of a newly trained version."""

from collections import Counter
from contextlib import suppress
from functools import cache
from importlib import metadata
from platform import python_version

import numpy as np

from askew.data.time import stamp
from askew.data.words import counted
from askew.v1.model_pb2 import ModelVersion
from askew.v1.modeler_pb2 import VersionInfo
from askew.v1.spec_pb2 import MODEL_KIND_REGRESSION

_DESCRIPTIONS_SHOWN = 4
_LIBRARIES = ("askew", "numba", "numpy", "scikit-learn", "scipy")


def sum_up(version: ModelVersion, trained_from: int, group_total: int) -> VersionInfo:
    """Take out of the version what it says of each group for people, and give the gist."""
    about = VersionInfo(
        trained_from=stamp(trained_from),
        summary=_summary(version, group_total),
        libraries=_libraries(),
        validation=_validation(version),
    )
    for fit in version.fits:
        fit.ClearField("descriptions")
        fit.ClearField("held_out_errors")
    return about


def _validation(version: ModelVersion) -> dict[str, float]:
    errors = np.full(version.group_count, np.nan)
    for fit in reversed(version.fits):
        errors[np.asarray(fit.groups)] = fit.held_out_errors
    if not len(errors := errors[np.isfinite(errors)]):
        return {}
    return {"median_error": float(np.median(errors)), "p90_error": float(np.quantile(errors, 0.9))}


@cache
def _libraries() -> dict[str, str]:
    releases = {"python": python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            releases[name] = metadata.version(name)
    return releases


def _summary(version: ModelVersion, group_total: int) -> str:
    """Count the groups by what judges them."""
    first_choices: dict[int, str] = {}
    for fit in reversed(version.fits):
        first_choices.update(zip(fit.groups, fit.descriptions, strict=True))
    counts = Counter(first_choices.values())
    parts = [
        description if count == group_total else f"{description} in {counted(count, 'group')}"
        for description, count in counts.most_common(_DESCRIPTIONS_SHOWN)
    ]
    if others := sum(count for _, count in counts.most_common()[_DESCRIPTIONS_SHOWN:]):
        parts.append(f"other models in {counted(others, 'group')}")
    if version.spec.model == MODEL_KIND_REGRESSION and len(version.fits) == 1:
        parts.append("the drivers explain nothing so far")
    if group_total > version.group_count:
        parts.append(f"too little history in {counted(group_total - version.group_count, 'group')}")
    return "; ".join(parts)
