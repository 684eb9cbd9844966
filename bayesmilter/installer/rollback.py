"""Record the state of a file before `setup` changes it, and restore that state after a failure."""

import contextlib
import os
import stat
from pathlib import Path
from typing import NamedTuple

from bayesmilter.files import write_whole


class FileBackup(NamedTuple):
    path: Path
    status: os.stat_result | None  # None if `path` did not exist
    content: bytes = b""  # of a symbolic link, its target
    missing_directories: tuple[Path, ...] = ()  # innermost first

    @classmethod
    def from_path(cls, path: Path) -> FileBackup:
        """Back up `path` without following a symbolic link. Raises `OSError`."""
        if path.is_symlink():
            return cls(path, path.lstat(), os.readlink(bytes(path)))
        if path.exists():
            return cls(path, path.stat(), path.read_bytes())
        return cls(path, None, b"", tuple(parent for parent in path.parents if not parent.exists()))

    def restore_file(self) -> None:
        """Restore the content, mode and owner of `path`, or delete it if it did not exist."""
        path, status = self.path, self.status
        if status is None:
            path.unlink(missing_ok=True)
            for directory in self.missing_directories:
                with contextlib.suppress(OSError):  # another program has written a file there
                    directory.rmdir()
        elif stat.S_ISLNK(status.st_mode):
            path.unlink(missing_ok=True)
            path.symlink_to(os.fsdecode(self.content))
            os.lchown(path, status.st_uid, status.st_gid)
        else:
            if not path.exists() or path.read_bytes() != self.content:
                write_whole(path, self.content)
            set_owner_and_mode(path, status)


def set_owner_and_mode(path: Path, status: os.stat_result) -> None:
    """Give `path` the owner, group and mode in `status`."""
    os.chown(path, status.st_uid, status.st_gid)  # first, as it clears the set-id bits
    path.chmod(stat.S_IMODE(status.st_mode))
