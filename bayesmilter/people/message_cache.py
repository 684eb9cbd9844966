"""Compute a value once for a message, however many recipients the message has."""

from collections.abc import Callable
from functools import wraps
from weakref import WeakKeyDictionary

from bayesmilter.origin import Origin


def cache_per_message[T](compute: Callable[[Origin], T]) -> Callable[[Origin], T]:
    """The result of `compute` must not refer to its `Origin`, or neither is ever freed."""
    results: WeakKeyDictionary[Origin, T] = WeakKeyDictionary()

    @wraps(compute)
    def get_result(origin: Origin) -> T:
        if (result := results.get(origin)) is None:
            result = results[origin] = compute(origin)
        return result

    return get_result
