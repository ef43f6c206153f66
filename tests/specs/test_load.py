import pytest

from askew.data.time import DAY
from askew.errors import InvalidInput
from askew.specs import complete_monitor
from askew.specs.load import load_config
from askew.specs.templates import check_template
from askew.v1 import spec_pb2 as pb

MONITOR = "monitors:\n  - name: cpu\n    metric: cpu_usage\n    window: 10s\n"
EMAIL = "receivers:\n  - name: mail\n    email:\n      host: smtp.example.com\n      from: askew@example.com\n"


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "askew.yml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "askew.yml")

    return load


def test_defaults_are_filled_in_once_and_for_all(load):
    (spec,) = load(MONITOR + "    drivers: [orders, {metric: users, aggregate: sum, missing: zero}]").monitors
    assert (spec.lateness.seconds, spec.false_alarm_every.ToNanoseconds(), spec.aggregate) == (
        5,
        30 * DAY,
        pb.AGGREGATE_MEAN,
    )
    assert [(one.across, one.missing) for one in spec.drivers] == [
        (pb.ACROSS_MEAN, pb.MISSING_UNKNOWN),
        (pb.ACROSS_SUM, pb.MISSING_ZERO),
    ]
    assert complete_monitor(spec) == spec


@pytest.mark.parametrize("window", ["100ms", "1s", "7m", "1h", "1d", "1w", "1mo", "1y"])
def test_every_window_has_defaults_that_are_valid(load, window):
    (spec,) = load(MONITOR.replace("10s", window)).monitors
    assert complete_monitor(spec) == spec


def test_values_stay_as_they_were_written(load):
    assert load(MONITOR + "    by: [NO, 007, 1e3, on]").monitors[0].by == ["NO", "007", "1e3", "on"]


