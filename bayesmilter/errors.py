"""Failures that a user can act on. Each message names the cause and the cure, on one line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


class BayesmilterError(Exception):
    exit_status = os.EX_SOFTWARE


class UsageError(BayesmilterError):
    exit_status = os.EX_USAGE


class DataError(BayesmilterError):
    exit_status = os.EX_DATAERR


class NoInputError(BayesmilterError):
    exit_status = os.EX_NOINPUT


class CannotWriteError(BayesmilterError):
    exit_status = os.EX_CANTCREAT


class ConfigError(BayesmilterError):
    exit_status = os.EX_CONFIG


class StoreError(BayesmilterError):
    """The store cannot be used just now. What was asked of it happened wholly or not at all."""

    exit_status = os.EX_TEMPFAIL


class StoreDamagedError(StoreError):
    """Stored data is corrupt or missing. `description` names it, as in "corrupt metadata"."""

    def __init__(self, description: str) -> None:
        super().__init__(f"the store has {description}; run `bayesmilter rebuild`")


@contextmanager
def detect_corruption(description: str) -> Iterator[None]:
    """Raise `StoreDamagedError` for any failure of the block, which decodes a stored value.

    Decoders fail on arbitrary bytes with many exception types, so none is listed.
    """
    try:
        yield
    except BayesmilterError, MemoryError:
        raise
    except Exception:
        raise StoreDamagedError(description) from None


class StoreLossError(StoreError):
    """The store has lost lessons that nobody took back."""

    def __init__(self, before: int, now: int) -> None:
        self.before, self.now = before, now
        left = f" and now holds {now}" if now < before else ""
        super().__init__(
            f"the store has lost lessons: it held {before}{left}; restore a dump "
            "with `bayesmilter restore --force FILE`, or go on with what is left after "
            "`bayesmilter rebuild --accept-loss`"
        )


def printable(text: str, limit: int = 300) -> str:
    """Others' text, made safe for one line of a log or a terminal."""
    text = text[:limit]
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
