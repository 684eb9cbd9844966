"""Read the configuration file into `Settings`. Any mistake in it raises `ConfigError`."""

import contextlib
import dataclasses
import math
import os
import re
import tomllib
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from types import UnionType
from typing import Any, get_args

from bayesmilter.errors import ConfigError, printable
from bayesmilter.helper import read_file, read_secret
from bayesmilter.settings import (
    REPEATED_TABLES,
    TABLES,
    Address,
    ConsoleSettings,
    ImapSettings,
    ProxySettings,
    Settings,
    is_loopback,
    networks,
)

SYSTEM_FILE = Path("/etc/bayesmilter/bayesmilter.toml")
SYSTEM_UNIT = Path("/etc/systemd/system/bayesmilter.service")
SYSTEM_STATE = Path("/var/lib/bayesmilter")  # its StateDirectory

_EXPECTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    list: 'a list such as ["a", "b"]',
}


def load(path: Path | None, store_url: str | None = None) -> Settings:
    path = path or _default_file()
    settings = parse(read_file(path), path) if path else Settings(proxy=ProxySettings())
    store = dataclasses.replace(settings.store, url=(store_url or settings.store.url).strip())
    # Commands must work on the daemon's state, and not on that of whoever runs them.
    if not (store.folder or "STATE_DIRECTORY" in os.environ) and _is_the_units(settings.file):
        store = dataclasses.replace(store, folder=SYSTEM_STATE)
    return dataclasses.replace(settings, store=store)


def console_password(settings: ConsoleSettings) -> str:
    assert settings.password_file is not None
    return read_secret(settings.password_file).strip()


def _is_the_units(file: Path | None) -> bool:
    if not (file and os.path.isdir(SYSTEM_STATE)):
        return False
    with contextlib.suppress(OSError):
        if f"--config {file} serve" in SYSTEM_UNIT.read_text(errors="replace"):
            return True
    return os.path.realpath(file) == os.path.realpath(SYSTEM_FILE)


def get_default_path() -> Path:
    """Return the configuration file to use without --config, whether or not it exists."""
    return Path(os.environ.get("BAYESMILTER_CONFIG") or SYSTEM_FILE)


def _default_file() -> Path | None:
    """An empty BAYESMILTER_CONFIG selects no file."""
    is_in_use = os.environ.get("BAYESMILTER_CONFIG", os.path.exists(SYSTEM_FILE))
    return get_default_path() if is_in_use else None


def parse(text: str, path: Path) -> Settings:
    file = Path(os.path.abspath(path))
    try:
        return dataclasses.replace(
            _settings(tomllib.loads(text), file.parent), file=file, text=text
        )
    except tomllib.TOMLDecodeError as error:
        remedy = "correct that line"
        if duplicate := re.match(r"Cannot declare \('(\w+)',\) twice", error.msg):
            remedy = f"move its settings under the first [{duplicate[1]}]"
        raise ConfigError(f"{path} is not valid TOML: {error}; {remedy}") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {printable(str(error))}") from None


def _settings(document: dict[str, Any], folder: Path) -> Settings:
    tables: dict[str, Any] = {}
    for name, given in _known(document, TABLES, "table").items():
        if name not in REPEATED_TABLES:
            tables[name] = _table(name, given, folder)
        elif isinstance(given, list):
            tables[name] = tuple(_table(name, each, folder) for each in given)
        else:
            raise ValueError(f"write [[{name}]], with two brackets, as there can be several")
    settings = Settings(**tables)
    _check(settings)
    return settings


def _known(given: dict[str, Any], names: Collection[str], kind: str) -> dict[str, Any]:
    lowered = {key.lower(): value for key, value in given.items()}
    if len(lowered) < len(given):
        raise ValueError(f"a {kind} is given twice, in different case; remove one")
    for key in lowered:
        if key not in names:
            from difflib import get_close_matches

            close = get_close_matches(key, names, 1)
            cure = f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"
            raise ValueError(f"unknown {kind} {key}; {cure}")
    return lowered


def _table(name: str, given: Any, folder: Path) -> Any:
    if not isinstance(given, dict):
        raise ValueError(f"{name} must be a table; write [{name}] on a line of its own")
    declared = {field.name: field for field in dataclasses.fields(TABLES[name])}
    values = {}
    for key, value in _known(given, declared, f"[{name}] setting").items():
        try:
            values[key] = _value(declared[key], value, folder)
        except ValueError as error:
            raise ValueError(f"[{name}] {key} {error}") from None
    for key, field in declared.items():
        if field.default is dataclasses.MISSING and key not in values:
            raise ValueError(f"[{name}] needs {key}; add it")
    return TABLES[name](**values)


