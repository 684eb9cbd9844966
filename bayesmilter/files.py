"""Write a file so that it is either whole or as it was, and take turns at that."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from bayesmilter.errors import CannotWriteError


def write_whole(path: Path, content: bytes, mode: int = 0o600, is_cache: bool = False) -> None:
    with written_whole(path, mode, is_cache) as file:
        file.write(content)


@contextmanager
def written_whole(path: Path, mode: int = 0o600, is_cache: bool = False) -> Iterator[IO[bytes]]:
    """Replace `path` atomically and durably. With `is_cache`, a power failure may undo that."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            with open(path, "wb") as file:
                yield file
            return
        path = path.resolve()
        partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
                partial.replace(path)
                if not is_cache:
                    _sync_rename(path.parent, file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise CannotWriteError(
            f"cannot write {path}: {error.strerror}; choose another place"
        ) from None


def _sync_rename(directory: Path, renamed_file: IO[bytes]) -> None:
    try:
        _sync_directory(directory)
    except PermissionError:
        # `directory` is write-only. Journaling file systems commit a rename with the file's inode.
        os.fsync(renamed_file.fileno())


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # the file system has no fsync for directories
            raise
    finally:
        os.close(descriptor)


def create_directory(directory: Path, mode: int = 0o700) -> None:
    """Durably create `directory` with `mode`, and its missing parents with the default mode."""
    if not directory.is_dir():
        create_directory(directory.parent, 0o777)
        directory.mkdir(mode, exist_ok=True)
        with suppress(PermissionError):  # the parent is write-only
            _sync_directory(directory.parent)


@contextmanager
def turn_at(path: Path) -> Iterator[None]:
    """Wait until no other process is writing that file, and clear up after one that was killed."""
    create_directory(path.parent)
    with open(path.with_name(f".{path.name}-lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for partial in path.parent.glob(f".{path.name}.*"):
            partial.unlink()
        yield
