"""A shop that has had a bad quarter of an hour, with something for each of the console's pages."""

import html
import re
import time

import numpy as np
import polars as pl

from askew.data.tables import time_column
from askew.data.time import SECOND, to_datetime
from askew.runtime.settings import CONSOLE, PROCESSES, address_of
from tests.support.stack import eventually

MARKUP = '<img src=x onerror="window.ran=1"><a href="//x.test">%{y} a|b*'
CONFIG = """
monitors:
  - {name: cpu_vs_orders, metric: cpu_usage, by: [host], window: 10s, drivers: [%(driver)r], close: writer}
  - {name: page_load, events: beacons, field: timers_load, aggregate: p75, by: [country], window: 1m, model: online,
     where: "page = 'checkout'", direction: up, above: 1500, warm_up: 20, close: writer}
  - {name: disk_use, metric: disk_used, by: [host], window: 5m}
rules:
  - name: takeover
    description: Someone guessed a password, and passed no second factor
    events: logins
    by: [user]
    sequence: [{name: guess, where: "action = 'fail'", times: 3}, {name: entry, where: "action = 'ok'"},
               {absent: "action = 'mfa'"}]
    within: 5m
    close: writer
  - {name: frozen_page, events: beacons, when: timers_load > 9000, close: writer}
receivers: [{name: on-call, slack: {webhook_url: "%(webhook)s"}}]
routes: [{to: on-call, group_wait: 0s}]
console_url: %(url)s
"""


def text_of(reply, status=200):
    assert reply.status_code == status, reply.text[-600:]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


class Shop:
    """Windows of 10 s. web-02 burnt CPU for a while; web-05, web-09 and `odd_host` still do."""

    # The history never doubles, which would start a training.
    HISTORY, SHADOWED, NOW, END = 450, 720, 800, 860

    def __init__(self, stack, webhook, odd_host=MARKUP, driver="<b>orders</b>"):
        self.stack, self.client, self.driver = stack, stack.client, driver
        self.url = f"http://{address_of(CONSOLE, stack.address)}"
        self.hosts = [*(f"web-{number:02}" for number in range(1, 14)), odd_host]
        self._random, self.played = np.random.default_rng(5), self.HISTORY
        self._start = (time.time_ns() // (60 * SECOND) * 6 - self.END) * 10 * SECOND
        self._samples = self._make_samples()
        stack.start(*PROCESSES)
        stack.apply(CONFIG % {"driver": driver, "webhook": webhook, "url": self.url})
        self.client.write_samples(self._between(0, self.HISTORY), backfill=True)
        self.client.train("cpu_vs_orders")
        self.play(self.SHADOWED)
        self.client.shadow("cpu_vs_orders", self.client.train("cpu_vs_orders").version)
        self.play(self.NOW)
        self._write_events()
        eventually(lambda: {"takeover", "frozen_page", "page_load"} <= {one.findings[0].name for one in self.alerts()})

    def alerts(self):
        return list(self.client.alerts("all"))

    def incident(self, monitor="cpu_vs_orders", **labels):
        fitting = (one for one in self.alerts() if one.findings[0].name == monitor)
        return next(one for one in fitting if labels.items() <= one.findings[0].labels.items())

    def time(self, window):
        return to_datetime(self._start + window * 10 * SECOND)

    def play(self, end):
        self.client.write_samples(self._between(self.played, end), complete_until=self.time(end))
        self.played = end
        self.stack.catch_up()

    def _between(self, first, end):
        return self._samples.filter(pl.col("window").is_between(first, end, closed="left")).drop("window")

    def _make_samples(self):
        windows, random = np.arange(self.END), self._random
        common = {"window": windows, "timestamp": time_column(self._start + windows * 10 * SECOND)}
        orders = random.poisson(np.interp(windows, windows[::14], random.uniform(60, 260, len(windows[::14]))))
        faults = {"web-02": slice(560, 590), "web-05": slice(776, None), "web-09": slice(790, None)}
        faults[self.hosts[-1]] = slice(796, None)
        parts = [pl.DataFrame(common | {"metric": self.driver, "value": orders.astype(float)})]
        for host in self.hosts:
            cpu = (
                random.uniform(8, 14)
                + random.uniform(0.12, 0.18) * np.roll(orders, 1)
                + random.normal(0, 1.2, self.END)
            )
            cpu[faults.get(host, slice(0))] += random.uniform(18, 28)
            parts.append(pl.DataFrame(common | {"metric": "cpu_usage", "value": cpu.round(2), "host": host}))
        return pl.concat(parts, how="diagonal")

    def _write_events(self):
        """Brazil's checkout has a slow back end for the last five minutes. Other pages are always slow."""
        seconds, random, until = np.arange(-3000, 0, 0.5) + 10 * self.NOW, self._random, self.time(self.NOW)
        countries, pages = (random.choice(names, len(seconds)) for names in (["BR", "DE"], ["checkout", "search"]))
        lengths = {"dns": 30, "connect": 70, "backend": 260, "download": 60, "render": 380}
        timers = {name: (length * random.lognormal(0, 0.1, len(seconds))).round() for name, length in lengths.items()}
        timers["backend"] += 900 * ((countries == "BR") & (seconds >= 10 * self.NOW - 300)) + 2000 * (pages == "search")
        timers["render"][np.flatnonzero(pages == "search")[-50]] = 9000
        timers["load"] = sum(timers.values())
        beacons = {"timestamp": self._times(seconds), "country": countries, "page": pages}
        beacons |= {f"timers_{name}": column for name, column in timers.items()}
        self.client.write_events("beacons", beacons, complete_until=until)
        logins = {"timestamp": self._times(np.array([0, 25, 60, 130]) + 10 * self.NOW - 900), "user": ["u7"] * 4}
        logins |= {"action": ["fail", "fail", "fail", "ok"], "from": [self.hosts[-1]] * 4}
        self.client.write_events("logins", logins, complete_until=until)

    def _times(self, seconds):
        return time_column(self._start + (seconds * SECOND).astype(np.int64))
