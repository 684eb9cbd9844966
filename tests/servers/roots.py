"""Run a program in one of the Debian 13 roots that tests/debian-roots makes."""

import shlex
import tempfile

from tests.servers.basics import ROOT

ROOTS = ROOT / ".venv/debian"

# The mounts and the host name are private, and end with the program. Temporary folders are shared.
_ENTER = """
root=$1 shared=$2 && shift 2 && mkdir -p "$root$shared" && hostname mx.example.org &&
for each in /dev /proc "$shared"; do mount --rbind "$each" "$root$each"; done &&
PATH=/usr/sbin:/usr/bin exec chroot "$root" "$@"
"""


def inside(root, *command):
    enter = ["unshare", "--mount", "--uts", "sh", "-c", _ENTER, "-"]
    return [*enter, str(ROOTS / root), tempfile.gettempdir(), *map(str, command)]


def write_wrappers(root, folder, *names):
    """With this folder first on the path, these programs are the root's."""
    folder.mkdir()
    for name in names:
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(inside(root, name))} "$@"\n')
        (folder / name).chmod(0o755)
