import subprocess
import sys
from datetime import date

import pytest

from askew.data.holidays import check_holidays, holidays_in
from askew.errors import InvalidInput


def day(text):
    return (date.fromisoformat(text) - date(1970, 1, 1)).days


@pytest.mark.parametrize(
    ("entry", "holiday", "ordinary"),
    [
        ("US", "2026-11-26", "2026-11-25"),
        ("us", "2026-07-03", "2026-07-02"),
        ("DE", "2026-10-03", "2026-01-06"),
        ("DE-BY", "2026-01-06", "2026-01-07"),
        ("NO", "2026-05-17", "2026-05-18"),
        ("2026-12-24", "2026-12-24", "2026-12-25"),
    ],
)
def test_countries_regions_and_dates_are_known(entry, holiday, ordinary):
    check_holidays([entry])
    assert holidays_in((entry,), 2026).keys() & {day(holiday), day(ordinary)} == {day(holiday)}


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ("Germany", "Did you mean 'DE'"),
        ("XX", "such as US"),
        ("", "such as US"),
        ("DE-BYY", "Did you mean 'DE-BY'"),
        ("DE-", "no region"),
        ("2026-13-01", "like 2026-12-24"),
    ],
)
def test_a_wrong_entry_gets_a_suggestion(entry, hint):
    with pytest.raises(InvalidInput, match=hint):
        check_holidays(["US", entry])


def test_a_holiday_keeps_its_name_across_years_and_locales(monkeypatch):
    easter_monday = holidays_in(("DE",), 2031)[day("2031-04-14")]
    monkeypatch.setenv("LANGUAGE", "uk")
    later = holidays_in(("DE",), 2032)
    assert later[day("2032-03-29")] == easter_monday != later[day("2032-03-26")]


def test_no_calendar_is_imported_until_one_is_named():
    code = "import sys, askew.data.holidays as h; h.check_holidays([]); print('holidays' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
