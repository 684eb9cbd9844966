"""A failed `setup` restores every file, and an unusable installation is refused."""

import os
import signal
from typing import NamedTuple

import pytest

from bayesmilter.errors import ConfigError
from bayesmilter.installer import sandbox, steps
from bayesmilter.installer.steps import Write
from tests.servers.basics import Server


class RaisingStep(NamedTuple):
    error: BaseException

    def carry_out(self):
        raise self.error


class SignallingStep(NamedTuple):
    signal_number: int

    def carry_out(self):
        signal.raise_signal(self.signal_number)


def get_tree_state(directory):
    return {
        path: (
            (status := path.lstat()).st_mode,
            status.st_uid,
            status.st_gid,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in directory.rglob("*")
    }


@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        (steps.run("false"), "false failed"),
        (RaisingStep(KeyError("name")), "KeyError: 'name'"),
        (SignallingStep(signal.SIGINT), "interrupted"),
        (SignallingStep(signal.SIGTERM), "interrupted"),
        (SignallingStep(signal.SIGHUP), "interrupted"),
        ("unknown group", "the group no-such-group of"),
    ],
)
def test_rollback_restores_content_mode_owner_and_links(tmp_path, failure, expected_message):
    for name, mode in (
        ("secret", 0o600),
        ("program", 0o2750),
        ("target", 0o640),
        ("edited", 0o664),
    ):
        (tmp_path / name).write_bytes(b"caf\xe9\r\n")
        if os.geteuid() == 0:
            os.chown(tmp_path / name, 1234, 5678)
        (tmp_path / name).chmod(mode)
    for name in ("deleted-link", "edited-link"):
        (tmp_path / name).symlink_to("target")
    expected_state = get_tree_state(tmp_path)
    if failure == "unknown group":
        failure = Write(tmp_path / "password", "text", 0o640, "no-such-group")
    writes = [
        *(Write(tmp_path / name, None) for name in ("secret", "program", "deleted-link")),
        *(Write(tmp_path / name, "new") for name in ("edited", "edited-link", "a/b/created")),
    ]
    previous_handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(ConfigError, match=f"{expected_message}.*; every file is as it was"):
        steps.carry_out([*writes, failure])
    assert get_tree_state(tmp_path) == expected_state
    assert signal.getsignal(signal.SIGTERM) == previous_handler


@pytest.fixture
def root_directory(monkeypatch):
    """A tree with a venv in `opt`, and a Python in `root`, which the sandbox hides."""
    with Server() as server:  # unlike `tmp_path`, its directory is accessible to other users
        for name in ("opt/venv/bin", "opt/python/bin", "root/pyenv/bin"):
            (server.folder / name).mkdir(parents=True)
            (server.folder / name / "python3").touch()
        for path in server.folder.rglob("*"):
            path.chmod(0o755)
        monkeypatch.setattr(sandbox, "_HIDDEN_DIRECTORIES", (server.folder / "root",))
        yield server.folder


def test_an_interpreter_must_be_accessible_to_other_users(root_directory):
    link = root_directory / "opt/venv/bin/python"
    link.symlink_to("../../python/bin/python3")
    sandbox.check_path(link)
    (root_directory / "opt/python").chmod(0o700)
    with pytest.raises(ConfigError, match=r"no access to .*/opt/python;"):
        sandbox.check_path(link)


@pytest.mark.parametrize(
    ("link_name", "target"),
    [
        ("opt/venv/bin/python", "{root}/root/pyenv/bin/python3"),
        ("opt/venv/bin/python", "../../../root/pyenv/bin/python3"),
        ("opt/venv/bin/python", "{root}/root/link"),
    ],
)
def test_an_interpreter_behind_a_hidden_directory_is_refused(root_directory, link_name, target):
    (root_directory / "root/link").symlink_to(root_directory / "opt/python/bin/python3")
    (root_directory / link_name).symlink_to(target.format(root=root_directory))
    with pytest.raises(ConfigError, match=r"sandbox hides .*/root/.*debian/install-python"):
        sandbox.check_path(root_directory / link_name)
