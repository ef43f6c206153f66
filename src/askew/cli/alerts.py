"""`askew alerts` and `askew silence`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli.common import (
    Address,
    Json,
    Note,
    Timezone,
    connect,
    finding_line,
    lines_joined,
    pairs,
    say,
    short_time,
    show,
)
from askew.data.words import counted
from askew.errors import InvalidInput

if TYPE_CHECKING:
    from askew.client.alert_results import Alert, Delivery, Silence

Id = Annotated[str, typer.Argument(metavar="ID", help="The start of an incident's or a finding's id.")]
Monitor = Annotated[str, typer.Option(metavar="NAME", help="Only this monitor's or rule's. * stands for any text.")]
Label = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only with this label. Repeatable.")]
By = Annotated[str, typer.Option(metavar="NAME", help="Who you are. [default: your login]", show_default=False)]

alerts = typer.Typer()
silence = typer.Typer(help="Tell nobody of some findings for a while.", no_args_is_help=True)


@alerts.callback(invoke_without_command=True)
def list_alerts(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="Those that have ended too, and matches.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="Only what was given up on.")] = False,
    monitor: Monitor = "",
    label: Label = None,
    json: Json = False,
    address: Address = None,
) -> None:
    """List the open incidents, and who was told of each."""
    from askew.client.results import to_json

    if context.invoked_subcommand:
        if everything or failed or monitor or label or json or address:
            raise InvalidInput(f"Put the options after `{context.invoked_subcommand}`.")
        return
    count = 0
    with connect(address) as client:
        for alert in client.alerts(
            "failed" if failed else "all" if everything else "open", monitor=monitor, labels=_labels(label)
        ):
            show(to_json(alert) if json else "\n".join([_heading(alert), *_fates(alert)]))
            count += 1
        for message in client.failed_messages() if failed and not (monitor or label) else ():
            fate = f"  {' '.join(filter(None, [message.receiver, message.recipient]))}: failed. {message.reason}"
            show(to_json(message) if json else f"{short_time(message.created)} {message.title}\n{fate}")
            count += 1
    if failed and not json:
        say("Send them again with `askew alerts resend`." if count else "Nothing has failed.")
    elif not count and not json:
        say("There are no incidents." if everything else "No incident is open. --all adds matches and what has ended.")


@alerts.command()
def why(id: Id, json: Json = False, address: Address = None) -> None:
    """Say who was told of an incident or finding, and why the others were not."""
    from askew.client.results import to_json

    with connect(address) as client:
        alert = client.alert(id)
    if json:
        show(to_json(alert))
        return
    for position, finding in enumerate(alert.findings):
        told = [delivery.receiver for delivery in alert.deliveries if delivery.findings_told > position]
        show(f"{finding_line(finding)}\n  Told: {', '.join(told) or 'nobody'}.")
    show("\n".join([f"Now {alert.state}:", *_fates(alert)]))


@alerts.command()
def ack(
    id: Id = "", monitor: Monitor = "", label: Label = None, note: Note = "", by: By = "", address: Address = None
) -> None:
    """Say that open incidents are in hand. Their reminders stop, and their receivers are told."""
    with connect(address) as client:
        count = client.acknowledge(id, monitor=monitor, labels=_labels(label), by=by or _login(), note=note)
    say(f"Acknowledged {counted(count, 'incident')}." if count else "No such incident waits to be acknowledged.")


@alerts.command()
def close(
    id: Id = "", monitor: Monitor = "", label: Label = None, note: Note = "", by: By = "", address: Address = None
) -> None:
    """End open incidents for their receivers, without waiting for the detector."""
    with connect(address) as client:
        count = client.close_alerts(id, monitor=monitor, labels=_labels(label), by=by or _login(), note=note)
    say(f"Closed {counted(count, 'incident')}.")


@alerts.command()
def resend(
    id: Id = "",
    receiver: Annotated[str, typer.Option(metavar="NAME", help="Only to this receiver.")] = "",
    address: Address = None,
) -> None:
    """Send again what was given up on."""
    with connect(address) as client:
        count = client.resend(id, receiver=receiver)
    say(f"Queued {count:,} again." if count else "Nothing of that has failed.")


@alerts.command("test")
def send_test(receiver: Annotated[str, typer.Argument(metavar="RECEIVER")], address: Address = None) -> None:
    """Send a test message now, and say why if it does not arrive."""
    with connect(address) as client:
        client.send_test(receiver)
    say(f"{receiver} took the test message.")


@silence.command()
def add(
    monitor: Monitor = "",
    label: Label = None,
    incident: Annotated[str, typer.Option(metavar="ID", help="The monitor and labels of this incident.")] = "",
    lasts: Annotated[str | None, typer.Option("--for", metavar="DURATION", help="[default: 2h]")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="When it ends, in place of --for.")] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="[default: now]")] = None,
    timezone: Timezone = "UTC",
    note: Note = "",
    by: By = "",
    address: Address = None,
) -> None:
    """Add a silence, and print its id."""
    from askew.data.patterns import literal

    labels = _labels(label)
    with connect(address) as client:
        if incident:
            finding = client.alert(incident).findings[-1]
            monitor = monitor or literal(finding.name)
            labels = {name: literal(value) for name, value in finding.labels.items()} | labels
        lasts = "2h" if lasts is None and until is None else lasts
        added = client.silence(
            monitor=monitor,
            labels=labels,
            lasts=lasts,
            until=until,
            start=start,
            timezone=timezone,
            by=by or _login(),
            note=note,
        )
    show(added.id)
    say(f"Silenced {_span(added)}. It picks {counted(added.open_incidents or 0, 'open incident')}.")


@silence.command("list")
def list_silences(json: Json = False, address: Address = None) -> None:
    """List the silences that have not ended."""
    from askew.client.results import to_json

    with connect(address) as client:
        silences = client.silences()
    for one in silences:
        show(to_json(one) if json else lines_joined(f"{one.id}  {_span(one)}  {one.by}  {one.note}".rstrip()))
    if not silences and not json:
        say("There are no silences.")


@silence.command()
def remove(id: Annotated[str, typer.Argument(metavar="ID")], address: Address = None) -> None:
    """End a silence now. The incidents that it held back are sent if they are still open."""
    with connect(address) as client:
        client.remove_silence(id)
    say(f"Removed the silence {id}.")


def _heading(alert: "Alert") -> str:
    last = alert.findings[-1]
    return lines_joined(
        f"{short_time(last.start)} {alert.state} ({last.severity}) {last.name} [{alert.incident[:8]}]: {last.summary}"
    )


def _fates(alert: "Alert") -> Iterator[str]:
    if taken := alert.acknowledgement:
        yield lines_joined(
            f"  Acknowledged at {short_time(taken.time)}{f' by {taken.by}' * bool(taken.by)}. {taken.note}".rstrip()
        )
    yield from map(_fate, alert.deliveries)
    if alert.unrouted:
        yield f"  Nobody was told. {alert.unrouted}"


def _fate(delivery: "Delivery") -> str:
    state = delivery.state
    if delivery.last_sent:
        state = f"sent at {short_time(delivery.last_sent)}" + ("" if state == "sent" else f", and now {state}")
    return lines_joined(f"  {delivery.receiver}: {state}. {delivery.reason}".rstrip())


def _span(silence: "Silence") -> str:
    what = " ".join([*silence.names, *(f"{name}={value}" for name, value in silence.labels.items())])
    return f"{what or 'everything'} from {short_time(silence.start)} to {short_time(silence.end)}"


def _labels(given: list[str] | None) -> dict[str, str]:
    labels = pairs("--label", given, "host=web-a, or host='web-a|web-b' for a choice")
    if any(name.endswith("!") for name in labels):
        raise InvalidInput("--label has no !=. Write host='!a' for all but one.")
    return labels


def _login() -> str:
    from askew.client.versions import actor

    return actor()
