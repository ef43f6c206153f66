"""`askew forecast`."""

from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli import common
from askew.cli.common import DateOrder, Holidays, TimeColumn, Timezone, say, show
from askew.data.time import iso_text
from askew.data.words import counted

if TYPE_CHECKING:
    from askew.offline.forecast import Forecasts

_ROWS_SHOWN = 14
_KINDS_SHOWN = 5


def forecast(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help=common.SOURCES)],
    horizon: Annotated[str, typer.Option(metavar="COUNT|DURATION", help="How far ahead, such as 7 windows or 36h.")],
    time: TimeColumn = None,
    value: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column to forecast. Repeatable.")] = None,
    wide: common.Wide = False,
    id: common.SeriesColumns = None,
    window: common.Window = None,
    aggregate: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as mean, sum, count, distinct or p95.")
    ] = None,
    min_samples: Annotated[
        int | None, typer.Option(metavar="COUNT", help="Do not learn from a window with fewer rows.")
    ] = None,
    timezone: Timezone = "UTC",
    date_order: DateOrder = None,
    time_unit: common.TimeUnit = None,
    repeated_hour: common.RepeatedHour = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    encoding: common.Encoding = "utf-8",
    database: common.Database = None,
    holidays: Holidays = None,
    probability: Annotated[
        float | None, typer.Option(metavar="P", help="The share of values expected inside the bounds. [default: 0.95]")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME|today", help="Ignore later rows, and forecast from here.")
    ] = None,
    out: common.WindowsOut = None,
) -> None:
    """Forecast the series in a file, with no server."""
    from askew.cli.compiling import announcing_compilation
    from askew.data.saving import write_table
    from askew.offline import Options
    from askew.offline.forecast import run_forecast

    options = common.picked(Options, context.params)
    if out:
        common.check_output(out, [file])
    table = common.table_at(file, context.params)
    with announcing_compilation():
        forecasts = run_forecast(table.whole(), options, horizon)
    _summarise(table.name, forecasts)
    if out:
        say(f"Wrote {counted(write_table([forecasts.table], out), 'row')} to {out}.")


def _summarise(name: str, forecasts: "Forecasts") -> None:
    from askew.data.tables import BAND
    from askew.data.time import format_duration

    made = forecasts.table.filter(status="forecast").drop("status", "reason")
    lengths = ", ".join(map(format_duration, sorted(forecasts.window_lengths)))
    series = counted(forecasts.descriptions.total(), "series")
    show(f"{name}: {series} forecast, {counted(len(made), 'window')} of {lengths}.")
    for description, count in forecasts.descriptions.most_common(_KINDS_SHOWN):
        show(f"  {counted(count, 'series')}: {description}")
    for row in made.head(_ROWS_SHOWN).iter_rows(named=True):
        expected, lower, upper = (_number(row.pop(name)) for name in BAND)
        when = iso_text(row.pop("timestamp"))
        labels = "".join(f" {name}={label}" for name, label in row.items())
        show(f"  {when}{labels}: {expected} ({lower} to {upper})")
    if len(made) > _ROWS_SHOWN:
        show(f"  These are the first {_ROWS_SHOWN}. --out writes every window.")
    if forecasts.rows_left_out:
        say(f"Left out {counted(forecasts.rows_left_out, 'row')} with no time or no finite value.")
    for reason, count in forecasts.reasons.most_common(_KINDS_SHOWN):
        say(f"No forecast for {counted(count, 'series')}. {reason}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.5g}"
