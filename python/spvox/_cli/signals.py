"""An interrupt ends the command at once, even within a model, unless a draft must be removed."""

import signal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType

_ENDINGS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def _handled(handler: Callable[[int, FrameType | None], None] | signal.Handlers) -> Iterator[None]:
    with ExitStack() as stack:
        for number in _ENDINGS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def ending_at_once() -> AbstractContextManager[None]:
    """Scratch files have no names, so they end with the process."""
    return _handled(signal.SIG_DFL)


@contextmanager
def unwinding_first() -> Iterator[None]:
    received: list[int] = []

    def unwind(number: int, _: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    try:
        with _handled(unwind):
            yield
    finally:
        if received:  # a library may have turned the exception into one of its own
            signal.raise_signal(received[0])
