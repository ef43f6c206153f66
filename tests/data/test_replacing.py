import pytest

from askew.data.replacing import check_place
from askew.errors import InvalidInput


def test_a_link_into_a_missing_folder_is_refused_before_the_work(tmp_path):
    (tmp_path / "out.csv").symlink_to(tmp_path / "gone" / "out.csv")
    with pytest.raises(InvalidInput, match=r"there is no folder .*gone"):
        check_place(tmp_path / "out.csv")
