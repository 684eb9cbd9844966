"""The files in `config/` and `systemd/`, with this installation's paths and settings."""

import grp
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomlkit

from bayesmilter.config import SYSTEM_FILE, SYSTEM_STATE
from bayesmilter.errors import ConfigError
from bayesmilter.servers import programs
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.settings import Address, LmtpSettings, Settings
from bayesmilter.store import sqlite_file

SHIPPED = Path(__file__).parent.parent / "shipped"
COMMAND = f"{sys.executable} -P -m bayesmilter"
TRIAL_HEADER = "X-Bayesmilter"
GATEWAYS = ("milter", "proxy", "lmtp")
MASTER_USER = "bayesmilter"
USUAL_SPOOL = "/var/spool/bayesmilter"

_SERVICE_ACCOUNTS = """awk -F: '$3 < 1000 || $1 == "nobody" { print $1 }' /etc/passwd"""
_USUAL_COMMAND = "/opt/bayesmilter/bin/bayesmilter"


def read(name: str, config_file: Path) -> str:
    text = (SHIPPED / name).read_text().replace(f"{SYSTEM_FILE.parent}/", f"{config_file.parent}/")
    text = text.replace(str(config_file.with_name(SYSTEM_FILE.name)), str(config_file))
    return text.replace(_USUAL_COMMAND, COMMAND)


def gateways_of(settings: Settings) -> list[str]:
    """The listeners that Postfix connects to."""
    return [name for name in GATEWAYS if name in settings.listeners]


def configuration(mode: str, config_file: Path, has_redis: bool = True) -> str:
    unused = tuple(f"[{name}]" for name in ("proxy", "milter") if name != _listener_of(mode))
    tables = read("config/bayesmilter.toml", config_file).split("\n\n")
    text = "\n\n".join(table for table in tables if not table.startswith(unused))
    if not has_redis:
        text = re.sub(r"(?m)^url = .*", r"# \g<0>   # without it, SQLite", text)
    return text


def _listener_of(mode: str) -> str:
    return "proxy" if mode.endswith("-queue") else mode


def edited(
    text: str, mode: str, is_trial: bool, watcher: str, values: dict[tuple[str, str], str]
) -> str:
    """An administrator's file with this mode's listener. All else in it stays, comments included.

    It gains the table `watcher`, unless it has one with a master login, and `values`, which are
    by table and setting name. `[lmtp]` goes with any other listener, so that mode removes none.
    """
    document = tomlkit.parse(text)
    used = _listener_of(mode)
    if used != "lmtp":
        document.pop(_find_key(document, "proxy" if used == "milter" else "milter"), None)
        if _find_key(document, used) not in document:
            document[used] = tomlkit.parse(configuration(mode, SYSTEM_FILE))[used]
    junk = document.get(_find_key(document, "junk"), {})
    if is_trial:
        values = values | {("junk", "header"): TRIAL_HEADER, ("junk", "action"): "header"}
    elif junk.get(_find_key(junk, "header")) == TRIAL_HEADER:
        del junk[_find_key(junk, "header")]
    for (table_name, name), value in values.items():
        table = _get_table(document, table_name)
        table[_find_key(table, name)] = value
    text = tomlkit.dumps(document)
    tables = document.get(_find_key(document, "imap"), [])
    is_watched = any(_find_key(table, "master_user") in table for table in tables)
    return text if is_watched else text + watcher


def add_lmtp_table(text: str, lmtp: LmtpSettings) -> str:
    """Return the configuration `text` with the addresses of `lmtp` that `[lmtp]` does not state."""
    document = tomlkit.parse(text)
    table = _get_table(document, "lmtp")
    for name, address in (("listen", lmtp.listen), ("next_hop", lmtp.next_hop)):
        table.setdefault(_find_key(table, name), str(address))
    return tomlkit.dumps(document)


def _get_table(document: tomlkit.TOMLDocument, name: str) -> Any:
    """Return the table `name`, which is added to `document` if it is missing."""
    return document.setdefault(_find_key(document, name), tomlkit.table())


def _find_key(table: Any, name: str) -> str:
    """Return `name` in the letter case that `table` has it in."""
    return next((str(key) for key in table if key.lower() == name), name)


def watcher_table(dovecot: Dovecot) -> str:
    """For every account of this host's Dovecot."""
    command = ["doveadm", "-c", str(dovecot.file), "user", "*"]
    if not programs.succeeds(*command):
        raise ConfigError("--watch needs a running Dovecot that can list its users; write [[imap]]")
    if "passwd" in dovecot.user_databases():
        command = ["sh", "-c", f'{shlex.join(command)} | grep -vxF "$({_SERVICE_ACCOUNTS})"']
    port = int(dovecot.get("service imap-login", "inet_listener imap", "port") or 143)
    if not port:
        raise ConfigError("Dovecot offers IMAP over TLS only; write the [[imap]] table by hand")
    table = {"host": "127.0.0.1", "port": port, "tls": "none", "master_user": MASTER_USER}
    secrets = {"password_file": "secrets/imap", "users_command": command}
    return "\n" + tomlkit.dumps({"imap": [table | secrets]})


def units(settings: Settings, config_file: Path) -> dict[str, str]:
    """By name, with sysusers.conf and tmpfiles.conf."""
    used = gateways_of(settings)
    names = ["helper@.service", *(f"{name}.socket" for name in ("helper", *used, "spamd"))]
    names = [*(f"bayesmilter-{name}" for name in names), "sysusers.conf", "tmpfiles.conf"]
    files = {name: read(f"systemd/{name}", config_file) for name in names}
    for name, listener in settings.listeners.items():
        if (unit := f"bayesmilter-{name}.socket") in files:
            files[unit] = _listening_on(files[unit], listener.listen)
    service = read("systemd/bayesmilter.service", config_file)
    # Started by hand or at boot, the service must get its socket, as it cannot bind in the chroot.
    for name in used:
        service = re.sub("(?m)^(Requires|After)=", rf"\g<0>bayesmilter-{name}.socket ", service)
    database = sqlite_file(settings.store)
    for folder in {database and database.parent, settings.store.folder} - {None, SYSTEM_STATE}:
        service = service.replace("ReadWritePaths=", f'ReadWritePaths="-{folder}" ')
    if group := _group_of_socket(settings.store.url):
        service = service.replace("SupplementaryGroups=", f"SupplementaryGroups={group} ")
    files["bayesmilter.service"] = service
    spool = str(settings.daemon.spool or USUAL_SPOOL)
    return {name: text.replace(USUAL_SPOOL, spool) for name, text in files.items()}


def _listening_on(unit: str, address: Address) -> str:
    place = str(address).removeprefix("unix:").replace("localhost:", "127.0.0.1:")
    return re.sub("(?m)^ListenStream=.*", lambda _: f"ListenStream={place}", unit)


def _group_of_socket(url: str) -> str:
    try:
        group = os.stat(urlsplit(url).path).st_gid if url.startswith("unix:") else 0
        return grp.getgrgid(group).gr_name if group else ""
    except OSError, KeyError:
        return ""
