import math
import re
import sqlite3
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from askew.errors import InvalidInput
from askew.expr import Kind, parse
from askew.expr.rows import Rows

ROW = {"n": 2.5, "whole": 7, "item": "  Big Bag ", "path": "/api/v2/users", "flag": "TRUE", "odd name": "x"}


def value_of(text, timezone="UTC"):
    frame = pl.DataFrame([ROW | {"timestamp": datetime(2026, 3, 1, 23, 50, tzinfo=UTC)}])
    return Rows(frame, timezone).column(parse(text)).item()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("whole / 2 + -n * 2", -1.5),
        ("-7 % 4", -3),
        ("timestamp between '2026-03-01T23:00:00Z' and '2026-03-02T00:50:00+01:00'", True),
        ("timestamp < '2026-03-01T23:00:00Z'", False),
        (r"regexp_replace(path, '/(a)(p)', '\2\1x$1[\&]')", "pax$1[/ap]i/v2/users"),
        ("regexp_replace(path, 'api', '$5')", "/$5/v2/users"),
        ("replace(path, 'api', '$5')", "/$5/v2/users"),
        ("2 ^ 3 + pow(2, 2)", 12),
        ("round(n) + round(-n) + round(1.256, 2)", 1.26),
        ("log(1000) + log2(8) + ln(exp(2))", 8),
        ("degrees(atan2(1, 1)) + sin(radians(90)) + cos(pi())", 45),
        ("degrees(asin(1) + acos(1) + atan(0)) + tan(0)", 90),
        ("floor(n) * ceil(n) * sign(-n) * abs(-1) * sqrt(4)", -12),
        ("least(n, whole, gone) + greatest(1, gone)", 3.5),
        ("n / 0", None),
        ("sqrt(-1) > 0", None),
        ("lower(trim(item))", "big bag"),
        ("upper(ltrim(item)) || rtrim('a--', '-')", "BIG BAG a"),
        ("trim(both '/' from path)", "api/v2/users"),
        ("initcap('big bag')", "Big Bag"),
        ("concat(whole, gone, '-', n)", "7-2.5"),
        ("whole || gone", None),
        ("length(path)", 13),
        ("left(path, 4) || right(path, 2) || substring(path, 6, 2) || substr(path, 12)", "/apirsv2rs"),
        ("replace(path, '/', '$1')", "$1api$1v2$1users"),
        ("split_part(path, '/', 3)", "v2"),
        ("path like '/api/v_/%' and path not like '%.%' and item ilike '%BAG_'", True),
        ("'5%' like '5!%' escape '!' and '55' not like '5!%' escape '!' and '<a-b>' like '<a-b>'", True),
        (r"path ~ 'v\d' and path !~ '^v' and path ~* 'API'", True),
        (r"regexp_extract(path, 'v(\d)', 1) || regexp_replace(path, '[a-z/]+', '.')", "2.2."),
        ("starts_with(path, '/api') and ends_with(path, 's') and contains(path, 'v2')", True),
        ("whole in (1, 7) and path not in ('a', 'b') and n between 2 and 3", True),
        ("case when n > 3 then 'high' when n > 2 then 'mid' else 'low' end", "mid"),
        ("case whole when 1 then 10 end", None),
        ("coalesce(gone, whole) + if(flag, 1, 0)", 8),
        ("coalesce(gone, path)", "/api/v2/users"),
        ("nullif(whole, 7) is null and gone is null and n is not null", True),
        ("gone is distinct from 1 and flag is true and flag = true", True),
        ("cast('3' as int) + cast(n > 1 as int) + cast(n as int)", 7),
        ("cast(whole * 2 as text)", "14"),
        ("\"odd name\" = 'x' and path < 'a'", True),
        ("hour(timestamp) * 100 + extract(minute from timestamp)", 2350),
        ("timestamp", datetime(2026, 3, 1, 23, 50, tzinfo=UTC)),
    ],
)
def test_expressions_give_what_sql_does(text, expected):
    assert value_of(text) == (pytest.approx(expected) if type(expected) in (int, float) else expected)


