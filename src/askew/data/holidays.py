"""Holiday calendars: countries, their regions, and single dates."""

import warnings
import zlib
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING

from askew.errors import InvalidInput, closest, suggest

if TYPE_CHECKING:
    from holidays import HolidayBase

_EPOCH = date(1970, 1, 1)
_EXAMPLES = "Write a country such as US, a region such as DE-BY, or a date such as 2026-12-24."


def check_holidays(entries: Sequence[str]) -> None:
    for entry in entries:
        if _date_in(entry) is None:
            _calendar(entry, ())


@lru_cache(maxsize=1024)
def holidays_in(entries: tuple[str, ...], year: int) -> dict[int, int]:
    """Map a year's holidays, as days from 1970-01-01, to a positive number that stands for the holiday's name.

    A single date is named by its month and day. Where entries share a day, the first names it.

    >>> holidays_in(("US",), 1970)[358] == holidays_in(("US",), 1973)[3 * 365 + 359]
    True
    """
    names: dict[date, str] = {}
    for entry in reversed(entries):
        day = _date_in(entry)
        names |= {day: f"{day:%m-%d}"} if day else dict(_calendar(entry, (year,)))
    return {(day - _EPOCH).days: zlib.crc32(name.encode()) >> 1 | 1 for day, name in names.items() if day.year == year}


def _date_in(entry: str) -> date | None:
    if not entry[:1].isdigit():
        return None
    try:
        return date.fromisoformat(entry)
    except ValueError:
        raise InvalidInput(f"{entry!r} is not a date. Write it like 2026-12-24.") from None


def _calendar(entry: str, years: tuple[int, ...]) -> "HolidayBase":
    import holidays
    from holidays.registry import COUNTRIES

    country, dash, region = entry.partition("-")
    codes = {code: names[1] for names in COUNTRIES.values() for code in names[1:]}
    if country.upper() not in codes:
        codes |= {names[0].upper(): names[1] for names in COUNTRIES.values()}
        close = closest(entry.upper().replace(" ", ""), codes)
        hint = f"Did you mean {codes[close]!r}? " if close else ""
        raise InvalidInput(f"There is no holiday calendar {entry!r}. {hint}{_EXAMPLES}")
    code = codes[country.upper()]
    # A calendar warns of years that it covers only in part, which the user can do nothing about.
    with warnings.catch_warnings(action="ignore"):
        whole = holidays.country_holidays(code)
        regions = {name.upper(): name for name in (*whole.subdivisions, *whole.subdivisions_aliases)}
        if dash and region.upper() not in regions:
            hint = suggest(entry.upper(), [code, *(f"{code}-{name}" for name in whole.subdivisions)])
            raise InvalidInput(f"{code} has no region {region!r}. {hint}")
        # Left open, the language would follow each process's locale, and names would differ between them.
        return holidays.country_holidays(code, regions.get(region.upper()), years, language=whole.default_language)
