"""The usual size of a group's errors: how it grows with the expected value, and with the hour of the day."""

import numpy as np

from askew.data.arrays import Flags, Floats, Ints
from askew.data.time import DAY, HOUR
from askew.models import robust
from askew.models.seasonal.folding import cell_means
from askew.scoring.signals import SKEW_ALLOWANCE

_UPPER_QUARTILE = 1.15  # of the absolute value of a standard normal
_WINDOWS_FOR_A_SLOPE = 80
_WINDOWS_FOR_A_LAW = 50
# A count's law must leave at most this share of windows over three spreads above their mean.
_STRAYS = 0.005
_DAYS_FOR_HOURS = 5
_NOISIEST_HOUR = 20.0


def spread_line(errors: Floats, outputs: Floats, counts: Ints, finest: Floats, steep: Flags) -> dict[str, Floats]:
    """Let the spread grow with the model's output where the busiest quarter is clearly noisier than the quietest."""
    overall = np.fmax(_spread(errors), finest)
    if steep.any():
        # Noise seldom keeps exactly in step with a steep course: a count's goes as its root. The noisier end decides.
        passed = np.cumsum(~np.isnan(errors), axis=1)
        for end in (4 * passed <= passed[:, -1:], 4 * passed > 3 * passed[:, -1:]):
            overall = np.fmax(overall, steep * _spread(np.where(end, errors, np.nan)))
    low, high = robust.quantiles(outputs, 0.25, 0.75)[..., None]
    (quiet, quiet_at), (busy, busy_at) = (
        (np.fmax(_spread(np.where(part, errors, np.nan)), overall / 4), robust.mean(np.where(part, outputs, np.nan)))
        for part in (outputs <= low, outputs >= high)
    )
    grows = (busy > 1.25 * quiet) & (busy_at - quiet_at > busy - quiet) & (counts >= _WINDOWS_FOR_A_SLOPE)
    grows &= ~steep  # Such an output is mostly the course, which the group's size has allowed for.
    slope = np.where(grows, (busy - quiet) / np.where(grows, busy_at - quiet_at, 1), 0)
    return {
        "spread_floor": overall,
        "spread_base": np.where(grows, quiet - slope * quiet_at, 0),
        "spread_slope": slope,
    }


def _spread(errors: Floats) -> Floats:
    """Estimate a standard deviation robustly. A series that is nearly always still falls back on its mean error."""
    sizes = np.abs(errors)
    quartile, highest = robust.quantiles(sizes, 0.75, 0.99)
    typical, mean = quartile / _UPPER_QUARTILE, robust.mean(sizes)
    return np.asarray(np.where(typical > 0.01 * mean, typical, np.fmin(mean, np.fmax(highest, typical))))


@np.errstate(all="ignore")
def count_law(values: Floats, medians: Floats) -> tuple[Flags, Floats, Floats]:
    """Fit a negative binomial law, whose variance is mean * (1 + dispersion * mean). At 0 that is Poisson's.

    Return where it holds, the dispersion, and the least mean to allow for.
    """
    cap = 2 * robust.quantile(values, 0.99)[:, None] + 3
    # In quiet hours, the level's own error can outweigh the count's.
    quietest = np.where(medians <= robust.quantile(medians, 0.25)[:, None], values - medians, np.nan)
    least = np.fmax(np.fmin(_spread(quietest) ** 2, robust.mean(np.minimum(values, cap)) / 20), 0.01)
    means = np.maximum(medians + robust.mean(np.clip(values - medians, -cap, cap))[:, None], least[:, None])
    dispersions = np.zeros(len(values))
    for _ in range(3):
        variances = means * (1 + dispersions[:, None] * means)
        squares, weights = np.minimum((values - means) ** 2, 16 * variances + 9), (means / variances) ** 2
        dispersions = np.fmax(robust.mean(weights * (squares - means)) / robust.mean(weights * means**2), 0)
    variances = means * (1 + dispersions[:, None] * means)
    # Hours in which nothing is expected, and nothing comes, say nothing against the law.
    telling = means > 2 * least[:, None]
    quiet = means <= robust.median(np.where(telling, means, np.nan))[:, None]
    ratios = np.array([robust.mean(np.where(part & telling, squares / variances, np.nan)) for part in (quiet, ~quiet)])
    spreads = np.sqrt(variances) + SKEW_ALLOWANCE * (1 + 2 * dispersions[:, None] * means)
    known = np.count_nonzero(~np.isnan(squares), axis=1)
    holds = (known >= _WINDOWS_FOR_A_LAW) & ~((ratios < 0.6) | (ratios > 1.6)).any(axis=0)
    holds &= np.count_nonzero(values - means > 3 * spreads, axis=1) < _STRAYS * known
    # Where dispersion rules, the law says little that the peaks do not.
    return holds & (dispersions <= np.maximum(0.1, 1 / robust.mean(means))), dispersions, least


@np.errstate(all="ignore")
def hour_factors(sizes: Floats, local_starts: Ints, width: int) -> Floats:
    """Say by group and hour how much noisier it is than the median hour, so far as odd and even days agree on that."""
    days = local_starts // DAY - local_starts[0] // DAY
    if width > HOUR or not _DAYS_FOR_HOURS <= days[-1] + 1 <= len(days):
        return np.ones((len(sizes), 24))
    cells = cell_means(sizes, days, local_starts % DAY / DAY, 24, days[-1] + 1)
    even, odd, every = (robust.median(part) for part in (cells[..., ::2], cells[..., 1::2], cells))
    floor = robust.median(every)[:, None] / 20 + robust.mean(every)[:, None] / 50 + 1e-9
    even, odd, every = (np.log(part + floor) for part in (even, odd, every))
    even, odd, every = (np.nan_to_num(logs - robust.median(logs)[:, None]) for logs in (even, odd, every))
    shared = (even * odd).mean(axis=1)
    clear = (shared > 0.03) & (shared > 0.55 * np.sqrt((even**2).mean(axis=1) * (odd**2).mean(axis=1)))
    factors = np.exp(every * np.clip(shared / (every**2).mean(axis=1), 0, 1)[:, None])
    # A noisy hour spills into its neighbours.
    beside = np.maximum(np.roll(factors, 1, axis=1), np.roll(factors, -1, axis=1))
    return np.where(clear[:, None], np.clip(np.maximum(factors, np.sqrt(factors * beside)), 1, _NOISIEST_HOUR), 1)
