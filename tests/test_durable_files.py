"""Files are synced in the order that makes them survive a power failure."""

import errno
import os
from pathlib import Path

import pytest

from bayesmilter.errors import CannotWriteError
from bayesmilter.files import write_whole
from bayesmilter.sources import spool
from tests import mail


@pytest.fixture
def synced_paths(monkeypatch):
    """The path of each descriptor that is passed to fsync, at the time of the call."""
    paths, fsync = [], os.fsync

    def record_fsync(descriptor):
        paths.append(Path(f"/proc/self/fd/{descriptor}").readlink())
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", record_fsync)
    return paths


def test_a_spooled_report_is_synced_with_every_new_directory(tmp_path, synced_paths):
    directory = tmp_path / "state/spool"
    spool.leave(directory, "spam", "anna", mail.spam())
    [report] = spool.waiting(directory)
    *parents, temporary_file, last_path = synced_paths
    assert parents == [tmp_path, tmp_path / "state"]
    assert temporary_file.name.startswith(f".{report.name}.")
    assert last_path == directory


def test_a_cache_file_costs_no_directory_sync(tmp_path, synced_paths):
    write_whole(tmp_path / "cache", b"content", is_cache=True)
    assert [path.parent for path in synced_paths] == [tmp_path]


def test_in_a_write_only_directory_the_renamed_file_is_synced(tmp_path, synced_paths, monkeypatch):
    open_path = os.open

    def refuse_directories(path, flags, *arguments):
        if flags & os.O_DIRECTORY:
            raise PermissionError
        return open_path(path, flags, *arguments)

    monkeypatch.setattr(os, "open", refuse_directories)
    write_whole(tmp_path / "dump", b"content")
    assert synced_paths[1:] == [tmp_path / "dump"]


def test_a_failed_directory_sync_is_an_error_unless_it_is_unsupported(tmp_path, monkeypatch):
    error_numbers = [errno.EINVAL, errno.EIO]

    def fail_for_directories(descriptor):
        if os.path.isdir(descriptor):
            error_number = error_numbers.pop(0)
            raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "fsync", fail_for_directories)
    write_whole(tmp_path / "dump", b"content")
    with pytest.raises(CannotWriteError, match="Input/output error"):
        write_whole(tmp_path / "dump", b"content")
