"""Holiday calendars: countries, their regions, and single dates."""

from collections.abc import Sequence


def check_holidays(entries: Sequence[str]) -> None:
    if entries:
        raise NotImplementedError
