"""Run another program. Its failure raises `ConfigError`, with the last thing that it said."""

import os
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from bayesmilter.errors import ConfigError, printable


def find(name: str) -> str | None:
    """Administrators' programs are often not on a plain user's path."""
    return shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")


def run(
    name: str,
    *arguments: str | Path,
    stdin: str = "",
    statuses: Collection[int] = (0,),
    seconds: float = 120,
) -> str:
    """A status in `statuses` other than 0 counts as success only if there was no complaint."""
    try:
        done = subprocess.run(
            [find(name) or name, *arguments],
            input=stdin,
            capture_output=True,
            errors="surrogateescape",
            timeout=seconds,
        )
    except OSError as error:
        raise ConfigError(f"cannot run {name}: {error.strerror}; install it") from None
    except subprocess.TimeoutExpired:
        raise ConfigError(f"{name} did not finish in {seconds:g} seconds") from None
    if done.returncode not in statuses or (done.returncode and "fatal" in done.stderr):
        said = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        raise ConfigError(f"{name} failed: {printable(' '.join(said[-2:]), 600)}")
    return done.stdout


def succeeds(name: str, *arguments: str | Path) -> bool:
    try:
        run(name, *arguments)
    except ConfigError:
        return False
    return True
