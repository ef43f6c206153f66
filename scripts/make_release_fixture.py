"""Make the small data folder of this release that every later one must open. Never make a released one again.

python -m scripts.make_release_fixture
"""

import json
import os
import sqlite3
import tarfile
import time
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from askew.demo.receivers import SlackInbox
from askew.runtime.settings import SERVICES
from tests.reliability.releases import ARCHIVES, holdings, routing
from tests.support.stack import Stack, Story, eventually

CONFIG = f"""
monitors: [{Story.MONITOR}]
rules:
  - name: takeover
    events: logins
    by: [user]
    sequence: [{{where: "action = 'fail'", times: 2}}, {{where: "action = 'ok'"}}]
    within: 1h
    close: writer
"""


def logins(story, window, *actions):
    users, kinds = zip(*map(str.split, actions), strict=True)
    times = [story.time(window + step).isoformat() for step in range(len(actions))]
    return {"timestamp": times, "user": users, "action": kinds, "id": times}


def live(stack, story, webhook):
    """Stop with an incident open and a match half made, and with rows in the log beyond the checkpoint."""
    client, ingest = stack.start().client, stack.servicers["ingest"]
    stack.apply(CONFIG + routing(webhook))
    client.write_samples(story.rows(0, story.HISTORY), backfill=True)
    client.train("cpu")
    client.shadow("cpu", client.train("cpu").version)
    client.silence(monitor="backups", until="2149-01-01", by="ada", note="Noisy")
    eventually(lambda: not stack.detector_status().rules[0].warming)
    story.play(stack, story.HISTORY, 465)
    before = logins(story, 450, "ann fail", "ann fail", "ann ok", "bob fail", "bob fail")
    client.write_events("logins", before, key="id", complete_until=story.time(465))
    ingest.history.compact(time.time_ns())
    ingest.events.compact(time.time_ns(), 1)
    stack.catch_up()
    stack.servicers["detector"].pipeline.checkpoint()
    story.play(stack, 465, 470)
    client.write_events("logins", logins(story, 466, "cy ok"), key="id", complete_until=story.time(470))
    stack.catch_up()
    eventually(lambda: [one.state for alert in client.alerts("all") for one in alert.deliveries] == ["sent"] * 2)
    sequel = story.rows(470, story.END)
    return {
        "made": time.time_ns(),
        "holdings": holdings(stack),
        "samples": sequel.with_columns(sequel["timestamp"].dt.to_string("%FT%TZ")).to_dict(as_series=False),
        "events": {name: [*before[name], *column] for name, column in logins(story, 475, "bob ok").items()},
        "until": story.time(story.END).isoformat(),
    }


def nameless(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    os.environ["ASKEW_USER"] = "ada"
    inbox, archive = SlackInbox(), ARCHIVES / f"{version('askew')}.tar.xz"
    with TemporaryDirectory() as name, inbox.running():
        folder = Path(name)
        with Stack(folder) as stack:
            (folder / "story.json").write_text(json.dumps(live(stack, Story(), inbox.url)))
        for path in folder.glob("*/*.db"):
            with closing(sqlite3.connect(path)) as database:
                database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        ARCHIVES.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:xz") as packed:
            for member in (*SERVICES, "story.json"):
                packed.add(folder / member, member, filter=nameless)
    print(f"Wrote {archive.name}, of {archive.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
