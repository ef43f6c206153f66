"""The kernels that read senders' bytes, against protobuf's own parser and a dictionary."""

from contextlib import suppress

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from askew.errors import InvalidInput
from askew_ingest.protocols import keys, spans
from askew_ingest.protocols.spans import FIXED64, VARINT, Spans, tag
from tests.support.fuzzing import checking_bounds
from tests.support.protocols import WriteRequest, series

SAMPLES = st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False)), max_size=4)


def read(body):
    timeseries, _ = Spans.whole(body).fields(tag(1))[0].each("series")
    samples, owners = timeseries.fields(tag(2))[0].each("samples")
    values, times = samples.fields(tag(1, FIXED64), tag(2, VARINT))
    return owners.tolist(), times.integers.tolist(), values.doubles.tobytes()


def read_slowly(body):
    rows = [(at, one) for at, each in enumerate(WriteRequest.FromString(body).timeseries) for one in each.samples]
    values = np.array([one.value for _, one in rows])
    return [at for at, _ in rows], [one.timestamp for _, one in rows], values.tobytes()


@given(st.lists(st.tuples(st.text(max_size=200), SAMPLES), max_size=5))
def test_messages_read_as_protobuf_reads_them(given):
    body = WriteRequest(timeseries=[series(*one) for one in given]).SerializeToString()
    assert read(body) == read_slowly(body)


@pytest.fixture
def checked_indexes():
    with checking_bounds(spans, keys):
        yield


def test_damaged_bytes_are_refused_or_read_alike_and_never_overrun(checked_indexes):
    random, refused, agreed = np.random.default_rng(1), 0, 0
    sound = WriteRequest(timeseries=[series("cpu", [(-1, 1.5), (2**40, 2)], host="a")] * 2).SerializeToString()
    for _ in range(4000):
        body, at = bytearray(sound), random.integers(len(sound))
        body[at : at + random.choice([0, 1, 1000])] = random.choice([random.bytes(1), b"\xff" * 9 + b"\x01", b"\x7f"])
        try:
            found = read(bytes(body))
        except InvalidInput:
            refused += 1
            continue
        # Protobuf also looks inside the labels.
        with suppress(DecodeError):
            assert found == read_slowly(bytes(body))
            agreed += 1
    assert min(refused, agreed) > 300


@pytest.mark.parametrize("all_collide", [False, True])
def test_keys_are_numbered_as_by_a_dictionary(checked_indexes, monkeypatch, all_collide):
    if all_collide:
        monkeypatch.setattr(keys, "_ODD", 0)
    random, table, expected = np.random.default_rng(2), keys.Keys(), {}
    data = random.choice(np.array([0, 0, 0, 255], np.uint8), 60)
    for count in (0, 1, 5, 300, 20, 1000):
        starts, ends = np.sort(random.integers(0, len(data) + 1, (2, count)), axis=0)
        given, owners = Spans(data, starts, ends), random.integers(0, 2, count)
        numbers = [expected.setdefault((owners[row], given.bytes_at(row)), len(expected) + 1) for row in range(count)]
        assert table.number(given, owners).tolist() == numbers
