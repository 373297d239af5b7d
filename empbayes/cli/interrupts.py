"""Ctrl-C ends the process at once, and leaves no file behind.

A KeyboardInterrupt would wait for the native call in progress and for the worker threads, and imports
and DuckDB turn it into other errors. So a thread hears the signal, removes the drafts and exits.
"""

import os
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_scratch: list[Path] = []
_stopping = threading.RLock()


@contextmanager
def removed_if_stopped(folder: Path) -> Iterator[None]:
    _scratch.append(folder)
    try:
        yield
    finally:
        with _stopping:  # errors caused by the removal wait here for the exit, unreported
            _scratch.remove(folder)


@contextmanager
def stopping_at_once() -> Iterator[None]:
    numbers = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="empbayes-"))
        stack.enter_context(removed_if_stopped(Path(folder)))
        # Every library's temporary files then lie where they can be removed.
        stack.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = folder
        listener, ringer = socket.socketpair()
        stack.enter_context(ringer).setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(ringer.fileno()))
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, lambda heard, _: _stop(heard)))
        threading.Thread(target=_listen, args=(listener, numbers), daemon=True).start()
        yield


def _listen(listener: socket.socket, numbers: list[signal.Signals]) -> None:
    with listener:
        while heard := listener.recv(1):
            if heard[0] in numbers:
                _stop(heard[0])


def _stop(number: int) -> None:
    with _stopping:
        for folder in _scratch * 2:  # twice, since the work may add a file during the first removal
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            os.write(2, b"empbayes: interrupted\n")
        os._exit(128 + number)
