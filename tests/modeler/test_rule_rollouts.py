"""Rules take the same path as monitors."""

import time

import numpy as np
import pytest

from askew.data.tables import time_column
from askew.data.time import SECOND, to_datetime
from askew.engine.companion import lot_of
from askew.errors import InvalidInput, NotReady
from tests.support.stack import eventually

START = (time.time_ns() // SECOND - 7200) * SECOND
USERS = [f"u{number}" for number in range(60)]


def rules(limit, rest=""):
    return f"rules: [{{name: r, events: s, by: u, close: writer, stat: {{of: x, over: 1h}}, when: '{limit}'}}{rest}]"


STRICT, LOOSE = rules("x > 100 and count > 0"), rules("x > 10 and count > 0")


def write(stack, second, values, users=USERS):
    rows = {"timestamp": time_column(np.full(len(users), START + second * SECOND)), "u": users, "x": values}
    stack.client.write_events("s", rows, complete_until=to_datetime(START + (second + 1) * SECOND))
    stack.catch_up()


def in_step(stack):
    """Wait until a companion has read its history."""
    engine = stack.servicers["detector"].pipeline.engine
    eventually(lambda: all(one.is_in_step for one in engine.rule_companions.values()))


def told(stack, second):
    found = [one for one in stack.client.findings("r") if one.time == to_datetime(START + second * SECOND)]
    return sorted((one.labels["u"], one.version) for one in found)


def file_of(stack, text):
    (stack.folder / "new.yml").write_text(text)
    return stack.folder / "new.yml"


@pytest.fixture
def client(stack):
    stack.start().apply(STRICT)
    write(stack, 0, 1)
    eventually(lambda: not stack.detector_status().rules[0].warming)
    return stack.client


def test_a_rule_goes_through_shadow_canary_promotion_and_rollback_and_restarts(stack, client):
    [rollout] = client.shadow_changes(file_of(stack, LOOSE)).started
    assert (rollout.version, rollout.companion, rollout.role) == (1, 2, "shadow")
    in_step(stack)
    write(stack, 10, [20, 200], USERS[:2])
    assert told(stack, 10) == [("u1", 1)]
    found = eventually(lambda: (one := client.compare("r")).verdict.incidents == 2 and one)
    assert [[one.labels["u"] for one in side] for side in (found.gained, found.lost, found.same)] == [
        ["u0"],
        [],
        ["u1"],
    ]

    client.canary("r", 2, 0.5)
    stack.servicers["detector"].pipeline.checkpoint()
    write(stack, 20, 200)
    stack.restart("detector")
    write(stack, 21, 200)
    by_lot = sorted((user, 2 if lot_of("r", (user,)) < 0.5 else 1) for user in USERS)
    assert told(stack, 20) == told(stack, 21) == by_lot
    assert {version for _, version in by_lot} == {1, 2}

    assert client.promote("r", 2).role == "standby"
    assert not stack.detector_status().rules[0].warming
    write(stack, 30, [20], USERS[:1])
    assert client.rollback("r").version == 1
    stack.restart("detector")
    write(stack, 40, [20, 200], USERS[:2])
    assert (told(stack, 30), told(stack, 40)) == ([("u0", 2)], [("u1", 1)])
    assert [version.state for version in client.versions("r")] == ["live", "retired"]


def test_a_rule_that_floods_is_withdrawn_but_not_for_an_attack_that_both_see(stack, client):
    client.shadow_changes(file_of(stack, LOOSE))
    client.promote("r", 2)
    in_step(stack)
    # The looser rule sees it a minute sooner.
    for second, value in ((10, 20), (70, 200), (130, 1), (190, 1), (250, 1)):
        write(stack, second, value)
    verdict = eventually(lambda: [one for one in client.rollout("r").verdicts if one.windows == 300])[0]
    assert (verdict.incidents, verdict.baseline_incidents, verdict.unexplained) == (120, 60, 0)
    for second in (310, 370, 430):
        write(stack, second, 20)
    assert eventually(lambda: client.rollout("r").withdrawal).version == 2
    eventually(lambda: stack.detector_status().rules[0].version == 1)


def test_applying_the_same_file_again_undoes_no_rollback(stack, client):
    stack.apply(LOOSE)
    client.rollback("r")
    assert stack.apply(LOOSE)["unchanged"] == ["r"]
    write(stack, 10, [20, 200], USERS[:2])
    assert eventually(lambda: told(stack, 10)) == [("u1", 1)]


def test_a_rule_is_backtested_with_its_marks_and_nothing_is_sent(stack, client):
    write(stack, 10, [20, 200, 300], USERS[:3])
    real, false = client.findings("r")
    client.mark(real.incident, "real")
    client.mark(false.incident, "false")
    chained = ", {name: after, findings: r, by: u, when: 'true'}, {name: idle, events: none, when: 'true'}"
    preview = client.preview(file_of(stack, rules("x between 10 and 250 and count > 0", chained)))
    changed, after = preview.backtests
    sides = (changed.gained, changed.lost, changed.same, after.gained)
    assert [[one.labels["u"] for one in side] for side in sides] == [["u0"], ["u2"], ["u1"], ["u1", "u2"]]
    assert after.weekly == pytest.approx(2)
    assert (changed.accuracy.precision, changed.baseline_accuracy.precision, changed.accuracy.recall) == (1, 0.5, 1)
    assert "No events of none" in preview.untested["idle"]
    # The statistics are those that the rule had by then.
    assert len(client.backtest("r", since=to_datetime(START + 5 * SECOND)).gained) == 2
    assert (len(list(client.findings())), len(client.versions("r")), client.jobs()) == (2, 1, [])


def test_a_rule_moves_between_names_and_steps_that_cannot_be_taken_say_why(stack, client, tmp_path):
    stack.apply(rules("x > 100 and count > 0", ", {name: twin, findings: r, when: 'true'}"))
    for name in ("r", "twin"):
        client.export_version(name, 1, tmp_path / name)
    imported = client.import_version("twin", tmp_path / "r")
    assert (imported.state, imported.spec["when"]) == ("candidate", "x > 100 and count > 0")
    assert client.import_version("r", tmp_path / "r").version == 1
    with pytest.raises(InvalidInput, match="another `by` or a further input"):
        client.canary("twin", imported.version)
    client.shadow("twin", imported.version)
    write(stack, 10, [200], USERS[:1])
    eventually(lambda: client.compare("twin").gained)
    with pytest.raises(InvalidInput, match="go round in a circle"):
        client.import_version("r", tmp_path / "twin")
    (tmp_path / "r").write_bytes((tmp_path / "r").read_bytes().replace(b"x > 100", b"x > 999"))
    with pytest.raises(InvalidInput, match="do not match its hash"):
        client.import_version("r", tmp_path / "r")
    with pytest.raises(NotReady, match="no earlier version"):
        client.rollback("r")