def test_the_calendar_follows_the_zone():
    text = "concat(weekday(timestamp), ' ', day(timestamp), '.', month(timestamp), ' ', hour(timestamp))"
    assert (value_of(text), value_of(text, "Europe/Berlin")) == ("7 1.3 23", "1 2.3 0")


def test_null_logic_and_arithmetic_agree_with_sqlite():
    random = np.random.default_rng(1)

    def number(depth):
        if not depth:
            return random.choice(["a", "b", "2.0", "0.0"])
        left, right = number(depth - 1), number(depth - 1)
        forms = [f"({left} {sign} {right})" for sign in "+-*/"]
        return random.choice(
            [*forms, f"coalesce({left}, {right})", f"case when {condition(depth - 1)} then {left} end"]
        )

    def condition(depth):
        if not depth or random.random() < 0.3:
            return (
                f"({number(depth)} {random.choice(['<', '<=', '=', '<>', '>', '>=', 'is distinct from'])} {number(0)})"
            )
        left, right = condition(depth - 1), condition(depth - 1)
        return random.choice([f"({left} and {right})", f"({left} or {right})", f"(not {left})", f"({left} is null)"])

    rows = [(a, b) for a in (None, 0.0, 2.0, -3.0) for b in (None, 0.0, 2.0)]
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (a REAL, b REAL)")
    database.executemany("INSERT INTO t VALUES (?, ?)", rows)
    for _ in range(150):
        text = condition(3)
        ours = Rows(pl.DataFrame(rows, schema=["a", "b"], orient="row")).column(parse(text)).to_list()
        assert ours == [row[0] for row in database.execute(f"SELECT {text} FROM t")], text
    database.close()


@pytest.mark.parametrize("cells", [[7, None], [7.0, math.nan], ["7", None]])
def test_a_field_means_the_same_in_a_column_of_any_type(cells):
    rows = Rows(pl.DataFrame({"x": cells}))
    assert rows.column(parse("x = 7 and x = '7' and x is not null")).to_list() == [True, False]
    assert (rows.missing, rows.mistyped) == ({"x": 1}, {})


def test_a_frame_with_no_rows_gives_no_values():
    rows = Rows(pl.DataFrame(schema={"x": pl.String}))
    assert rows.holds(parse("x = 'a' or y > 2 or lower(y) in ('b')")).tolist() == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("read_csv('data.csv') = 1", "no function read_csv"),
        ("x in (select * from read_csv('data.csv'))", "IN needs a list"),
        ("(select 1) = 1", "cannot be used"),
        ("timestamp > '2026-03-01'", "a time that has an offset"),
        ("card in (1, 9007199254740993)", "Put an id in single quotes"),
        ("now() > 1", "no function"),
        ("random() > 0.5", "no function"),
        ("avg(x) > 1", "cannot be used"),
        ("lag(x) over () > 1", "cannot be used"),
        ("drop table t", "cannot be used"),
        ("a; b", "one expression"),
        ("", "one expression"),
        ("lowr(x) = 'a'", "Did you mean 'lower'"),
        ("x = 'a", "not closed"),
        ("x >", "not a whole SQL expression"),
        ("x + 1", "is a number where a condition is needed"),
        ("x + 1 = 'a'", "'a' is text where a number is needed"),
        ("x ~ '(a'", "not a pattern"),
        ("x ~ y", "written out"),
        ("split_part(x, '/', 0) = 'a'", "from 1 up"),
        ("weekday() = 1", "takes 1 argument"),
        ("x > 1e999", "not a number"),
        ("cast(x as date) = 1", "Cannot cast"),
        ("first.x > 1", "no 'first' here"),
        ("(" * 3000 + "x" + ")" * 3000, "too deeply nested"),
        ("nullif(" * 19 + "x" + ", 1)" * 19 + " > 1", "too deeply nested"),
        ("x = '" + "a" * 10_000 + "'", "at most 10,000"),
    ],
    ids=lambda text: text[:30],
)
def test_anything_else_is_refused_with_its_cause(text, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        parse(text, Kind.CONDITION)


def test_text_cannot_be_made_to_grow_without_bound():
    assert value_of("replace(" * 12 + "'a'" + ", 'a', 'aaaaaaaaaa')" * 12) is None
