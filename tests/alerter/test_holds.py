"""Silences, maintenance times and inhibitions."""

import pytest

from askew.data.patterns import compile_pattern, literal
from askew.data.time import HOUR, SECOND, format_time, parse_time, stamp
from askew.errors import InvalidInput, NotFound
from askew.specs.schedules import latest_start
from askew.v1.routing_pb2 import Maintenance
from tests.alerter.office import finding
from tests.support.timeline import MONDAY

INHIBITION = "inhibitions: [{when: {names: down}, equal: host}]"


def test_a_silence_holds_what_is_open_until_it_ends_and_drops_what_ends_meanwhile(office, chat):
    office.take(finding("web-a"))
    assert office.silence("1h", labels={"host": "web-*"}).open_incidents == 1
    office.take(finding("web-b"), finding("web-c", "match"), finding("db"))
    office.run("10m")
    assert office.why() == "held: Silence s1 (host=web-*, by ops) until 2026-03-02T01:00:00Z: Upgrade."
    office.take(finding("web-b", "resolved"))
    office.restart()
    office.run("1h")
    assert chat.titles == ["[CRITICAL] cpu: host=db", "[CRITICAL] cpu: host=web-a"]
    assert chat.times[1] == MONDAY + HOUR
    assert [office.why(host)[:19] for host in ("web-b", "web-c")] == ["skipped: Silence s1"] * 2
    assert not office.call("ListSilences").silences


def test_a_silence_stops_reminders_but_not_the_end_of_what_was_told(office, chat):
    office.take(finding())
    office.run("1m")
    office.silence("2d", names=["cpu"])
    office.run("1d")
    office.take(finding(kind="resolved"))
    office.run("2d")
    assert chat.titles == ["[CRITICAL] cpu: host=web-b", "[RESOLVED] cpu: host=web-b"]


def test_removing_a_silence_lets_its_incidents_go_unless_another_holds_them(office, chat):
    office.silence("1d", "first", names=["*"])
    office.silence("1d", "second", labels={"host": "a"})
    office.take(finding("a"), finding("b"))
    office.run("1m")
    for _ in range(2):
        office.call("RemoveSilence", id="first")
    office.run("5s")
    assert (chat.titles, office.why("a")[:20]) == (["[CRITICAL] cpu: host=b"], "held: Silence second")
    with pytest.raises(NotFound):
        office.call("RemoveSilence", id="third")


def test_silences_stop_their_own_part_of_a_flood_that_is_already_waiting(office, chat):
    office.take(*(finding(f"u{number}", "match") for number in range(100)))
    office.run("2s")
    office.silence("1h", "first", labels={"host": "u0|u5*"})
    office.silence("1h", "second", labels={"host": "u60|u99"})
    office.run("2h")
    assert (chat.titles, office.counts()) == (["[CRITICAL] cpu: 86 matches"], {"sent": 86, "skipped": 14})
    fates = {number: office.why(f"u{number}")[:22] for number in (0, 1, 55, 60, 61, 99)}
    first, second = "skipped: Silence first", "skipped: Silence secon"
    assert fates == {0: first, 1: "sent:", 55: first, 60: second, 61: "sent:", 99: second}


@pytest.mark.parametrize("hold", ["silence", "maintenance", "inhibition"])
def test_any_hold_that_begins_during_the_wait_stops_a_flood(office, chat, hold):
    maintenance = "maintenance: [{name: backup, match: {names: cpu}, at: '00:01', lasts: 1h}]"
    rest = {"maintenance": maintenance, "inhibition": "inhibitions: [{when: {names: down}, mute: {names: cpu}}]"}.get(
        hold, ""
    )
    office.apply(chat.receiver(), routes="{to: slack, match: {names: cpu}, group_wait: 2m}", rest=rest)
    if hold == "silence":
        office.call(
            "AddSilence", silence={"id": "a", "start": stamp(MONDAY + 60 * SECOND), "end": stamp(MONDAY + HOUR)}
        )
    office.run("1s")
    office.take(*(finding(f"u{number}", "match") for number in range(30)))
    office.run("1s")
    office.take(finding(name="down"))
    office.run("2h")
    assert (chat.titles, office.counts()) == ([], {"skipped": 30})


