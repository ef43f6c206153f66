import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from askew.data.samples import Samples
from askew.data.state import Table, record_type
from askew.data.time import DAY, format_duration, parse_duration, zone_named
from askew.data.wire import pack_columns, unpack_columns
from askew.errors import InvalidInput
from askew.models import robust
from askew.v1 import samples_pb2


@given(
    st.lists(
        st.tuples(
            st.integers(-5, 2**31 - 1), st.sampled_from([0, 0, 0, 0, 0, 0, -(2**62), 7]), st.floats(allow_nan=False)
        )
    )
)
def test_samples_survive_the_wire(rows):
    columns = [
        np.array([row[position] for row in rows], kind) for position, kind in enumerate((np.int64, np.int64, float))
    ]
    message = samples_pb2.Samples()
    Samples(*columns).encode(message)
    assert list(message.values) == columns[2].tolist()
    decoded = Samples.decode(samples_pb2.Samples.FromString(message.SerializeToString()))
    assert list(zip(decoded.series, decoded.times, decoded.values, strict=True)) == rows


@given(st.lists(st.floats()), st.booleans())
def test_compression_keeps_every_bit(values, short_lived):
    column = np.array(values, float)
    assert unpack_columns(pack_columns({"a": column}, short_lived=short_lived))["a"].tobytes() == column.tobytes()


def test_a_sound_column_is_not_called_damaged_when_memory_runs_short(monkeypatch):
    def run_short(*_):
        raise MemoryError

    packed = pack_columns({"a": np.arange(100)})
    monkeypatch.setattr("askew.data.wire.standalone.simple_decompress_into", run_short)
    with pytest.raises(MemoryError):
        unpack_columns(packed)


def test_state_saved_before_a_field_was_added_still_loads():
    old, new = Table(record_type(a=np.int64), 2, a=5), Table(record_type(b=np.int8, a=np.int64), b=-1)
    new.load("t", old.save("t"))
    assert new.rows.tolist() == [(-1, 5), (-1, 5)]


@given(st.lists(st.floats(-1e9, 1e9), min_size=1), st.floats(0, 1))
def test_quantiles_agree_with_numpy(values, share):
    assert robust.quantile(np.array([[np.nan, *values]]), share)[0] == pytest.approx(
        np.quantile(values, share), abs=1e-5
    )


@pytest.mark.parametrize("text", ["10s", "5m", "1h", "91d", "1y", "1h30m", "250ms", "3mo"])
def test_durations_read_back_as_they_were_written(text):
    assert format_duration(parse_duration(text)) == text


@pytest.mark.parametrize("text", ["", "5", "-5m", "5 minutes", "1M", "101y"])
def test_anything_else_is_no_duration(text):
    assert parse_duration("1w") == 7 * DAY
    with pytest.raises(InvalidInput):
        parse_duration(text)


@pytest.mark.parametrize("name", ["localtime", "Factory", "posixrules", "posix/UTC", "right/Europe/Berlin"])
def test_the_systems_other_files_are_no_time_zones(name):
    with pytest.raises(InvalidInput, match="There is no time zone"):
        zone_named(name)


@pytest.mark.parametrize("odd_one", [12.34, -0.0, np.nan, np.inf, 1e300, 0.1 + 0.2, 2.0**63, 1e-320])
def test_decimals_are_stored_as_whole_numbers_only_if_every_bit_is_kept(odd_one):
    column = np.random.default_rng(1).normal(50, 2, 1000).round(2)
    column[1] = odd_one
    packed = pack_columns({"a": column})
    assert packed.columns[0].scale == (100 if odd_one == 12.34 else 0)
    assert unpack_columns(packed)["a"].tobytes() == column.tobytes()
