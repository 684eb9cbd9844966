"""Read the files and run the commands that the configuration names. Failure raises `ConfigError`.

The daemon's sandbox hides root's files and breaks programs such as `doveadm`. Under the shipped
units it therefore asks `bayesmilter helper`, which systemd runs as root for each request, and which
does nothing that the configuration does not name.
"""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from bayesmilter.errors import ConfigError, printable

_COMMAND_SECONDS = 30
_FRESH_SECONDS = 30  # each request starts a process, and each IMAP login needs a secret

_answers: dict[str, tuple[float, str]] = {}


def read_file(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").rstrip("\r\n")
    except UnicodeError:
        reason = "it is not UTF-8"
    except OSError as error:
        if _address():
            return _ask(str(path))
        reason = str(error.strerror)
    raise ConfigError(f"cannot read {path}: {reason}; check the file and its owner")


def read_secret(path: Path, allow_empty: bool = False) -> str:
    return parse_secret(read_file(path), str(path), allow_empty)


def parse_secret(text: str, source: str, allow_empty: bool = False) -> str:
    """Return the one line of `text` that is not blank. An error names `source`, never the text."""
    lines = [line for line in re.split(r"[\r\n]", text) if line.strip()]
    if "\0" in text:
        problem = "contains a NUL character, as UTF-16 does"
    elif len(lines) > 1:
        problem = f"has {len(lines)} lines"
    elif not (lines or allow_empty):
        problem = "is empty"
    else:
        return "".join(lines)
    raise ConfigError(f"{source} {problem}; it must be the password or token, as one line of UTF-8")


def output_of(command: Sequence[str]) -> str:
    if _address():
        return _ask(list(command))
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_COMMAND_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        reason = error.strerror if isinstance(error, OSError) else "it took too long"
    else:
        if not done.returncode:
            return done.stdout
        reason = f"status {done.returncode}"  # what it printed may hold a secret
    raise ConfigError(f"{command[0]} failed ({reason}); run it by hand to see why")


def expire_answers() -> None:
    """For when a secret may have changed."""
    _answers.update({request: (0.0, text) for request, (_, text) in _answers.items()})


def _address() -> str:
    return os.environ.get("BAYESMILTER_HELPER", "")


def _ask(wanted: str | list[str]) -> str:
    """The request is a line of JSON: a file's path, or a command."""
    request = json.dumps(wanted)
    stale_at, text = _answers.get(request, (0.0, ""))
    if time.monotonic() < stale_at:
        return text
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_COMMAND_SECONDS + 5)
            connection.connect(_address())
            connection.sendall(request.encode() + b"\n")
            answer = json.load(connection.makefile())
    except OSError, ValueError:
        raise ConfigError(
            f"no answer for {printable(request)}; run `systemctl status 'bayesmilter-helper*'`"
        ) from None
    if "refusal" in answer and request in _answers:
        answer = {"text": text}  # the file has been edited, and the daemon is on the old settings
    if "text" not in answer:
        raise ConfigError(answer.get("refusal") or answer["error"])
    _answers[request] = time.monotonic() + _FRESH_SECONDS, answer["text"]
    return str(answer["text"])
