"""Whether the directories that reports pass through can take one. A check yields problems."""

import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bayesmilter.settings import Settings

_MIN_FREE_MEBIBYTES = 4
_GROUP_WRITE_BITS = stat.S_IWGRP | stat.S_IXGRP
_REMEDY = "run `bayesmilter setup` again with --apply"


def check_spool(settings: Settings) -> Iterator[str]:
    directory = settings.spool_folder
    if not (settings.daemon.spool or directory.exists()):
        return  # only the daemon writes to the default spool, and it creates that on first use
    try:
        os.scandir(directory).close()
        yield from _check_free_space(directory)
        # The setgid bit marks a spool that is shared with Dovecot's users, through its group.
        status = directory.stat()
        if status.st_mode & stat.S_ISGID and ~status.st_mode & _GROUP_WRITE_BITS:
            mode = stat.S_IMODE(status.st_mode)
            yield f"its group cannot write to the spool {directory}: the mode is {mode:o}, not 2730"
        elif status.st_mode & stat.S_ISGID and not _is_in_group(status.st_gid):
            yield f"the daemon is not in the group {status.st_gid} of {directory}; {_REMEDY}"
    except OSError as error:
        yield f"it cannot use {directory}: {error.strerror}; {_REMEDY}"


def check_temporary_directory(settings: Settings) -> Iterator[str]:
    """Large messages are buffered there."""
    try:
        if settings.listeners:
            yield from _check_free_space(Path(tempfile.gettempdir()))
    except OSError as error:
        yield f"it cannot write a temporary file: {error.strerror}"


def _check_free_space(directory: Path) -> Iterator[str]:
    """Blocks reserved for root do not count. Raises `OSError` if a test write fails."""
    usage = os.statvfs(directory)
    if usage.f_blocks and usage.f_bavail * usage.f_frsize < _MIN_FREE_MEBIBYTES << 20:
        yield f"the disk of {directory} is full: less than {_MIN_FREE_MEBIBYTES} MiB is free"
        return
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        file.write(b"\0")


def _is_in_group(group_id: int) -> bool:
    return os.geteuid() == 0 or group_id in (os.getegid(), *os.getgroups())
