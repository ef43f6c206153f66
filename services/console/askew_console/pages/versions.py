"""A monitor's or rule's versions, side by side."""

import threading

from flask import Blueprint, render_template, request

from askew.client import Backtest
from askew.errors import NotFound, NotReady
from askew.v1 import modeler_pb2 as pb
from askew_console.catalog import read_catalog
from askew_console.link import ask, client

routes = Blueprint("versions", __name__)

_BACKTEST_SECONDS = 600
_MOST_CHANGES, _MOST_JOBS = 12, 10
# Each holds one of the web server's threads.
_backtests = threading.BoundedSemaphore(2)


@routes.get("/monitors/<name>/versions")
def versions(name: str) -> str:
    entry, calls = read_catalog(with_counts=True).entry(name), client()
    rollout = ask("modeler", "GetRollout", pb.GetRolloutRequest(monitor=name)).rollout
    by_number = {one.version: one for one in reversed(calls.versions(name))}
    others = [number for number in by_number if number != rollout.version]
    # A standby is of less interest than a version that could come next.
    newer = [number for number in others if number > rollout.version and by_number[number].state == "candidate"]
    on_trial = [number for number in others if by_number[number].state in ("shadow", "canary")]
    usual = next(iter([*on_trial, *newer, *reversed(rollout.earlier), *others]), 0)
    other = request.args.get("with", 0, int) if "with" in request.args else usual
    if "with" in request.args and other not in by_number:
        raise NotFound(f"{name} has no version {request.args['with']!r}.")
    jobs = (
        ask("modeler", "ListJobs", pb.ListJobsRequest(monitor=name, page_size=_MOST_JOBS)).jobs
        if not entry.is_rule
        else []
    )
    return render_template(
        "versions.html",
        entry=entry,
        rollout=rollout,
        versions=by_number,
        live=by_number.get(rollout.version),
        other=by_number.get(other) if other != rollout.version else None,
        changes=calls.history(name)[::-1][:_MOST_CHANGES],
        jobs=[job for job in jobs if job.state in (pb.JOB_STATE_QUEUED, pb.JOB_STATE_RUNNING)],
        failed=jobs[0] if jobs and jobs[0].state == pb.JOB_STATE_FAILED else None,
    )


@routes.get("/monitors/<name>/versions/trial")
def trial(name: str) -> str:
    return render_template("_trial.html", entry=read_catalog().entry(name), found=client().compare(name))


@routes.post("/monitors/<name>/versions/<int(min=1, max=2000000000):version>/backtest")
def backtest(name: str, version: int) -> str:
    entry = read_catalog(with_counts=True).entry(name)
    if not _backtests.acquire(blocking=False):
        raise NotReady("Two backtests are running already. Try again when one has ended.")
    try:
        replies = ask("modeler", "Backtest", pb.BacktestRequest(monitor=name, version=version), _BACKTEST_SECONDS)
    finally:
        _backtests.release()
    return render_template("backtest.html", entry=entry, version=version, found=Backtest.decode(name, replies))
