"""Plays the story, and tells only what the services really did."""

import html
import textwrap
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from askew.client import Client
from askew.data.time import SECOND, to_datetime
from askew.demo import market as story
from askew.demo.receivers import MailInbox, SlackInbox
from askew.errors import AskewError
from askew.runtime.ports import LOOPBACK, free_ports
from askew.runtime.settings import CONSOLE, PORT_COUNT, address_of
from askew.runtime.supervisor import Supervisor

_MONITOR = "cpu_vs_orders"
_CONFIG = """
monitors:
  - {{name: {monitor}, metric: cpu_usage, by: [host], window: 10s, drivers: [openCount], direction: up}}
receivers:
  - {{name: chat, slack: {{webhook_url: "{url}"}}}}
  - {{name: mail, email: {{to: [ops@example.com], from: askew@example.com, host: {host}, port: {port}, tls: none}}}}
routes:
  - {{to: [chat, mail], group_wait: 1s}}
"""
_PATIENCE_SECONDS = 180
_LONGEST_STAY_SECONDS = 24 * 3600

Say = Callable[[str], None]


def run_demo(say: Say, show: Say, *, stay: bool = False) -> None:
    """`say` takes the narration, and `show` the messages that were received."""
    slack, mail = SlackInbox(), MailInbox()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="askew-demo-")))
        stack.enter_context(slack.running())
        stack.enter_context(mail.running())
        config, log = folder / "askew.yml", folder / "log"
        port = free_ports(PORT_COUNT)
        links = f"console_url: http://{address_of(CONSOLE, f'{LOOPBACK}:{port}')}\n" * stay
        config.write_text(_CONFIG.format(monitor=_MONITOR, url=slack.url, host=LOOPBACK, port=mail.port) + links)
        say("Starting ingest, the modeler, the detector and the alerter. The first start also compiles them.")
        output = stack.enter_context(log.open("ab"))
        supervisor = stack.enter_context(Supervisor(folder, LOOPBACK, port, config, output=output))

        def wait_for(what: str, holds: Callable[[], object]) -> None:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while not (supervisor.tend() and holds()):
                if time.monotonic() > deadline:
                    raise AskewError(
                        f"The demo gave up waiting for {what}. The services said:\n{log.read_text()[-2000:]}"
                    )
                time.sleep(0.05)

        wait_for("the services", lambda: True)
        market = story.make_market(time.time_ns(), seconds_after=_LONGEST_STAY_SECONDS * stay)
        play = _Play(stack.enter_context(Client(supervisor.address)), market, slack, mail, wait_for, say, show)
        play.run()
        if stay:
            say(f"\n7. Trading goes on, and {story.RESTLESS_HOST} is about to have a fault of its own.")
            say(f"   Clients reach the demo with --address {supervisor.address}. Stop it with Ctrl-C.")
            say(f"   The console is at {supervisor.console_url}")
            with suppress(KeyboardInterrupt):
                play.go_on()
    say("\nNext: `askew detect FILE` on your own data, or `askew serve --config askew.yml`.")
    if not stay:
        say("To look at this story in the web console, run `askew demo --stay`.")


class _Play:
    def __init__(
        self,
        client: Client,
        market: story.Market,
        slack: SlackInbox,
        mail: MailInbox,
        wait_for: Callable[[str, Callable[[], object]], None],
        say: Say,
        show: Say,
    ) -> None:
        self._client, self._slack, self._mail = client, slack, mail
        self._wait_for, self._say, self._show = wait_for, say, show
        self._market = market

    def run(self) -> None:
        market, say, host = self._market, self._say, story.FAULTY_HOST
        stored = self._client.write_samples(market.during(story.HISTORY), backfill=True).stored
        say(f"\n1. Loaded two hours of orders and CPU: {stored:,} samples. Training.")
        version = self._client.train(_MONITOR)
        say(f"   Version {version.version} is {version.state}: {version.summary}.")

        def levels(span: range) -> str:
            orders, cpu = market.mean(span, "openCount"), market.mean(span, "cpu_usage", host)
            return f"{orders:.0f} orders, CPU at {cpu:.0f}% on {host}"

        say(f"\n2. The market opens: {levels(story.SURGE)}. Before, it was {levels(story.HISTORY)}.")
        self._play(range(story.CALM.start, story.LULL.stop))
        say(f"   Incidents: {len(list(self._client.findings()))}. Orders explain the load, so nobody needs to be told.")

        candidate = self._client.train(_MONITOR).version
        self._client.shadow(_MONITOR, candidate)
        say(f"\n3. Version {candidate} has learned from the surge too. It runs as a shadow, and tells nobody.")

        say(f"\n4. {host} starts to burn CPU: {levels(story.FAULT)}.")
        self._play_until_told(story.FAULT)

        found = self._client.compare(_MONITOR)
        counts = f"{len(found.same)} the same, {len(found.gained)} gained, {len(found.lost)} lost"
        say(f"\n5. The shadow's incidents: {counts}.")
        rollout = self._client.promote(_MONITOR, candidate)
        say(f"   Version {rollout.version} is promoted, and version {rollout.companion} stays warm for a rollback.")

        say(f"\n6. {host} recovers: {levels(story.RECOVERY)}.")
        self._play_until_told(story.RECOVERY)

    def go_on(self) -> None:
        """Send each second's samples as it passes."""
        sent, end = story.RECOVERY.stop, story.RECOVERY.stop + _LONGEST_STAY_SECONDS
        while sent < end:
            time.sleep(1)
            self._wait_for("the services", lambda: True)
            reached = min((time.time_ns() - self._market.start) // SECOND, end)
            self._client.write_samples(self._market.during(range(sent, reached)))
            sent = reached

    def _play(self, span: range) -> None:
        """Send a stretch of samples as fast as they go, and wait until it has been judged."""
        last, end = (to_datetime(self._market.start + second * SECOND) for second in (span.stop - 10, span.stop))
        self._client.write_samples(self._market.during(span), complete_until=end)
        self._wait_for("scores", lambda: len(pl.concat(self._client.read_scores(_MONITOR, start=last))))

    def _play_until_told(self, span: range) -> None:
        slack, mail, began = self._slack.messages, self._mail.messages, time.monotonic()
        slack_count, mail_count = len(slack), len(mail)
        self._play(span)
        self._wait_for("a Slack message and an email", lambda: len(slack) > slack_count and len(mail) > mail_count)
        self._say(f"   {time.monotonic() - began:.1f} s after the write, of which 1 s is the route's group_wait:")
        self._show(_framed("Slack", html.unescape(slack[-1]["text"])))
        self._show(_framed(f"Email to {mail[-1]['To']}", f"Subject: {mail[-1]['Subject']}\n{mail[-1].get_content()}"))


def _framed(title: str, text: str) -> str:
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 96)]
    return "\n".join(["", f"   {title}", *(f"   | {line}" for line in lines)])
