"""Write payments, sign-ups, browser beacons and requests up to the end of 19 March 2026, which is a bad day."""

import numpy as np
import polars as pl

random = np.random.default_rng(1)
END = np.datetime64("2026-03-19T23:00", "ms")  # midnight in Berlin
HOUR = np.timedelta64(1, "h")


def arrivals(days, per_day):
    """Return random times, and whether each is in the two hours of trouble."""
    times = np.sort(END - random.integers(1, days * 86_400_000, random.poisson(days * per_day)))
    return times, (times >= END - 6 * HOUR) & (times < END - 4 * HOUR)


def write(name, times, **fields):
    table = pl.DataFrame({"timestamp": times, **fields})
    table.with_columns(pl.col("timestamp").dt.replace_time_zone("UTC")).write_ndjson(f"{name}.jsonl")


# Half of the payments are declined.
times, _ = arrivals(days=70, per_day=500)
declined = random.random(len(times)) < np.where(times >= END - 24 * HOUR, 0.5, 0.03)
amounts = random.gamma(4, 10, len(times)).round(2)
write("payments", times, status=np.where(declined, "declined", "paid"), amount=amounts)

# The form is sent as often as ever, by a few people who try again and again.
times, _ = arrivals(days=70, per_day=200)
people = random.integers(0, np.where(times >= END - 24 * HOUR, 40, 10**6))
write("sign_ups", times, email=[f"user{number}@example.com" for number in people])

# The back end is slow for everyone now and then, and pages are slow in Brazil for a reason of their own.
times, trouble = arrivals(days=5, per_day=15_000)
countries = random.choice(["DE", "BR", "IS"], len(times), p=[0.55, 0.44, 0.01])
backend = random.uniform(100, 600, 5 * 24 + 1)[(END - times) // HOUR] * random.lognormal(0, 0.1, len(times))
load = backend + random.lognormal(6, 0.2, len(times)) + 400 * (trouble & (countries == "BR"))
write(
    "beacons",
    times,
    country=countries,
    timers=pl.DataFrame({"backend": backend.round(), "load": load.round()}).to_struct(),
)

# A third of the checkout's requests fail.
times, trouble = arrivals(days=5, per_day=20_000)
services = random.choice(["checkout", "search"], len(times))
failed = random.random(len(times)) < np.where(trouble & (services == "checkout"), 0.33, 0.02)
write("requests", times, service=services, status=np.where(failed, 503, 200))
