"""Pages of a list whose items have rising numbers."""

from collections.abc import Sized

from askew.errors import InvalidInput

_LARGEST_PAGE = 1000


def page_bounds(page_size: int, page_token: str) -> tuple[int, int]:
    """Return the number after which the page starts, and its size."""
    if page_token and not (page_token.isascii() and page_token.isdigit() and len(page_token) < 19):
        raise InvalidInput("The page token is not one that this service gave. Start again without one.")
    return int(page_token or 0), min(page_size or _LARGEST_PAGE, _LARGEST_PAGE)


def next_token(page: Sized, size: int, last_number: int) -> str:
    return str(last_number) if len(page) == size else ""
