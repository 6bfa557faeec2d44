"""What the command prints. Names from files never act on the terminal."""

import sys


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(_printable(text), flush=True)


def complain(cause: object, about: object = "") -> None:
    text = str(cause) or "out of memory"
    if isinstance(cause, OSError) and cause.filename:
        text = f"{cause.filename}: {cause.strerror}"
    text = text.removeprefix("spvox::read: ")
    subject = f"{about}: " if str(about) not in text else ""
    print(_printable(f"spvox: {subject}{text}"), file=sys.stderr, flush=True)


def megabytes(size: float) -> str:
    return f"{size / 2**20:,.0f} MB"
