"""Helpers that measure CPU time. Wall time is never used, so load does not change a result."""

import signal
import time


def measure_cpu_seconds(function, *arguments, timeout_seconds=20):
    """Return the CPU time of one call, which is interrupted after `timeout_seconds` of it."""

    def raise_timeout(*_):
        raise KeyboardInterrupt("CPU timeout")

    previous_handler = signal.signal(signal.SIGPROF, raise_timeout)
    start_time = time.thread_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, timeout_seconds)
        function(*arguments)
    except KeyboardInterrupt as error:  # `Filter` would catch an `Exception`
        if not error.args:
            raise
        return float("inf")
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)
    return time.thread_time() - start_time


def is_superlinear(function, create_input, size, min_seconds, timeout_seconds):
    """Whether 10 * `size` takes over `min_seconds`, and over 40 times as long as `size`.

    Linear time gives a ratio of 10, and quadratic time 100. It must hold three times in a row,
    unless the larger input exceeds `timeout_seconds`.
    """
    large_input = create_input(10 * size)
    for _ in range(3):
        large_seconds = measure_cpu_seconds(function, large_input, timeout_seconds=timeout_seconds)
        if large_seconds == float("inf"):
            return True
        if large_seconds < min_seconds:
            return False
        if large_seconds < 40 * measure_cpu_seconds(function, create_input(size)):
            return False
    return True
