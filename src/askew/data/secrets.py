"""Settings that may be secret, from the environment or from files. No error here repeats a value, or a path."""

import os
import re
from pathlib import Path

from askew.errors import InvalidInput

SECRETS_FILE = "ASKEW_SECRETS_FILE"
_LARGEST_FILE = 1 << 20
_LINE = re.compile(r"""(?:export\s+)?(\w+)=(["']?)(.*)\2""")


def secret(name: str) -> str:
    """Give the setting NAME, or the text of the file that NAME_FILE names. Empty if neither is set."""
    value, path = setting(name), setting(f"{name}_FILE")
    if not path:
        return value
    if value:
        raise InvalidInput(f"Both {name} and {name}_FILE are set. Unset one.")
    return read_file(path, f"{name}_FILE")


def setting(name: str) -> str:
    """Give the environment's variable, or else that line of the secrets file."""
    if value := os.environ.get(name):
        return value
    path, values = os.environ.get(SECRETS_FILE), {}
    for number, line in enumerate(map(str.strip, read_file(path, SECRETS_FILE).splitlines() if path else ()), 1):
        if match := _LINE.fullmatch(line):
            values[match[1]] = match[3]
        elif line and not line.startswith("#"):
            raise InvalidInput(f"Line {number} of the file that {SECRETS_FILE} names is not NAME=VALUE.")
    return values.get(name, "")


def read_file(path: str | os.PathLike[str], named_by: str) -> str:
    """An empty file is an error, since taking it for no setting would turn a safeguard off."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "It is not UTF-8 text"
        raise InvalidInput(f"Cannot read the file that {named_by} names. {cause}.") from None
    if not text.strip() or len(text) > _LARGEST_FILE:
        raise InvalidInput(f"The file that {named_by} names is empty, or larger than 1 MiB.")
    return text.rstrip("\n")
