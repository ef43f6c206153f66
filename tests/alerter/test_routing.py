"""Routes, groups, reminders and acknowledgement, as timelines."""

import pytest

from askew.data.time import DAY, MINUTE, SECOND
from askew.errors import InvalidInput, NotFound, NotReady
from askew_alerter.upkeep import expire
from tests.alerter.office import finding, incident_of
from tests.alerter.stand_ins import Slack
from tests.support.timeline import MONDAY

FIRED, RESOLVED = "[CRITICAL] cpu: host=web-b", "[RESOLVED] cpu: host=web-b"


def test_a_finding_waits_for_its_group_and_is_sent_once_across_restarts_and_replays(office, chat):
    office.take(finding())
    office.run("4s")
    assert office.why() == "waiting: It waits for others of its group until 2026-03-02T00:00:05Z."
    office.restart()
    office.run("1s")
    assert chat.times == [MONDAY + 5 * SECOND]
    office.restart()
    office.take(finding(), finding(), finding(kind="resolved"))
    office.run("1m")
    office.take(finding(), finding(kind="resolved"))
    office.run("1d")
    assert chat.titles == [FIRED, RESOLVED]
    assert "is high" not in chat.texts[1]


def test_a_short_incident_and_a_match_are_not_swallowed_by_the_wait(office, chat):
    office.take(finding(), finding("u7", "match", name="takeover"))
    office.run("2s")
    office.take(finding(kind="resolved"))
    office.run("1d")
    assert sorted(chat.titles) == ["[CRITICAL] takeover: host=u7", RESOLVED]
    assert "web-b is high.\nweb-b is back to normal." in chat.texts[chat.titles.index(RESOLVED)]


def test_five_hundred_series_make_one_message_with_the_worst_few_and_a_count(office, chat):
    office.take(*(finding(f"host-{number}", score=number) for number in range(500)))
    office.run("1m")
    (text,) = chat.texts
    assert text.startswith("[CRITICAL] cpu: 500 firing\nCritical · cpu: host=host-499\nhost-499 is high.")
    assert (text.count("is high"), office.counts()) == (5, {"sent": 500})
    assert "And 495 more. See them with: askew alerts --monitor cpu" in text


def test_every_match_of_a_flood_is_counted_once_and_can_be_asked_about(office, chat):
    office.silence("1h", labels={"host": "u77"})
    for first in (0, 5500):
        office.take(*(finding(f"u{number}", "match") for number in range(first, first + 5500)))
    office.take(finding("u5", "match"), finding("new", "match"))
    office.run("1m")
    assert chat.titles == ["[CRITICAL] cpu: 11,000 matches"]
    assert chat.texts[0].count("matched") == 5
    assert [office.why(f"u{number}")[:7] for number in (0, 77, 5001, 10_999)] == ["sent:", "skipped", "sent:", "sent:"]


def test_a_group_that_never_rests_is_slowed_down_and_loses_nothing(office, chat):
    for second in range(300):
        office.take(finding(f"u{second}", "match"))
        office.run("1s")
    office.take(finding(name="disk"))
    office.run("5s")
    assert "[CRITICAL] disk: host=web-b" in chat.titles
    office.run("2m")
    assert (len(chat.messages), office.counts()) == (16, {"sent": 301})


@pytest.mark.parametrize(("host", "kind"), [("new", "opened"), ("w11", "escalated")])
def test_a_slowed_group_does_not_hold_back_its_first_critical_incident(office, chat, host, kind):
    office.apply(chat.receiver(), routes="{to: slack, severity: warning, group_interval: 10m}")
    for number in range(12):
        office.take(finding(f"w{number}", severity="warning"))
        office.run("6s")
    assert len(chat.titles) == 10
    office.take(finding(host, kind))
    office.run("5s")
    assert [title[:10] for title in chat.titles[10:]] == ["[CRITICAL]"]
    office.take(finding("second"))
    office.run("1h")
    assert (chat.titles[11:], chat.times[11] - chat.times[10]) == (["[CRITICAL] cpu: host=second"], 10 * MINUTE)


@pytest.mark.parametrize(
    ("match", "told"),
    [
        ("{names: [cpu]}", "ab"),
        ("{names: ['d*', mem]}", "cd"),
        ("{labels: {team: db}}", "a"),
        ("{labels: {team: 'db|web'}}", "ab"),
        ("{labels: {team: '!db'}, names: '!disk'}", "bd"),
        ("{labels: {team: ''}}", "cd"),
        ("{causes: rule}", "d"),
        ("{severities: warning}", "e"),
    ],
)
def test_a_route_takes_what_it_matches(office, chat, match, told):
    office.apply(chat.receiver(), routes=f"{{to: slack, match: {match}}}")
    office.take(finding("a", team="db"), finding("b", team="web"), finding("c", name="disk"))
    office.take(finding("d", "match", name="mem"), finding("e", severity="warning", team="db"))
    office.run("1m")
    assert "".join(host for host in "abcde" if f"host={host}" in str(chat.texts)) == told


