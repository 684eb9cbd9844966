"""Child processes that cannot outlive their parent."""

import os
import signal

_PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int, by: signal.Signals = signal.SIGKILL) -> None:
    """Call this in the child. Ctrl-C is left to the parent, which decides how its children end."""
    import ctypes

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(by))
    if os.getppid() != parent:  # it died too early for the kernel to tell us
        os._exit(1)