def test_a_silence_may_start_later(office, chat):
    office.call("AddSilence", silence={"id": "a", "start": stamp(MONDAY + HOUR), "end": stamp(MONDAY + 2 * HOUR)})
    for hour in range(3):
        office.take(finding(f"u{hour}", "match"))
        office.run("1h")
    assert chat.titles == ["[CRITICAL] cpu: host=u0", "[CRITICAL] cpu: host=u2"]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"end": stamp(MONDAY - SECOND)}, "in the future"),
        ({"id": "a b"}, "needs an id"),
        ({"note": "x" * 501}, "a note 500"),
        ({"match": {"labels": {"host": "x" * 3000}}}, "pattern of over"),
    ],
)
def test_a_bad_silence_is_refused(office, fields, problem):
    with pytest.raises(InvalidInput, match=problem):
        office.call("AddSilence", silence={"id": "a", "end": stamp(MONDAY + HOUR)} | fields)


def test_maintenance_comes_back_and_may_cross_midnight(office, chat):
    rest = "maintenance: [{name: backup, match: {names: cpu}, days: sun, at: '23:00', lasts: 2h}]"
    office.apply(chat.receiver(), rest=rest)
    office.take(finding("a"), finding("b", name="disk"))
    office.run("59m")
    assert office.why("a") == "held: Maintenance backup until 2026-03-02T01:00:00Z."
    assert office.call("GetAlerterStatus").holds == ["Maintenance backup until 2026-03-02T01:00:00Z."]
    office.run("1m")
    assert chat.titles == ["[CRITICAL] disk: host=b", "[CRITICAL] cpu: host=a"]


@pytest.mark.parametrize(
    ("days", "now", "start"),
    [
        ([], "2026-03-07T20:00Z", "2026-03-07T14:00:00Z"),
        ([], "2026-03-08T20:00Z", "2026-03-08T13:00:00Z"),
        (["last"], "2026-03-20", "2026-02-28T14:00:00Z"),
        (["31", "sat"], "2026-03-31T13:00Z", "2026-03-31T13:00:00Z"),
        (["31"], "2026-03-31T12:59Z", "2026-01-31T14:00:00Z"),
    ],
)
def test_a_schedule_follows_the_local_clock_and_calendar(days, now, start):
    schedule = Maintenance(days=days, at="9:00", timezone="America/New_York")
    assert format_time(latest_start(schedule, parse_time(now))) == start


def test_an_inhibitor_that_comes_during_the_wait_holds_its_own_host_alone(office, chat):
    office.apply(chat.receiver(), rest=INHIBITION)
    office.take(finding("a"), finding("a", name="disk"), finding("b"))
    office.run("2s")
    office.take(finding("a", name="down"))
    office.restart()
    office.run("1h")
    assert chat.titles == ["[CRITICAL] cpu: host=b", "[CRITICAL] down: host=a"]
    assert office.why("a") == f"held: Inhibited by the incident {finding('a', name='down').incident[:8]} of down."
    # The disk recovers with the host, and the CPU does not.
    office.take(finding("a", "resolved", name="down"))
    office.run("2s")
    office.take(finding("a", "resolved", name="disk"))
    office.run("1m")
    assert sorted(chat.titles[2:]) == ["[CRITICAL] cpu: host=a", "[RESOLVED] down: host=a"]


def test_incidents_do_not_inhibit_each_other(office, chat):
    office.apply(chat.receiver(), rest="inhibitions: [{when: {severities: critical}, equal: host}]")
    office.take(finding(), finding(name="disk"))
    office.run("1m")
    assert office.counts() == {"sent": 2}


def test_a_label_that_both_lack_is_not_equal(office, chat):
    office.apply(chat.receiver(), rest="inhibitions: [{when: {names: down}, equal: rack}]")
    office.take(finding("a", name="down"), finding("b"))
    office.run("1m")
    assert office.counts() == {"sent": 2}


@pytest.mark.parametrize("text", ["a*", "a|b", "!a", "[a]", "a?", "back\\slash", "two\nlines", ""])
def test_any_value_can_be_matched_exactly(text):
    fits = compile_pattern(literal(text))
    assert [other for other in (text, "a", "ab", "b", f"{text}x") if fits(other)] == [text]