def test_routes_add_up_unless_one_stops_and_the_shortest_wait_wins(office, chat, start):
    other = start(Slack)
    routes = "{to: db, match: {labels: {team: db}}, stop: true}, {to: [slack, db]}, {to: slack, group_wait: 1s}"
    office.apply(chat.receiver(), other.receiver("db"), routes=routes)
    office.take(finding("a", team="db"), finding("b"))
    office.run("1m")
    assert (chat.titles, chat.times) == (["[CRITICAL] cpu: host=b"], [MONDAY + SECOND])
    assert other.titles == ["[CRITICAL] cpu: 2 firing"]


def test_groups_can_follow_a_label_across_monitors(office, chat):
    office.apply(chat.receiver(), routes="{to: slack, group_by: host}")
    office.take(finding("a"), finding("a", name="disk"), finding("b"))
    office.run("1m")
    assert sorted(chat.titles) == ["[CRITICAL] cpu, disk: 2 firing", "[CRITICAL] cpu: host=b"]


def test_a_warning_is_told_once_it_escalates(office, chat):
    office.take(finding(severity="warning"))
    office.run("1m")
    assert (chat.titles, office.why()) == ([], "It is a warning, and its routes take only what is critical.")
    office.take(finding(kind="escalated"))
    office.run("1m")
    assert (chat.titles, office.alert().deliveries[0].findings_told) == ([FIRED], 2)


def test_a_warning_that_escalates_and_ends_in_one_breath_is_told(office, chat):
    office.take(finding(severity="warning"))
    office.take(finding(kind="escalated"), finding(kind="resolved"))
    office.run("1m")
    assert "web-b is higher.\nweb-b is back to normal." in chat.texts[0]


def test_an_escalation_cuts_a_warnings_long_wait_short(office, chat):
    office.apply(chat.receiver(), routes="{to: slack, severity: warning, group_wait: 1h}, {to: slack}")
    office.take(finding(severity="warning"))
    office.run("1m")
    office.take(finding(kind="escalated"))
    office.run("5s")
    assert chat.titles == [FIRED]


def test_an_open_incident_is_repeated_until_it_is_acknowledged_and_again_if_it_gets_worse(office, chat):
    office.apply(chat.receiver(), routes="{to: slack, severity: warning}")
    office.take(finding(severity="warning"))
    office.run("9h")
    request = {"alerts": {"id": incident_of("web-b")[:8]}, "by": "ops", "note": "On it"}
    assert [office.call("Acknowledge", **request).count for _ in range(2)] == [1, 0]
    office.run("1d")
    assert "Acknowledged by ops: On it." in chat.texts[-1]
    office.take(finding(kind="escalated"))
    office.run("5h")
    office.take(finding(kind="resolved"))
    office.run("1d")
    flags = ["WARNING", "STILL WARNING", "STILL WARNING", "ACKNOWLEDGED", "CRITICAL", "STILL CRITICAL", "RESOLVED"]
    assert chat.titles == [f"[{flag}] cpu: host=web-b" for flag in flags]
    with pytest.raises(NotReady, match="has ended"):
        office.call("Acknowledge", **request)


def test_a_critical_incident_that_swings_is_told_again_after_its_acknowledgement(office, chat):
    office.apply(chat.receiver())
    office.take(finding(severity="warning"), finding(kind="escalated"))
    office.run("1h")
    office.call("Acknowledge", alerts={"id": incident_of("web-b")})
    office.run("1h")
    swing = finding(kind="escalated")
    swing.id, swing.summary = "swing", "It has swung."
    office.take(swing)
    office.run("1h")
    assert chat.titles == [f"[{flag}] cpu: host=web-b" for flag in ("CRITICAL", "ACKNOWLEDGED", "CRITICAL")]
    assert "It has swung." in chat.texts[-1]


def test_an_incident_closed_by_hand_is_resolved_once(office, chat):
    office.take(finding(), finding(name="disk"))
    office.run("1m")
    assert office.call("CloseAlerts", alerts={"match": {"names": ["cpu"]}}, by="ops", note="Host is gone").count == 1
    office.run("1m")
    office.take(finding(kind="resolved"))
    office.run("1m")
    assert chat.titles[2:] == [RESOLVED]
    assert "Closed by ops: Host is gone." in chat.texts[2]