@pytest.mark.parametrize(("encoding", "ending"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_file_saved_on_windows_reads_the_same(load, encoding, ending):
    assert load(MONITOR.replace("\n", ending), encoding) == load(MONITOR)


def test_anchors_and_merges_work(load):
    config = load("monitors:\n  - &base {name: a, metric: m, window: 1m}\n  - {<<: *base, name: b}")
    assert [(spec.name, spec.metric) for spec in config.monitors] == [("a", "m"), ("b", "m")]


def test_variables_come_from_the_environment_and_are_never_parsed(load, monkeypatch):
    monkeypatch.setenv("SECRET", "a: [b")
    config = load(EMAIL + "      to: ops@example.com\n      username: $${SECRET}\n      password: ${SECRET}")
    assert (config.receivers[0].email.username, config.receivers[0].email.password) == ("${SECRET}", "a: [b")
    assert (config.receivers[0].email.port, config.routes[0].to) == (587, ["mail"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MONITOR + "    agregate: sum", r":5: monitors\[0\].agregate: .* Did you mean 'aggregate'"),
        (MONITOR + "    aggregate: avg", ":5: .*Choose from: mean, sum"),
        (MONITOR + "    lateness: 5", ":5: .*'5' is not a duration"),
        (MONITOR + "    window: 1m", "'window' twice; the second is on line 5"),
        (MONITOR + "    history: 1m", ":5: .*at least 2m20s"),
        (MONITOR + "    timezone: Mars", ":5: .*no time zone 'Mars'"),
        (MONITOR + "    drivers: [cpu_usage]", ":5: .*cannot explain itself"),
        (MONITOR + "    by: {a: b}", ":5: .*single value"),
        (MONITOR.replace("10s", "36h"), ":4: .*whole days"),
        (MONITOR.replace("    window: 10s\n", ""), ":2: .*window: is missing"),
        (MONITOR + MONITOR.removeprefix("monitors:\n"), ":5: .*'cpu' appears twice"),
        (MONITOR + "\tby: [host]", ":5: this is not valid YAML"),
        (MONITOR + "    above: 5\n    clear_above: 6", ":6: .*inside `above`"),
        (MONITOR + "    min_effect: nan", ":5: .*finite"),
        (MONITOR + "    model: threshold", ":5: .*needs `above` or `below`"),
        (MONITOR + "    checks: [stuk]", ":5: .*Did you mean 'stuck'"),
        (MONITOR + "    by: [metric]", ":5: .*cannot be the name of a label"),
        ("", "is empty"),
        ("- a", "key: value"),
        ("routes: [{to: [chat]}]", "no receiver 'chat'"),
        ("receivers: [{name: chat}]", "`slack` or `email`"),
        ("receivers: [{name: chat, slack: {webhook_url: '${UNSET_HOOK}'}}]", "UNSET_HOOK is not set"),
        (EMAIL + '      to: ["ops@example.com\\nBcc: x@example.com"]', ":6: .*not a plain address"),
        (EMAIL + "      to: [ops@example.com]\n      port: high", ":7: .*not a whole number"),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_a_way_out(load, text, message):
    with pytest.raises(InvalidInput, match=message):
        load(text)


@pytest.mark.parametrize("setting", ["webhook_url: hooks.example.com/T0PSECRET", "webhook_url:https://a/T0PSECRET"])
def test_a_bad_webhook_is_not_repeated(load, setting):
    with pytest.raises(InvalidInput) as error:
        load("receivers: [{name: chat, slack: {" + setting + "}}]")
    assert "T0PSECRET" not in str(error.value)


def laughs(first, link, levels=12):
    lines = [f"a{n}: &a{n} {link.format(', '.join([f'*a{n - 1}'] * 9))}" for n in range(1, levels)]
    return "\n".join([f"a0: &a0 {first}", *lines, f"monitors: [*a{levels - 1}]"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (laughs("[x]", "[{}]"), "over 1,000,000 values"),
        (laughs("{name: x}", "{{<<: [{}]}}"), "over 1,000,000 values"),
        (laughs("x" * 30_000, "[{}]", 4), "or 16 MiB"),
        ("monitors: &all [*all]", "an alias stands inside what it names"),
        ("monitors: [&one {<<: *one}]", "an alias stands inside what it names"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(50)), "nested over 32 deep"),
        ("monitors: " + "[" * 100_000, "nested over 32 deep"),
        ("#" * ((16 << 20) + 1), "is over 16 MiB"),
    ],
    ids=lambda given: given[:12],
)
def test_a_file_that_is_too_large_or_deep_is_refused_unread(tmp_path, text, cause):
    (tmp_path / "askew.yml").write_text(text)
    with pytest.raises(InvalidInput, match=cause):
        load_config(tmp_path / "askew.yml")


def test_a_template_cannot_double_a_text_over_and_over():
    with pytest.raises(InvalidInput, match="lists inside lists"):
        check_template("{{ " + "[" * 12 + r"'\\'" + "]|lower" * 12 + " }}")


@pytest.mark.parametrize("value", ["hunter 2!", "it's a \\ hunter", "Hunter, " * 30])
@pytest.mark.parametrize(
    "text",
    [
        EMAIL + "      to: a@example.com\n      port: ${WORD}",
        EMAIL + "      to: a@example.com\n      tls: ${WORD}",
        EMAIL + "      to: [a@example.com, '${WORD}']",
        MONITOR + "    lateness: ${WORD}",
        MONITOR + "    timezone: ${WORD}",
        MONITOR.replace("name: cpu", "name: ${WORD}"),
    ],
)
def test_an_error_shows_a_variable_and_not_its_value(load, monkeypatch, text, value):
    monkeypatch.setenv("WORD", value)
    with pytest.raises(InvalidInput, match=r"askew.yml:\d: .*'\$\{WORD\}'") as error:
        load(text)
    assert "hunter" not in str(error.value).lower()


@pytest.mark.parametrize(
    "settings",
    [
        "slack: {webhook_url: 'SCHEME://HOST/services/T0PSECRET'}",
        "alertmanager: {urls: 'SCHEME://me:T0PSECRET@HOST'}",
        "webhook: {url: 'SCHEME://T0PSECRET@HOST', secret: 0123456789abcdef}",
    ],
)
def test_a_url_that_holds_a_secret_does_not_cross_a_network_in_the_clear(load, settings):
    def receivers(scheme, host):
        return load(f"receivers: [{{name: a, {settings.replace('SCHEME', scheme).replace('HOST', host)}}}]").receivers

    assert receivers("https", "example.com")
    assert receivers("http", "127.0.0.1")
    with pytest.raises(InvalidInput, match="must be https://") as error:
        receivers("http", "example.com")
    assert "T0PSECRET" not in str(error.value)
