"""`askew feedback`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from askew.cli.common import Address, Json, Monitor, Note, connect, pairs, say, short_time, show

if TYPE_CHECKING:
    from askew.client import Client

feedback = typer.Typer(help="Tell a monitor what you know. It trains again at once.", no_args_is_help=True)


def _about_an_incident(kind: str) -> Callable[..., None]:
    def command(
        incident: Annotated[str, typer.Argument(help="Its id, from a message or `askew findings`.")],
        note: Note = "",
        address: Address = None,
    ) -> None:
        with connect(address) as client:
            stored = client.mark(incident, kind, note=note)
            say(f"Noted as feedback {stored.id}. {_effect(client, stored.monitor)}")

    return command


for _kind, _help in {
    "real": "An incident was real: leave it out of training.",
    "false": "An incident was a false alarm: widen the band to hold it.",
    "accept": "An incident's level is the new normal: resolve it.",
}.items():
    feedback.command(_kind, help=_help)(_about_an_incident(_kind))


@feedback.command()
def strike(
    monitor: Monitor,
    since: Annotated[str, typer.Option(metavar="TIME")],
    until: Annotated[str, typer.Option(metavar="TIME")],
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Only groups with this label. Repeat it for further labels."),
    ] = None,
    note: Note = "",
    address: Address = None,
) -> None:
    """Train as if a period had no samples."""
    labels = pairs("--label", label, "host=web-a")
    with connect(address) as client:
        stored = client.strike(monitor, since, until, labels, note=note)
    say(f"Noted as feedback {stored.id}. {monitor} is training again.")


@feedback.command("list")
def list_feedback(monitor: Monitor, json: Json = False, address: Address = None) -> None:
    """List a monitor's feedback."""
    from askew.client.results import to_json

    with connect(address) as client:
        for one in client.feedback(monitor):
            groups = " ".join(f"{name}={value}" for name, value in one.labels.items()) or "all groups"
            span = f"{short_time(one.start)} to {short_time(one.end)}"
            show(to_json(one) if json else f"{one.id:>4}  {one.kind:<7} {span}  {groups}  {one.note}".rstrip())


@feedback.command()
def remove(monitor: Monitor, id: Annotated[int, typer.Argument(min=1, max=1 << 62)], address: Address = None) -> None:
    """Take feedback back."""
    with connect(address) as client:
        client.remove_feedback(monitor, id)
        say(f"Removed feedback {id}. {_effect(client, monitor)}")


def _effect(client: "Client", name: str) -> str:
    is_rule = any(version.is_rule for version in client.versions(name)[-1:])
    return f"Backtests and verdicts of {name} go by that." if is_rule else f"{name} is training again."
