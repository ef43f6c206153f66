import gc

import numba
import numpy as np
import pytest

from askew.data.record import with_attributes
from askew.data.state import Table, record_type


@numba.njit
def bump(record):
    record.count += record.on
    return record.count


@pytest.mark.parametrize("fields", [{"on": np.bool_, "count": np.int64}, {"count": np.int64, "on": np.bool_}])
def test_python_numba_and_the_table_share_one_record(fields):
    """Numba does not document how it finds a record's memory, so a new release of it may fail here."""
    table = Table(record_type(**fields), 1)
    view = with_attributes(table.rows[0])
    table.load("own", {"own.count": np.array([1 << 62])})
    view.on = True
    assert bump(view) == view.count == table.rows["count"][0] == (1 << 62) + 1

    del table
    gc.collect()
    assert bump(view) == (1 << 62) + 2
    with pytest.raises(AttributeError):
        view.cuont = 0
