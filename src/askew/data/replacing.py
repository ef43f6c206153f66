"""Writing a user's file all at once, so that a failure leaves the old one as it was."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from askew.errors import AskewError, InvalidInput


def check_place(path: Path) -> None:
    """Raise now what `replacing` would raise after the work is done."""
    with _explaining(path):
        # What a link points to is replaced, and not the link.
        folder = (Path(os.path.realpath(path)) if path.is_symlink() else path).parent
        if not folder.is_dir():
            raise InvalidInput(f"Cannot write {path}: there is no folder {folder}. Create it first.")
        if path.is_dir():
            raise InvalidInput(f"{path} is a folder. Name a file to write.")
    if not os.access(folder, os.W_OK):
        raise InvalidInput(f"You may not write in the folder {folder}. Choose another.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a draft in a folder of its own. Once it is written, it takes the place and the permissions of `path`."""
    check_place(path)
    target = path.resolve()
    with _explaining(path), TemporaryDirectory(prefix=".askew-", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except AskewError:  # What is being written may come from a service, and Unavailable is an OSError too.
        raise
    except OSError as error:
        cause = error.strerror or error
        raise InvalidInput(f"Cannot write {path}: {cause}. Check the disk and the folder's permissions.") from None
