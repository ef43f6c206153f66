"""What users write: selectors, times, files, expressions, templates and askew.yml."""

import gzip
import io
import re
import zipfile
from datetime import date

import polars as pl
import pytest
import xlsxwriter
from hypothesis import strategies as st

from askew.data.cells import to_numbers, to_times
from askew.data.columns import Choices
from askew.data.events import Events
from askew.data.files import TableSource
from askew.data.intake import Intake
from askew.data.patterns import compile_pattern
from askew.data.selector import SeriesSelector, sole_name
from askew.data.time import format_duration, format_time, parse_duration, parse_time
from askew.expr import parse
from askew.expr.rows import Rows
from askew.specs.load import load_config
from askew.specs.templates import check_template
from tests.support.fuzzing import CHANCE, TEXTS, damaged, fuzz
from tests.support.processes import ROOT

HUGE = ["9" * 25, "9" * 400, "1e999", "-", "0", "00", "99", "inf", "nan", "٣", "²"]
TIMES = [
    *("2026-03-02T09:00:00.123456789+01:00", "2026-10-25 02:30", "0001-01-01T00:00+23:59", "9999-12-31 23:59:60Z"),
    *("13/04/2026 9:05 PM", "2 Mar 2026", "2026-W10-1", "20260302", "1772442000.5", "45000.25", "2026-03"),
]
ZONES = st.sampled_from(["UTC", "Europe/Berlin", "Pacific/Apia"])
TABLES = [
    b'timestamp,metric,value,host\n2026-03-02T09:00:00Z,cpu,1.5,a\n2026-03-02T09:01:00Z,cpu,2,"b,""c"\n',
    b"\xef\xbb\xbfLoad\r\n\r\nDate;Load;Host\r\n13.04.2026;1.234,5;'=a\r\n14.04.2026;N/A;b\r\n",
    b"time\tcpu\tdisk\n1772442000\t1\t2\n1772442060\t3\t\n",
    b'{"timestamp": 1772442000, "value": 1, "tags": {"a": [1]}}\n{"timestamp": 1772442001, "value": 2.5, "b": true}\n',
]
EXPRESSIONS = [
    "n > 1 and not (t like 'a%' escape '!' or t ~* '^b+') and n between -1 and 2 ^ 3 % 2",
    "case t when 'a' then round(n, 1) else coalesce(nullif(n, 0), log(2, n), least(n, 1, null)) end",
    "substring(t || cast(n as text), 1, 2) in ('a', 'b') is not true",
    "regexp_replace(trim(both 'a' from t), '(b)', '\\1\\&') is distinct from split_part(left(t, 1), '-', 1)",
    "if(hour(timestamp) < extract(day from timestamp), regexp_extract(t, '(a)', 1), replace(\"t\", 'a', concat(t, n)))",
    "timestamp > '2026-03-02T00:00:00Z' or n::int = length(right(t, 2))",
]
WORDS = [*re.findall(r"\w+\(?|'[^']*'|\S", " ".join(EXPRESSIONS)), "select", "interval", "over ()", "[", "*", "=>"]
WORDS += ["date", "array", "order by", "distinct", "at time zone", "$1", "e'\\", "0x", "b'", "->", "()", ";", "as"]
TEMPLATE = "{% for k, v in labels|dictsort if v %}{{ k ~ v[1:]|upper }}{% endfor %}{{ (value * 2 / count)|round(1) }}"
MANUAL = "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
CONFIGS = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
YAML = ["&a ", "*a", "<<: ", "!!binary ", "!x ", "? ", "- ", "[", "{", '"\\U99999999"', "%YAML 1.9\n---\n", "\t", "~"]
SETTINGS = [*HUGE, *(repr(text) for text in TEXTS), "never", "0s", "1ms", "100y", "[]", "{}", "[[a]]", "[{a: b}]", "~"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed")


@fuzz(200, text=damaged(["http_*|!a\\*{env=\"prod\", host!='db-*|a', metric=x}", "cpu"], list("\\{}!*|\"' [=")))
def test_selectors_and_patterns(text):
    compile_pattern(text)("http_a")
    sole_name(text)
    selector = SeriesSelector.parse(text)
    again = SeriesSelector.parse(str(selector))
    assert (again.takes_name(text), again.takes_labels({"env": text})) == (
        selector.takes_name(text),
        selector.takes_labels({"env": text}),
    )


@fuzz(100, text=damaged(["1h30m", "1.5d", "250ms", "3mo"], HUGE))
def test_durations(text):
    format_duration(parse_duration(text))


@fuzz(150, text=damaged(TIMES, HUGE), zone=ZONES | damaged(["Europe/Berlin"], ["/", "..", "\0", "x" * 300]))
def test_times_in_options(text, zone):
    format_time(parse_time(text, zone))


@fuzz(200, cells=st.lists(damaged(TIMES, HUGE), min_size=1, max_size=2), zone=ZONES)
def test_times_in_cells(cells, zone):
    for time in to_times(pl.Series("time", cells), zone).drop_nulls():
        format_time(time)


@fuzz(60, cells=st.lists(damaged(["1.234,5", "-1,234.5e3", "1 000", "N/A"], HUGE), min_size=1, max_size=3))
def test_numbers_in_cells(cells):
    to_numbers(pl.Series("value", cells))


def read(path, data, *, events):
    path.write_bytes(data)
    intake = Intake(TableSource(path), Choices(wide=not events))
    return list(intake.events() if events else intake.samples())


@fuzz(
    250,
    data=damaged(TABLES, [one.encode() for one in (*HUGE, *TEXTS, *",;\t|\r'", "\n\n", "null", "{}", "[]")]),
    events=st.booleans(),
    pack=st.sampled_from([bytes, bytes, gzip.compress]),
)
def test_text_files(folder, data, events, pack):
    read(folder / "table", pack(data), events=events)


@pytest.fixture(scope="module")
def workbook():
    with xlsxwriter.Workbook(data := io.BytesIO(), {"default_date_format": "dd/mm/yy", "in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.merge_range("C2:C3", "a")
        sheet.write_formula("D2", "=1/0", value="#DIV/0!")
        for at, row in enumerate([["date", "load", "host", "note"], [date(2026, 3, 2), 1.5], [date(2026, 3, 3), 2]]):
            sheet.write_row(at, 0, row)
    return data.getvalue()


@fuzz(100, data=st.data(), part=st.sampled_from(["", "sheet1.xml", "sheet1.xml", "workbook.xml", "workbook.xml.rels"]))
def test_workbooks(folder, workbook, data, part):
    with zipfile.ZipFile(io.BytesIO(workbook)) as old, zipfile.ZipFile(changed := io.BytesIO(), "w") as new:
        for name in old.namelist():
            is_chosen = part and name.endswith(part)
            new.writestr(
                name, data.draw(damaged([old.read(name)], [b"9", b"0", b"Z"])) if is_chosen else old.read(name)
            )
    read(folder / "table.xlsx", changed.getvalue() if part else data.draw(damaged([workbook])), events=True)


@st.composite
def reworded(draw):
    words, chance = re.findall(r"\w+\(?|'[^']*'|[^\w\s]+", draw(st.sampled_from(EXPRESSIONS))), draw(CHANCE)
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(words))
        words[at : at + chance.choice([0, 1, 1, 1, 2])] = chance.choices([*WORDS, *HUGE], k=chance.choice([0, 1, 1, 2]))
    return " ".join(words)


@fuzz(400, text=reworded() | damaged(EXPRESSIONS, HUGE))
def test_expressions(text):
    columns = [pl.Series("n", [1.5, None, 1e308]), pl.Series("t", ["ab-é", "", None])]
    assert len(Rows(Events.of(pl.Series([0, 10**18, -1]).to_numpy(), columns).frame).column(parse(text))) == 3


@fuzz(100, text=damaged([TEMPLATE], [*HUGE, "(" * 200, "{{", "}}", "{%", "|", ".__class__", "**", "{#", "{% raw %}"]))
def test_templates(text):
    check_template(text)


@st.composite
def reset(draw):
    """An example with another value for one key."""
    text, chance = draw(st.sampled_from(CONFIGS)), draw(CHANCE)
    found = chance.choice(list(re.finditer(r"(?<=\w: )[^,}\n]+", text)))
    return text[: found.start()] + chance.choice(SETTINGS) + text[found.end() :]


@fuzz(250, text=reset() | damaged(CONFIGS, YAML))
def test_configuration(folder, text):
    (folder / "askew.yml").write_text(re.sub(r"\$\{\w+\}", "https://example.com/hook", text))
    load_config(folder / "askew.yml")
