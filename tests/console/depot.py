"""Full disks, some of which lack a label, and two receivers that refuse every message."""

import time

from askew.data.time import MINUTE, to_datetime
from askew.demo.receivers import SlackInbox
from askew.runtime.settings import CONSOLE, PROCESSES, address_of
from tests.support.stack import eventually

CONFIG = """
monitors: [{name: full, metric: used, by: [host, disk], window: 1m, model: online, above: 90, close: writer}]
receivers: [{name: chat, slack: {webhook_url: "%s"}}, {name: pager, slack: {webhook_url: "%s"}}]
routes: [{to: [chat, pager], group_wait: 0s}]
"""
ODD_HOST = "../a b/%2F?#&=+é"
SERIES = [(ODD_HOST, "sda"), (ODD_HOST, ""), ("", "")]


class BrokenInbox(SlackInbox):
    is_broken = True

    def answer(self, request):
        return (404, {}, b"no_service") if self.is_broken else super().answer(request)


class Depot:
    def __init__(self, stack, chat, pager):
        self.stack, self.client, self.chat, self.pager = stack, stack.client, chat, pager
        self.url, self._minute = f"http://{address_of(CONSOLE, stack.address)}", time.time_ns() // MINUTE - 10
        stack.start(*PROCESSES)
        stack.apply(CONFIG % (chat.url, pager.url))
        self.write(4)
        eventually(
            lambda: sum(one.state == "failed" for alert in self.client.alerts() for one in alert.deliveries) == 6
        )

    def write(self, minutes):
        """Each series has a value of its own: 91, 92 and 93."""
        for _ in range(minutes):
            start, end = (to_datetime((self._minute + step) * MINUTE) for step in (0, 1))
            hosts, disks = map(list, zip(*SERIES, strict=True))
            rows = {
                "timestamp": [start] * 3,
                "metric": ["used"] * 3,
                "value": [91, 92, 93],
                "host": hosts,
                "disk": disks,
            }
            self.client.write_samples(rows, complete_until=end)
            self._minute += 1
        self.stack.catch_up()

    def page_of(self, host, disk):
        labels = {name: value for name, value in (("host", host), ("disk", disk)) if value}
        return next(f"/incidents/{one.incident}" for one in self.client.alerts() if one.findings[0].labels == labels)