def test_new_routes_apply_to_open_incidents_and_whoever_was_told_hears_the_end(office, chat, start):
    other = start(Slack)
    office.take(finding())
    office.run("1m")
    office.take(finding("late"))
    office.apply(chat.receiver(), other.receiver("new"), routes="{to: new, repeat_every: never}")
    office.run("1d")
    office.take(finding(kind="resolved"), finding("late", "resolved"))
    office.run("1m")
    assert chat.titles == [FIRED, RESOLVED]
    assert other.titles == ["[CRITICAL] cpu: 2 firing", "[RESOLVED] cpu: 2 resolved"]


def test_an_incident_that_is_routed_again_during_a_send_is_not_taken_for_told(office, chat, monkeypatch):
    office.take(finding("a"), finding("b"))
    office.apply(chat.receiver(), routes="{to: slack, match: {labels: {host: a}}}")

    def serve_slowly(request):
        monkeypatch.undo()
        office.apply(chat.receiver())
        return chat.serve(request)

    monkeypatch.setattr(chat, "serve", serve_slowly)
    office.run("1m")
    assert chat.titles == ["[CRITICAL] cpu: host=a", "[CRITICAL] cpu: host=b"]


def test_an_incident_that_nobody_was_told_of_says_why(office, chat):
    office.apply()
    office.take(finding(), finding(kind="resolved"))
    assert office.why() == "There are no receivers."
    office.apply(
        chat.receiver(), routes="{to: slack, match: {names: disk}}", rest="digests: [{name: daily, to: slack}]"
    )
    assert office.why() == "No route matches it. It goes into the digest daily."
    office.apply(chat.receiver())
    assert office.why().startswith("No route took it when it came")


def test_an_incident_is_found_by_the_start_of_its_id_or_of_a_findings(office):
    office.take(*(finding(f"u{number}", "match") for number in range(1000)), finding(), finding(kind="resolved"))
    for id in (incident_of("web-b")[:8], finding(kind="resolved").id, finding().id[:10]):
        assert office.call("GetAlert", id=id).alert.incident == incident_of("web-b")
    starts = [incident_of(f"u{number}")[:4] for number in range(1000)]
    with pytest.raises(InvalidInput, match="More than one"):
        office.call("GetAlert", id=max(starts, key=starts.count))
    with pytest.raises(NotFound, match="no incident or finding"):
        office.call("GetAlert", id="nothing")


def test_only_what_has_ended_and_is_owed_to_nobody_expires(office, chat):
    office.take(finding("open"), finding("told", "match"))
    office.run("1m")
    office.take(finding("owed", "match"))
    expire(office.store, office.now + DAY)
    alerts = office.call("ListAlerts", view="ALERT_VIEW_ALL").alerts
    assert [alert.record.findings[0].labels["host"] for alert in alerts] == ["open", "owed"]


def test_no_match_of_a_flood_expires_while_it_waits(office, chat):
    office.take(*(finding(f"u{number}", "match") for number in range(30)))
    expire(office.store, office.now + DAY)
    office.run("1m")
    assert (chat.texts[0].count("matched"), office.why("u29")) == (5, "sent:")
    expire(office.store, office.now + DAY)
    assert not office.call("ListAlerts", view="ALERT_VIEW_ALL").alerts


def test_a_digest_reports_the_periods_incidents_and_warnings_once(office, chat):
    digests = "digests: [{name: morning, to: slack, days: [tue, wed, thu], at: '08:00', timezone: Europe/Berlin, "
    office.apply(chat.receiver(), routes="{to: slack, match: {names: no}}", rest=digests + "match: {names: '!noisy'}}]")
    office.run("1s")
    office.take(finding("a", severity="warning"), finding("b"), finding("b", "resolved"), finding("c", name="noisy"))
    office.take(*(finding(f"u{number}", "match", name="takeover") for number in range(30)))
    office.run("1d6h59m")
    assert chat.titles == []
    office.run("1m")
    office.restart()
    office.run("1m")
    assert chat.titles == ["[DIGEST] morning: 31 critical, 1 warning, 1 still open"]
    assert "cpu: 1 critical, 1 warning, 1 still open\nThe worst: b is high.\nb is back to normal." in chat.texts[0]
    office.take(finding("a", "resolved", severity="warning"))
    # Two are missed, and one message stands for both.
    office.now += 2 * DAY + MINUTE
    office.run("1m")
    office.run("5d")
    assert chat.titles[1:] == ["[DIGEST] morning: 1 warning", "[DIGEST] morning: no incidents"]
