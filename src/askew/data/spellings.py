"""The one way to write a series as bytes. It is compared, stored and sent in that form, with no object for a label.

>>> spelling = spelling_of("cpu", {"pod": "web-1", "host": "a", "disk": ""})
>>> spelling
b'cpu\\xffhost\\xffa\\xffpod\\xffweb-1'
>>> metric_in(spelling), labels_in(spelling)
('cpu', {'host': 'a', 'pod': 'web-1'})
>>> separated(joined([spelling, b"memory"])) == [spelling, b"memory"]
True
"""

from collections.abc import Iterable, Iterator

from askew.data.samples import Labels
from askew.v1.ingest_pb2 import ListSeriesResponse

# UTF-8 never uses these two bytes, so no text needs escaping.
_BETWEEN_PARTS, END = b"\xff", b"\xfe"
_AS_TEXT = "\udcff"
_BLANKED = bytes.maketrans(_BETWEEN_PARTS + END, b"  ")


def spelling_of(metric: str, labels: Labels) -> bytes:
    parts = [metric]
    for name in sorted(labels):
        if value := labels[name]:
            parts += name, value
    return _BETWEEN_PARTS.join(map(str.encode, parts))


def parts_in(spelling: bytes) -> list[str]:
    """Give the metric, and then each label's name and value."""
    return spelling.decode(errors="surrogateescape").split(_AS_TEXT)


def metric_in(spelling: bytes) -> str:
    return spelling.partition(_BETWEEN_PARTS)[0].decode()


def labels_in(spelling: bytes) -> dict[str, str]:
    parts = iter(parts_in(spelling))
    next(parts)
    return dict(zip(parts, parts))  # noqa: B905


def joined(spellings: Iterable[bytes]) -> bytes:
    return END.join([*spellings, b""])


def separated(spellings: bytes) -> list[bytes]:
    return spellings.split(END)[:-1]


def series_in(replies: Iterable[ListSeriesResponse]) -> Iterator[tuple[int, bytes]]:
    """Give each handle and spelling of a listing that was asked for `as_spellings`."""
    for reply in replies:
        yield from zip(reply.table.handles, separated(reply.table.spellings), strict=True)


def is_whole_text(spellings: bytes) -> bool:
    """Say whether joined spellings are UTF-8, and the last one has its end."""
    try:
        spellings.translate(_BLANKED).decode()
    except UnicodeDecodeError:
        return False
    return spellings.endswith(END)
