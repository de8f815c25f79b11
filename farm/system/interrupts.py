"""Ending wheelfarm with Ctrl-C or a signal."""

import signal
import time
from typing import NoReturn


def treat_stop_signals_as_ctrl_c() -> None:
    """SIGTERM and SIGHUP then stop a build's compilers and remove its scratch folders, as Ctrl-C does."""
    for stop_signal in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(stop_signal) is signal.SIG_DFL:  # under nohup, SIGHUP is to stay ignored
            signal.signal(stop_signal, signal.default_int_handler)


def wait_for_ctrl_c() -> NoReturn:
    """Block until Ctrl-C or a stop signal raises KeyboardInterrupt."""
    # The kernel may give a signal to any thread, but Python acts on it only when the main thread wakes.
    while True:
        time.sleep(0.2)
