"""`askew detect`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli import common
from askew.cli.common import DateOrder, Holidays, TimeColumn, Timezone, finding_line, progress_bar, say, show
from askew.data.words import counted
from askew.errors import InvalidInput

if TYPE_CHECKING:
    from askew.data.files import TableSource
    from askew.offline import Detection, Options
    from askew.v1 import finding_pb2

_INCIDENTS_SHOWN = 10
_GAPS_SHOWN = 5


def detect(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help=f"{common.SOURCES} Or a folder of files.")],
    time: TimeColumn = None,
    value: Annotated[list[str] | None, typer.Option(metavar="COL", help="A column to judge. Repeatable.")] = None,
    wide: common.Wide = False,
    id: common.SeriesColumns = None,
    driver: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="A column that explains the value. Repeatable.")
    ] = None,
    window: common.Window = None,
    aggregate: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="mean, sum, count, min, max, last, rate, distinct, or a percentile such as p75."
        ),
    ] = None,
    min_samples: Annotated[
        int | None, typer.Option(metavar="COUNT", help="Do not judge a window with fewer rows.")
    ] = None,
    model: Annotated[
        str,
        typer.Option(
            metavar="KIND",
            help="auto, seasonal, regression, external or online. For several values together: "
            "multivariate, pca, knn or isolation_forest.",
        ),
    ] = "auto",
    direction: Annotated[str | None, typer.Option(metavar="up|down|both", help="[default: both]")] = None,
    timezone: Timezone = "UTC",
    date_order: DateOrder = None,
    time_unit: common.TimeUnit = None,
    repeated_hour: common.RepeatedHour = None,
    decimal: common.Decimal = None,
    sheet: common.Sheet = None,
    encoding: common.Encoding = "utf-8",
    database: common.Database = None,
    holidays: Holidays = None,
    false_alarm_every: Annotated[
        str | None, typer.Option(metavar="DURATION", help="[default: 30d or 1,000 windows]")
    ] = None,
    probability: Annotated[
        float | None, typer.Option(metavar="P", help="The share of normal windows inside the band.")
    ] = None,
    online: Annotated[bool, typer.Option("--online", help="Judge each row from earlier rows alone.")] = False,
    train_until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Train before this time, and judge from it on.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME|today", help="The data is complete up to here.")] = None,
    fail_on_latest: Annotated[
        bool, typer.Option("--fail-on-latest", help="Exit 1 unless the last window is normal.")
    ] = False,
    out: common.WindowsOut = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the strangest series: .html or .png.")] = None,
) -> None:
    """Find anomalies in a file, with no server."""
    import polars as pl

    from askew.cli.compiling import announcing_compilation
    from askew.data.saving import write_table
    from askew.offline import Options

    options = common.picked(Options, context.params)
    folder = Path(file) if file != "-" and os.path.isdir(file) else None  # noqa: PTH112 (a query may be too long a name)
    sources: Sequence[str | Path] = _files_in(folder) if folder else [file]
    if out:
        common.check_output(out, sources)
    if plot:
        from askew.charts import Chart, check_chart_file, write_chart

        check_chart_file(plot)
        chart = Chart(Path(common.table_at(file, context.params).name).resolve().name, timezone)
    tables: list[pl.DataFrame] = []
    failed = False
    for source in sources:
        rows = common.table_at(source, context.params)
        with announcing_compilation():
            detection = _judge(rows, options, named=bool(folder))
        name = Path(source).relative_to(folder).as_posix() if folder else ""
        if out:
            table = detection.table
            if folder:
                table = table.rename({"file": "label_file"}, strict=False).select(pl.lit(name).alias("file"), pl.all())
            tables.append(table)
        if plot:
            chart.add(detection.table, detection.findings, source=name)
        _summarise(rows.name, detection, options)
        failed |= fail_on_latest and bool(detection.latest_anomalous or detection.latest_unjudged)
    if out:
        say(f"Wrote {counted(write_table([pl.concat(tables, how='diagonal_relaxed')], out), 'row')} to {out}.")
    if plot:
        write_chart(chart, plot)
        say(f"Drew {plot}.")
    raise typer.Exit(int(failed))


def _files_in(folder: Path) -> list[Path]:
    from askew.data.files import READABLE

    files = sorted(path for path in folder.rglob("*") if path.name.lower().endswith(READABLE) and path.is_file())
    # Excel keeps a lock file beside an open workbook.
    files = [path for path in files if not path.name.startswith("~$")]
    if not files:
        raise InvalidInput(f"{folder} holds no file whose name ends in {', '.join(READABLE)}.")
    return files


def _judge(source: "TableSource", options: "Options", *, named: bool) -> "Detection":
    from askew.offline import run_detection

    table = source.whole()
    try:
        with progress_bar("Judging") as progress:
            return run_detection(table, options, progress)
    except InvalidInput as error:
        raise InvalidInput(f"{source.name}: {error}" if named else str(error)) from None


def _summarise(name: str, detection: "Detection", options: "Options") -> None:
    from askew.data.time import format_duration
    from askew.specs.monitors import FEWEST_WINDOWS
    from askew.v1.finding_pb2 import FINDING_KIND_NO_DATA, FINDING_KIND_OPENED

    table = detection.table
    lengths = ", ".join(map(format_duration, sorted(detection.window_lengths)))
    counts = table["status"].value_counts(sort=True).iter_rows()
    statuses = ", ".join(f"{count:,} {status.replace('_', ' ')}" for status, count in counts)
    opened = [finding for finding in detection.findings if finding.kind == FINDING_KIND_OPENED]
    show(
        f"{name}: {counted(detection.series_count, 'series')}, {counted(len(table), 'window')} of {lengths} "
        f"({statuses}), {counted(len(opened), 'incident')}."
    )
    strangest = sorted(opened, key=lambda finding: -finding.judgement.score)[:_INCIDENTS_SHOWN]
    _list(strangest, options.timezone)
    if len(opened) > len(strangest):
        show(f"  These are the {len(strangest)} strangest. --out writes every window.")
    if gaps := [finding for finding in detection.findings if finding.kind == FINDING_KIND_NO_DATA]:
        shown = f" The last {_GAPS_SHOWN}:" if len(gaps) > _GAPS_SHOWN else ""
        show(f"{counted(len(gaps), 'long gap')} with no data.{shown}")
        _list(gaps[-_GAPS_SHOWN:], options.timezone)
    if detection.rows_left_out:
        say(f"Left out {counted(detection.rows_left_out, 'row')} with no time or no finite value.")
    if detection.never_judged:
        needs = "over 30 windows" if options.online else f"at least {FEWEST_WINDOWS} windows"
        needs += f" of {counted(options.min_samples, 'row')} or more" if options.min_samples else ""
        say(f"{counted(detection.never_judged, 'series')} had too little history to be judged. It takes {needs}.")
    if options.fail_on_latest:
        show(f"In the last window: {detection.latest_anomalous:,} anomalous, {detection.latest_unjudged:,} not judged.")


def _list(findings: list["finding_pb2.Finding"], timezone: str) -> None:
    if not findings:  # The client takes a while to load.
        return
    from dataclasses import replace

    from askew.client.results import Finding
    from askew.data.time import zone_named

    for finding in sorted(map(Finding.decode, findings), key=lambda finding: finding.start):
        show("  " + finding_line(replace(finding, time=finding.start.astimezone(zone_named(timezone))), named=False))
