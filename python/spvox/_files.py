"""Writing a file without putting an earlier one at risk."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def require_replaceable(path: Path) -> None:
    if path.exists() and not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise PermissionError(errno.EACCES, "it is read-only; choose another name", str(path))


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Gives a file beside `path`, and renames it unless the block fails. A link is followed, a
    device written to, and an earlier file's permissions kept. Raises `OSError`."""
    if Path(path).exists() and not Path(path).is_file():
        with Path(path).open("wb") as device:
            yield device
        return
    require_replaceable(Path(path))
    target = Path(path).resolve()
    draft = target.with_name(f".spvox-{secrets.token_hex(8)}.partial")
    try:
        with draft.open("x+b") as file:
            if target.exists():
                shutil.copymode(target, draft)  # before the contents, which may be private
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: str | os.PathLike[str], contents: bytes) -> None:
    with replacing(path) as file:
        file.write(contents)
