"""Turns a terminating signal into an exception, so that an unfinished output is removed."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_NOT_TERMINATING = {
    *(signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH),
    *(signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
}
# A handler that returns from a fault runs the faulting instruction again, without end.
_NOT_CATCHABLE = {signal.SIGKILL, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGSEGV}


class Terminated(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextmanager
def raising_terminated() -> Iterator[None]:
    """A signal that is ignored, as under nohup, or that has a handler, is left as it is."""
    is_ending = False

    def end(number: int, _: object) -> None:
        nonlocal is_ending
        if not is_ending:  # a second signal must not interrupt the cleanup
            is_ending = True
            raise Terminated(number)

    before = {
        number: signal.signal(number, end)
        for number in signal.valid_signals() - _NOT_TERMINATING - _NOT_CATCHABLE
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
