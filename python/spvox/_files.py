"""Writing a file without putting an earlier one at risk."""

import errno
import os
import secrets
import shutil
import stat
from pathlib import Path


def replace_file(path: str | os.PathLike[str], contents: bytes) -> None:
    """Fills a file beside `path`, and renames it. A link is followed, a device written to, and an
    earlier file's permissions kept. Raises `OSError`."""
    if Path(path).exists() and not Path(path).is_file():
        Path(path).write_bytes(contents)
        return
    target = Path(path).resolve()
    if target.exists() and not (
        target.stat().st_mode & stat.S_IWUSR and os.access(target, os.W_OK)
    ):
        raise PermissionError(errno.EACCES, "it is read-only; choose another name", str(path))
    draft = target.with_name(f".spvox-{secrets.token_hex(8)}.partial")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)  # before the contents, which may be private
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
