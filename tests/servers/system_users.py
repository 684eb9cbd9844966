"""System accounts that exist only for this process's children, in a private mount namespace."""

import contextlib
import os
import subprocess
from pathlib import Path

from tests.servers.roots import ROOTS


@contextlib.contextmanager
def add_system_users(directory, uid_by_name, homeless_names=()):
    """Add accounts to /etc/passwd, and create their homes in `directory`/homes."""
    entries = ""
    for name, uid in uid_by_name.items():
        home = directory / "homes" / name
        entries += f"{name}:x:{uid}:{uid}::{home}:/bin/sh\n"
        if name not in homeless_names:
            home.mkdir(parents=True)
            os.chown(home, uid, uid)
    os.unshare(os.CLONE_NEWNS)
    subprocess.run(["mount", "--make-rslave", "/"], check=True)
    with contextlib.ExitStack() as stack:
        passwd_paths = Path("/etc/passwd"), ROOTS / "dovecot/etc/passwd"
        for index, path in enumerate(filter(Path.exists, passwd_paths)):
            copy = directory / f"passwd{index}"
            copy.write_text(path.read_text() + entries)
            subprocess.run(["mount", "--bind", copy, path], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", path], check=True)
        yield