def _value(field: dataclasses.Field[Any], value: Any, folder: Path) -> Any:
    written_as: Any = list if field.type == tuple[str, ...] else field.type
    if isinstance(written_as, UnionType):
        written_as, _ = get_args(written_as)  # the other is None
    written_as = written_as if written_as in _EXPECTED else str
    if written_as is float and type(value) is int:
        value = float(value)
    if type(value) is not written_as or (
        written_as is list and not all(isinstance(item, str) for item in value)
    ):
        raise ValueError(f"must be {_EXPECTED[written_as]}")
    if field.type is Address:
        return Address.parse(value.strip())
    if field.type == Path | None:
        return _path(value, folder)
    return tuple(value) if written_as is list else _within_limits(value, dict(field.metadata))


def _within_limits(value: Any, limits: dict[str, Any]) -> Any:
    if "choices" in limits:
        value = value.strip().lower()
        if value not in limits["choices"]:
            raise ValueError(f"must be one of {', '.join(limits['choices'])}")
    if "pattern" in limits and not re.fullmatch(limits["pattern"], value):
        raise ValueError(f"must match {limits['pattern']}")
    if "least" in limits and not (math.isfinite(value) and value >= limits["least"]):
        raise ValueError(f"must be at least {limits['least']}")
    if "most" in limits and value > limits["most"]:
        raise ValueError(f"must be at most {limits['most']}")
    return value


def _path(text: str, folder: Path) -> Path:
    """A relative path names a systemd credential, or else a file beside the configuration."""
    if "\0" in text:
        raise ValueError("must not contain a NUL character")
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    # systemd loads the files of a folder as credentials named FOLDER_FILE.
    if credentials and os.path.exists(credential := Path(credentials, text.replace("/", "_"))):
        return credential
    return folder / os.path.expanduser(text)


def _check(settings: Settings) -> None:
    named = {f"[{name}] allow": listener.allow for name, listener in settings.listeners.items()}
    named["[site] relays"] = settings.site.relays
    named["[site] exempt_networks"] = settings.site.exempt_networks
    for name, written in named.items():
        try:
            networks(written)
        except ValueError:
            raise ValueError(f"{name} must hold networks like 192.0.2.0/24") from None
    addresses = [listener.listen for listener in settings.listeners.values()]
    addresses += [table.listen for table in (settings.metrics, settings.console) if table]
    console = settings.console
    if console and not (console.listen.is_unix or is_loopback(console.listen.host)):
        raise ValueError(
            "[console] listen would expose the password and people's mail; keep it on loopback, "
            "behind a TLS proxy or an SSH tunnel"
        )
    if len(set(addresses)) < len(addresses):
        raise ValueError("two listeners have the same address; give each its own")
    if settings.proxy and settings.proxy.next_hop == settings.proxy.listen:
        raise ValueError("[proxy] next_hop is the proxy itself; point it at Postfix's return port")
    if settings.lmtp and settings.lmtp.next_hop == settings.lmtp.listen:
        raise ValueError("[lmtp] next_hop is the proxy itself; point it at Dovecot's LMTP server")
    if settings.junk.action == "reject" and settings.junk.reject_odds <= settings.scoring.odds:
        raise ValueError("[junk] reject_odds must be above [scoring] odds")
    for imap in settings.imap:
        _check_imap(imap)
    _check_matches([each.lower() for table in settings.recipients for each in table.match])


def _check_matches(patterns: list[str]) -> None:
    for pattern, times in Counter(patterns).items():
        if not re.fullmatch(r"[^\s<>@*,;]*@[\w.-]+|[^\s<>@*,;]+", pattern):
            raise ValueError(f"[[recipients]] match has {pattern!r}; write an address or @DOMAIN")
        if times > 1:
            raise ValueError(f"[[recipients]] match has {pattern} twice; keep it in one table")


def _check_imap(imap: ImapSettings) -> None:
    if imap.tls == "none" and not is_loopback(imap.host):
        raise ValueError(f'[[imap]] tls = "none" would expose the password to {imap.host}; use TLS')
    if not (imap.user or imap.users or imap.users_file or imap.users_command):
        raise ValueError("[[imap]] needs user, users, users_file or users_command; add one")
    if sum(map(bool, (imap.password_file, imap.token_file, imap.token_command))) != 1:
        raise ValueError(
            "[[imap]] needs exactly one of password_file, token_file and token_command"
        )
