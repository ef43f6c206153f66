"""What an event's field may be called."""

from askew.errors import InvalidInput

LONGEST_NAME = 255


def check_field_name(name: str) -> None:
    if not 0 < len(name) <= LONGEST_NAME or name == "timestamp":
        raise InvalidInput(f"A field's name must be 1 to {LONGEST_NAME} characters long, and not 'timestamp'.")
    if is_pattern(name):
        raise InvalidInput(f"A field cannot be called {name!r}. Rename it.")


def is_pattern(name: str) -> bool:
    """Say whether polars would take a column's name for a pattern of names."""
    return name == "*" or (name.startswith("^") and name.endswith("$"))
