import pytest

from askew.errors import InvalidInput
from askew.specs.documents import compose


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"%YAML 1.9\n---\nmonitors: []", "%YAML version"),
        (b"monitors:\n%YAML 1.9\n---\n  - name: cpu", "%YAML version"),
        (b'name: "\\U99999999"', "escape beyond Unicode"),
        (b'name: "\\U00110000"', "escape beyond Unicode"),
        (b"name: caf\xe9 au lait", "Save it as UTF-8"),
    ],
)
def test_what_the_reader_cannot_place_is_still_named(text, cause, tmp_path):
    (path := tmp_path / "askew.yml").write_bytes(text)
    with pytest.raises(InvalidInput, match=cause):
        compose(path)
