"""Check that the daemon's user can run this installation from within the systemd sandbox."""

import os
import stat
import sys
from pathlib import Path

from bayesmilter.errors import ConfigError

# `ProtectHome` and `PrivateTmp` in bayesmilter.service hide these.
_HIDDEN_DIRECTORIES = ("/root", "/home", "/run/user", "/tmp", "/var/tmp")
_REMEDY = (
    "install Python with debian/install-python, and then run "
    "`/opt/bayesmilter-python/bin/python3 -m venv /opt/bayesmilter` and `pip install .` there"
)


def check_installation() -> None:
    """Raise `ConfigError` if the daemon could not reach the interpreter, its library or ours."""
    for path in (sys.executable, sys.base_prefix, sys.prefix, Path(__file__).parent):
        check_path(Path(path))


def check_path(path: Path) -> None:
    """Raise `ConfigError` if `path`, or a symbolic link on the way, is hidden or private."""
    for hidden_directory in _HIDDEN_DIRECTORIES:
        if path.is_relative_to(hidden_directory):
            raise ConfigError(f"the daemon's sandbox hides {path}; {_REMEDY}")
    for component in (*reversed(path.parents), path):
        if component.is_symlink():
            target = component.parent / component.readlink() / path.relative_to(component)
            check_path(Path(os.path.normpath(target)))
            return
        if not component.stat().st_mode & stat.S_IXOTH:
            raise ConfigError(
                f"the daemon's user has no access to {component}; run `chmod -R o+rX` on it"
            )
