"""Rolling-origin forecast error beside Prophet and statsforecast's MSTL.

    python -m benchmarks.forecasts FOLDER PYTHON

FOLDER holds .csv.gz files of hourly, daily or monthly `timestamp` and `value`. PYTHON has prophet and statsforecast,
and runs this file too, so Askew and the peers are imported only where they are used.
"""

import argparse
import json
import logging
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

ORIGINS = 16
PROBABILITY = 0.9
# By pandas frequency: the horizon, the seasons that MSTL is told of, and the most history given to anyone, in windows.
SETTINGS = {"h": (48, (24, 168), 26 * 168), "D": (14, (7, 365), 10_000), "MS": (12, (12,), 10_000)}
WINDOWS = {"h": "1h", "D": "1d", "MS": "1mo"}


def read(path: Path) -> tuple[pd.Series, str]:
    table = pd.read_csv(path, parse_dates=["timestamp"])
    series = table.groupby(table["timestamp"].dt.tz_localize(None))["value"].mean()
    hours = series.index.diff().median() / pd.Timedelta(hours=1)
    frequency = "h" if hours < 24 else "D" if hours < 24 * 28 else "MS"
    return series.asfreq(frequency), frequency


def splits(series: pd.Series, frequency: str) -> Iterator[tuple[pd.Series, pd.Series]]:
    """Spread the origins over the second half, each just after a window with a value."""
    horizon, _, longest = SETTINGS[frequency]
    for origin in np.linspace(len(series) // 2, len(series) - horizon, ORIGINS).astype(int):
        end = series.index.get_loc(series.iloc[:origin].last_valid_index()) + 1
        yield series.iloc[max(end - longest, 0) : end], series.iloc[end : end + horizon]


def by_askew(past: pd.Series, future: pd.Index, frequency: str) -> pd.DataFrame:
    import askew

    frame = past.dropna().reset_index()
    result = askew.forecast(frame, horizon=len(future), window=WINDOWS[frequency], probability=PROBABILITY)
    return result[["expected", "lower_bound", "upper_bound"]]


def by_prophet(past: pd.Series, future: pd.Index, frequency: str) -> pd.DataFrame:
    from prophet import Prophet

    model = Prophet(interval_width=PROBABILITY).fit(pd.DataFrame({"ds": past.index, "y": past.to_numpy()}))
    return model.predict(pd.DataFrame({"ds": future}))[["yhat", "yhat_lower", "yhat_upper"]]


def by_mstl(past: pd.Series, future: pd.Index, frequency: str) -> pd.DataFrame:
    from statsforecast.models import MSTL

    seasons = [length for length in SETTINGS[frequency][1] if 2 * length < len(past)]
    level = round(100 * PROBABILITY)
    result = MSTL(seasons).forecast(past.interpolate().bfill().to_numpy(), len(future), level=[level])
    return pd.DataFrame(result)[["mean", f"lo-{level}", f"hi-{level}"]]


def measure(folder: Path, forecaster) -> dict[str, tuple[float, float]]:
    """Give each file's mean absolute error, and the share of values inside the intervals."""
    results = {}
    for path in sorted(folder.glob("*.csv.gz")):
        series, frequency = read(path)
        rows = np.vstack(
            [
                np.column_stack([future, forecaster(past, future.index, frequency)])
                for past, future in splits(series, frequency)
            ]
        )
        actual, expected, lower, upper = rows[~np.isnan(rows[:, 0])].T
        inside = (lower <= actual) & (actual <= upper)
        results[path.name.removesuffix(".csv.gz")] = (np.abs(actual - expected).mean(), inside.mean())
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("python", nargs="?", help="Without it, the peers run here and their figures print as JSON.")
    arguments = parser.parse_args()
    if arguments.python is None:
        logging.disable(logging.WARNING)
        peers = {"Prophet": by_prophet, "MSTL": by_mstl}
        json.dump({name: measure(arguments.folder, peer) for name, peer in peers.items()}, sys.stdout)
        return
    printed = subprocess.run([arguments.python, "-P", __file__, arguments.folder], stdout=subprocess.PIPE, check=True)
    results = {"Askew": measure(arguments.folder, by_askew), **json.loads(printed.stdout)}
    print(f"| Series | {' | '.join(results)} |\n|{'---|' * (len(results) + 1)}")
    for name in results["Askew"]:
        cells = (f"{result[name][0]:,.5g} ({result[name][1]:.0%})" for result in results.values())
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
