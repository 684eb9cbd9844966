"""`setup`: connect bayesmilter to this host's servers, or hand out the files to do that by hand."""

import dataclasses
import os
import socket
import sys
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bayesmilter import config
from bayesmilter.errors import ConfigError, UsageError
from bayesmilter.installer import dovecot_files, lmtp_route, postfix_edits, shipped, steps
from bayesmilter.installer.dovecot_files import DovecotFiles
from bayesmilter.installer.plan import Plan
from bayesmilter.installer.postfix_draft import open_draft, read_files
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.servers.postfix import Postfix
from bayesmilter.settings import HistorySettings, LmtpSettings, Settings

_REDIS = ("127.0.0.1", 6379)  # as in the shipped configuration
_HISTORY_NOTE = (
    "[history] keeps each message's sender, recipients, subject and ten words for {} days. "
    "Remove that table to keep none."
)


def setup(arguments: Namespace) -> None:
    if bool(arguments.mode) == arguments.undo:
        raise UsageError("name a mode, as in `bayesmilter setup milter --apply`, or give --undo")
    if arguments.apply or arguments.undo or arguments.preview:
        _change_host(arguments)
    else:
        _hand_out(arguments)


def _change_host(arguments: Namespace) -> None:
    mode = arguments.mode
    file = Path(os.path.abspath(arguments.config or config.get_default_path()))
    text = steps.text_of(file) or shipped.configuration(mode or "milter", file, _has_redis())
    previous = config.parse(text.removeprefix("\ufeff"), file)
    settings = _with_options(previous, arguments)
    uses_systemd = not arguments.no_systemd and os.path.isdir("/run/systemd/system")
    plan = Plan(settings, previous, uses_systemd)
    wanted = steps.needed(plan.install(mode) if mode else plan.uninstall())
    steps.show(wanted, in_full=arguments.preview)
    if settings.history and mode and not steps.text_of(file):
        plan.notes.append(_HISTORY_NOTE.format(settings.history.days))
    print(*plan.notes, sep="\n", end="\n" * bool(plan.notes))
    if arguments.preview:
        print("That was a preview. Nothing has changed.")
        return
    if sys.stdin.isatty() and input("Go ahead? [y/N] ").strip().lower() not in ("y", "yes"):
        raise UsageError("not confirmed, so nothing has changed")
    steps.carry_out(wanted)
    if mode:
        print("Done. `bayesmilter doctor` checks it, and `bayesmilter setup --undo` takes it back.")
    else:
        print(f"Done. {file} and all that was learned are kept.")


def _with_options(settings: Settings, arguments: Namespace) -> Settings:
    assert settings.file is not None
    given = {"postfix": arguments.postfix, "dovecot": arguments.dovecot_config}
    site: dict[str, Any] = {
        name: Path(os.path.abspath(path)) for name, path in given.items() if path
    }
    servers = dataclasses.replace(settings.site, **site)
    if not arguments.mode:
        return dataclasses.replace(settings, site=servers)
    watcher = ""
    if arguments.watch:
        if not (dovecot := Dovecot.find(servers.dovecot)):
            raise ConfigError(
                "--watch needs Dovecot on this host; write the [[imap]] table by hand"
            )
        watcher = shipped.watcher_table(dovecot)
    values = {("site", name): str(path) for name, path in site.items()}
    if arguments.authserv_id:
        values["site", "authserv_id"] = arguments.authserv_id
    if arguments.console and not settings.console:
        values["console", "password_file"] = "secrets/console"
    text = shipped.edited(settings.text, arguments.mode, arguments.trial, watcher, values)
    if arguments.mode == "lmtp":
        lmtp = LmtpSettings()
        if postfix := Postfix.find(servers.postfix):
            with open_draft(
                postfix_edits.without_us(read_files(postfix), settings)
            ) as bare_postfix:
                store_address = lmtp_route.store_address(bare_postfix)
            lmtp = LmtpSettings(next_hop=store_address or lmtp.next_hop)
        text = shipped.add_lmtp_table(text, lmtp)
    return config.parse(text, settings.file)


def _has_redis() -> bool:
    """One that wants a password is someone else's."""
    try:
        with socket.create_connection(_REDIS, 2) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(100).startswith(b"+PONG")
    except OSError:
        return False


def _hand_out(arguments: Namespace) -> None:
    folder = (arguments.write or config.SYSTEM_FILE.parent).absolute()
    for name, text in _files(arguments, folder / config.SYSTEM_FILE.name).items():
        path = folder / name
        if not arguments.write:
            print(f"==> {path} <==\n{text}")
        elif path.exists():
            print(f"kept {path}, which is there already")
        else:
            steps.carry_out([steps.Write(path, text, 0o755 if text[:2] == "#!" else 0o644)])
            print(f"wrote {path}")
            if name == config.SYSTEM_FILE.name:
                print(_HISTORY_NOTE.format(HistorySettings().days))


def _files(arguments: Namespace, file: Path) -> dict[str, str]:
    mode = arguments.mode
    settings = _with_options(config.parse(shipped.configuration(mode, file), file), arguments)
    name, lines = postfix_edits.lines_for(mode, Postfix.find(settings.site.postfix))
    files = {
        file.name: settings.text,
        "alerts.yml": shipped.read("config/alerts.yml", file),
        f"postfix/{name}": lines,
    }
    with ExitStack() as stack:
        version, site = arguments.dovecot, Dovecot.find(settings.site.dovecot)
        # Only root can read the settings of the system's Dovecot.
        if site and (settings.site.dovecot or not os.geteuid()) and version in (None, site.version):
            version, site = site.version, stack.enter_context(dovecot_files.without_us(site))
        else:
            version, site = version or "2.3", None
        fitted = DovecotFiles(settings, file, version, site)
        for path in sorted((shipped.SHIPPED / "config/dovecot" / version).iterdir()):
            files[f"dovecot/{path.name}"] = fitted.conf(path.name)
        for path in sorted((shipped.SHIPPED / "config/sieve").iterdir()):
            files[f"sieve/{path.name}"] = fitted.sieve(path.name)
    return files | {f"systemd/{n}": text for n, text in shipped.units(settings, file).items()}
