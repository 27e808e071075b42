"""Progress bars, stderr and signals. None of them may cause a run to lose its results."""

import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tqdm import tqdm

GRACE_PERIOD_SECONDS = 3.0  # the time to save a run after an interrupt


def is_notebook() -> bool:
    """Return whether this code runs in a Jupyter kernel. IPython is never imported here."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def create_progress_bar(enabled: bool, **kwargs: Any) -> Any:
    """Return a bar that shows only on a terminal or in a notebook, since it would flood a log."""
    is_interactive = is_notebook()
    with suppress(AttributeError, ValueError):  # stderr is closed
        is_interactive = is_interactive or sys.stderr.isatty()
    return tqdm(**kwargs, leave=False, disable=not (enabled and is_interactive))


def print_to_stderr(message: object) -> None:
    """Print to stderr, unless it is closed."""
    with suppress(OSError, ValueError):
        print(message, file=sys.stderr)


@contextmanager
def debounce_interrupts() -> Iterator[None]:
    """Raise KeyboardInterrupt on Ctrl-C as usual, but ignore another during the grace period."""
    last_interrupt_time = -math.inf

    def handle_signal(*_: object) -> None:
        nonlocal last_interrupt_time
        if time.monotonic() > last_interrupt_time + GRACE_PERIOD_SECONDS:
            last_interrupt_time = time.monotonic()
            raise KeyboardInterrupt

    with ExitStack() as exit_stack:
        for signum in signal.SIGINT, signal.SIGTERM:
            has_default_handler = signal.getsignal(signum) is signal.default_int_handler
            if has_default_handler and threading.current_thread() is threading.main_thread():
                previous_handler = signal.signal(signum, handle_signal)
                exit_stack.callback(signal.signal, signum, previous_handler)
        yield
