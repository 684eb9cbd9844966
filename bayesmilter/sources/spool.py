"""Votes and sent mail that wait in a folder, which outlasts the daemon and the store being down.

A file's name starts with the time, and ends in its kind. It holds the user's name on one line, the
folder that the message was put in on the next, and then the message. The folder's levels are parted
by `/` if its name has one, and otherwise by `.`.

`.spam`, `.ham` and `.sent` are votes. `.wrote` was put in a Sent folder, and `.submitted` has its
recipients in place of a folder. Those two need only the header.
"""

import logging
import os
import stat
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import batched, groupby
from pathlib import Path
from typing import cast

from bayesmilter.errors import CannotWriteError, DataError
from bayesmilter.files import create_directory, write_whole
from bayesmilter.learner import Learner, normalize_reporter
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.logs import describe_fault
from bayesmilter.message.headers import header_of
from bayesmilter.message.mime import MAX_MESSAGE_BYTES
from bayesmilter.people.sent import Sent
from bayesmilter.sources.folder_roles import Role, role_by_name

log = logging.getLogger(__name__)

_KINDS = {
    ".spam": (SPAM, Basis.STATED, "sieve"),
    ".ham": (HAM, Basis.STATED, "sieve"),
    ".sent": (HAM, Basis.INFERRED, "sent"),
}
_KINDS_SENT = (".wrote", ".submitted")
_BATCH = 200
_MAX_LINE = 64 << 10
_FAILED_SUFFIX = ".failed"
_MAX_FAILED_FILES = 1000
_MAX_FAILED_BYTES = 256 << 20
_MAX_STEM_LENGTH = 50  # so that the new name fits in NAME_MAX, whatever its characters


def leave(folder: Path, kind: str, user: str, raw: bytes, detail: bytes = b"") -> None:
    try:
        create_directory(folder)
    except OSError as error:
        raise CannotWriteError(
            f"cannot make {folder}: {error.strerror}; set [daemon] spool"
        ) from None
    lines = " ".join(user.split()).encode() + b"\n%s\n" % detail
    write_whole(folder / f"{time.time_ns()}.{os.getpid()}.{kind}", lines + raw)


def leave_submitted(folder: Path, user: str, recipients: Sequence[bytes], raw: bytes) -> None:
    words = (b"".join(recipient.split()) for recipient in recipients)
    leave(folder, "submitted", user, header_of(raw), b" ".join(words)[: _MAX_LINE - 1])


def waiting(folder: Path) -> list[Path]:
    return _list_files(folder, *_KINDS, *_KINDS_SENT)


def list_failed(directory: Path) -> list[Path]:
    """Return the files that could not be learned, oldest first."""
    return _list_files(directory, _FAILED_SUFFIX)


def _list_files(directory: Path, *suffixes: str) -> list[Path]:
    try:
        names = sorted(os.listdir(directory))
    except FileNotFoundError:
        return []
    return [directory / name for name in names if name[0] != "." and name.endswith(suffixes)]


def drain(folder: Path, learner: Learner) -> None:
    """A file goes only once the store has its vote.

    A file that cannot be read stays for the next call. Its `OSError` is raised after the other
    files have been learned.
    """
    read_error, has_failed_files = None, False
    for batch in batched(waiting(folder), _BATCH, strict=False):
        parsed = {}
        for path in batch:
            try:
                parsed[path] = _read(path, learner)
            except FileNotFoundError:
                pass  # another daemon process took it
            except OSError as error:
                read_error = error
            except Exception as error:
                _set_aside(path, error)
                has_failed_files = True
        # In runs, as a vote and a letter to the same sender count in their order.
        for is_vote, run in groupby(filter(None, parsed.values()), lambda x: isinstance(x, Lesson)):
            if is_vote:
                learner.cast(cast(list[Lesson], list(run)))
            else:
                learner.people.note_sent(cast(Iterable[tuple[str, Sent]], run))
        for path in parsed:
            path.unlink(missing_ok=True)
    if has_failed_files:
        _prune_failed(folder)
    if read_error:
        raise read_error


def _read(path: Path, learner: Learner) -> Lesson | tuple[str, Sent] | None:
    # Dovecot's users can write here, so a link or a pipe is not to be followed.
    if not stat.S_ISREG(path.lstat().st_mode):
        raise DataError("not a regular file")
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        user, folder = (file.readline(_MAX_LINE).decode(errors="replace").strip() for _ in "12")
        raw = file.read(MAX_MESSAGE_BYTES)
    origin = f"spool file {path}"
    if path.suffix in _KINDS_SENT:
        envelope = folder.split() if path.suffix == ".submitted" else None
        sent = learner.read_sent(raw, envelope, origin=origin)
        return (user, sent) if sent and normalize_reporter(user) == user else None
    label, basis, source = _KINDS[path.suffix]
    role = role_by_name(folder, "/" if "/" in folder else ".")
    if not raw.strip() or (label == HAM and role is not Role.MAIL):
        return None
    return learner.read(
        raw, Vote.now(normalize_reporter(user), label, basis, source), origin=origin
    )


def _set_aside(path: Path, error: Exception) -> None:
    failed_path = path.with_name(path.stem[:_MAX_STEM_LENGTH] + path.suffix + _FAILED_SUFFIX)
    path.rename(failed_path)
    cause = error if isinstance(error, DataError) else describe_fault(error)
    log.error("cannot learn from %s: %s; it is renamed to %s", path, cause, failed_path.name)


def _prune_failed(directory: Path) -> None:
    """Delete the oldest files that exceed `_MAX_FAILED_FILES` or `_MAX_FAILED_BYTES`."""
    total_bytes = 0
    for count, path in enumerate(reversed(list_failed(directory)), 1):
        with suppress(OSError):
            total_bytes += path.lstat().st_size
            if count > _MAX_FAILED_FILES or total_bytes > _MAX_FAILED_BYTES:
                path.unlink()
                log.warning("deleted %s, to limit the space that failed files take", path)
