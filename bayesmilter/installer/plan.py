"""The steps that connect bayesmilter to this host's servers, and those that disconnect it.

The order keeps mail flowing: the daemon starts before Postfix is pointed at it, and stops after.
Nothing here changes anything. `steps.py` does that.
"""

import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from bayesmilter import config
from bayesmilter.config import SYSTEM_UNIT
from bayesmilter.errors import BayesmilterError, ConfigError
from bayesmilter.installer import (
    dovecot_files,
    lmtp_route,
    local_delivery,
    postfix_edits,
    sandbox,
    shipped,
)
from bayesmilter.installer.dovecot_part import dovecot_writes, master_login_writes
from bayesmilter.installer.postfix_draft import Files, open_draft, read_files
from bayesmilter.installer.steps import (
    EnableAppendOnly,
    Requeue,
    Run,
    Step,
    Words,
    Write,
    reload,
    run,
    text_of,
)
from bayesmilter.servers import programs
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.servers.postfix import Postfix
from bayesmilter.settings import Settings, is_loopback
from bayesmilter.store.redis_persistence import inspect_local_redis

_UNITS = SYSTEM_UNIT.parent
_ON_THE_PATH = Path("/usr/local/bin/bayesmilter")
_BESIDE_UNITS = {
    "sysusers.conf": Path("/etc/sysusers.d/bayesmilter.conf"),
    "tmpfiles.conf": Path("/etc/tmpfiles.d/bayesmilter.conf"),
}
_MAKE_USERS_AND_FOLDERS = (
    run("systemd-sysusers", "bayesmilter.conf"),
    run("systemd-tmpfiles", "--create", "bayesmilter.conf"),
)


class Plan:
    def __init__(self, settings: Settings, previous: Settings, uses_systemd: bool) -> None:
        """`previous` is from the configuration file as it stands, and `settings` as it will be."""
        assert settings.file is not None
        postfix = Postfix.find(settings.site.postfix)
        if not postfix:
            raise ConfigError("Postfix is not set up on this host; --postfix names its folder")
        self.notes: list[str] = []
        self._settings = settings
        self._previous = previous
        self._file = settings.file
        self._uses_systemd = uses_systemd
        self._postfix = postfix
        self._dovecot = Dovecot.find(settings.site.dovecot)
        self._record_file = self._file.with_name("setup-record.json")
        record = json.loads(text_of(self._record_file) or "{}")
        self._written: list[str] = record.get("written", [])  # by the last run, and wholly ours
        self._edited: dict[str, list[str]] = record.get("edited", {})  # the text before and after
        self._has_had_lmtp = (
            record.get("has_had_lmtp") or lmtp_route.PARAMETER in postfix.as_written
        )
        self._now = read_files(postfix)
        stripped = postfix_edits.without_us(self._now, previous)
        self._bare = {n: self._original(postfix.folder / n, text) for n, text in stripped.items()}

    def install(self, mode: str) -> list[Step]:
        with open_draft(self._bare) as bare_postfix:
            moves_local_delivery = self._moves_local_delivery(bare_postfix)
            self._add_lmtp_table(bare_postfix, moves_local_delivery)
        user_table = local_delivery.get_user_table_path(self._file)
        status_filter = lmtp_route.get_status_filter_path(self._file)
        own = [*self._dovecot_files(moves_local_delivery), *self._unit_files(), *self._password()]
        if lmtp_route.has_fallback(self._settings):
            own.append(Write(status_filter, lmtp_route.STATUS_FILTER))
        if mode == "lmtp":  # a proxy that is there already stays on its side of the queue
            mode = "after-queue" if _is_after_queue(self._now) else "before-queue"
        edited = postfix_edits.with_us(
            self._bare, mode, self._settings, user_table if moves_local_delivery else None
        )
        shared = {self._postfix.folder / name: (self._bare[name], edited[name]) for name in edited}
        if self._dovecot:
            bare = self._bare_dovecot(self._dovecot)
            shared[self._dovecot.file] = bare, dovecot_files.with_include(bare, self._file)
        record = {
            # A secret stays with the configuration that names it.
            "written": [str(write.path) for write in own if write.path.parent.name != "secrets"],
            "edited": {str(path): texts for path, texts in shared.items()},
            "has_had_lmtp": bool(self._has_had_lmtp or self._settings.lmtp),
        }
        changed = {step.path for step in own if step.text != text_of(step.path)}
        return [
            Write(self._file, self._settings.text),
            *own,
            *(_MAKE_USERS_AND_FOLDERS if self._uses_systemd else ()),
            *self._change_dovecot(shared[self._dovecot.file][1] if self._dovecot else "", own),
            *self._start_daemon(changed),
            *self._change_postfix(edited, not changed.isdisjoint([user_table, status_filter])),
            *self._remove({write.path for write in own}),
            Write(self._record_file, json.dumps(record, indent=1), 0o600),
            *self._make_redis_durable(),
        ]

    def uninstall(self) -> list[Step]:
        steps = self._change_postfix(self._bare)
        if self._dovecot:
            steps += self._change_dovecot(self._bare_dovecot(self._dovecot), [])
        units = (
            sorted(path for path in _UNITS.glob("bayesmilter*") if path.is_file())
            if self._uses_systemd
            else []
        )
        if names := [path.name for path in units if "@" not in path.name]:
            switch_off = "systemctl", "disable", "--now", *names
            steps.append(Run(switch_off, after_going_back=self._daemon_as_it_was()))
            steps += [Write(path, None) for path in (*units, *_BESIDE_UNITS.values())]
            steps.append(run("systemctl", "daemon-reload"))
        return [*steps, *self._remove(set()), Write(self._record_file, None)]

    def _daemon_as_it_was(self) -> list[Words]:
        commands: list[Words] = [("systemctl", "daemon-reload")]
        if SYSTEM_UNIT.exists():
            sockets = (f"bayesmilter-{name}.socket" for name in self._previous.listeners)
            units = [*(name for name in sockets if (_UNITS / name).exists()), SYSTEM_UNIT.name]
            commands += [("systemctl", verb, *units) for verb in ("enable", "stop", "start")]
        return commands

    def _original(self, path: Path, stripped: str) -> str:
        """Byte for byte as it was, if nobody has edited it since we did."""
        before, after = self._edited.get(str(path), ("", None))
        return before if text_of(path) == after else stripped

    def _bare_dovecot(self, dovecot: Dovecot) -> str:
        return self._original(
            dovecot.file, dovecot_files.without_include(text_of(dovecot.file) or "")
        )

    def _moves_local_delivery(self, bare_postfix: Postfix) -> bool:
        """On a stock server Postfix stores the mail itself, and no Sieve rule would ever see it."""
        dovecot = self._dovecot
        if not dovecot or (self._is_trial and not self._settings.lmtp):
            return False
        if local_delivery.can_move_to_dovecot(bare_postfix, dovecot) and (
            local_delivery.is_moved_to_dovecot(self._postfix)
            or local_delivery.have_same_inbox(bare_postfix, dovecot)
        ):
            if "lmtp" not in dovecot.in_effect("protocols"):
                raise ConfigError("Dovecot has no LMTP server; run `apt-get install dovecot-lmtpd`")
            return True
        if "dovecot" not in bare_postfix.deliveries():
            self.notes.append("Postfix does not deliver through Dovecot, so spam is only marked.")
        return False

    def _add_lmtp_table(self, bare_postfix: Postfix, is_required: bool) -> None:
        """Add `[lmtp]` for a local Dovecot. Unless `is_required`, a removed table stays removed.

        System users require it: Dovecot refuses mail that local(8) delivers, such as SMTPUTF8.
        """
        dovecot = self._dovecot
        if not dovecot or self._settings.lmtp or self._is_trial:
            return
        if is_required or (
            not self._has_had_lmtp and lmtp_route.delivers_to(bare_postfix, dovecot)
        ):
            lmtp = lmtp_route.choose_addresses(bare_postfix, dovecot)
            text = shipped.add_lmtp_table(self._settings.text, lmtp)
            self._settings = config.parse(text, self._file)
            self.notes.append("[lmtp] gives each mailbox its own verdict.")
        elif not self._has_had_lmtp and "dovecot" in bare_postfix.deliveries():
            self.notes.append(
                "Postfix does not deliver to this Dovecot by plain LMTP, so the recipients of one "
                "message share a verdict."
            )

    @property
    def _is_trial(self) -> bool:
        return self._settings.junk.header == shipped.TRIAL_HEADER

    def _dovecot_files(self, moves_local_delivery: bool) -> Iterator[Write]:
        if not self._dovecot:
            if self._settings.lmtp and is_loopback(self._settings.lmtp.next_hop.host):
                self.notes.append(f"An LMTP server must listen on {self._settings.lmtp.next_hop}.")
            self.notes.append("Dovecot is not set up on this host, so spam is only marked.")
            return
        if not self._dovecot.has_sieve:
            raise ConfigError("Dovecot has no Sieve; run `apt-get install dovecot-sieve`")
        local_postfix = self._postfix if moves_local_delivery else None
        spool = self._settings.daemon.spool
        has_spool = bool(spool and (self._uses_systemd or spool.exists()))
        yield from dovecot_writes(self._settings, self._dovecot, local_postfix, has_spool)
        yield from master_login_writes(self._settings, self._dovecot)

    def _make_redis_durable(self) -> list[Step]:
        store = self._settings.store
        try:
            redis = inspect_local_redis(store)
        except BayesmilterError as error:
            self.notes.append(f"Redis's persistence was not checked: {error}")
            return []
        if not redis or redis.is_durable:
            return []
        if not redis.config_file:
            self.notes.append(
                f"{redis.name} has no configuration file; start it with --appendonly yes."
            )
            return []
        return [EnableAppendOnly(store, redis)]

    def _password(self) -> list[Write]:
        """For a console whose file, in our own folder of secrets, is yet to be written."""
        path = self._settings.console.password_file if self._settings.console else None
        if not path or path.parent != self._file.with_name("secrets") or path.exists():
            return []
        self.notes.append(f"The console's password is in {path}.")
        return [Write(path, secrets.token_urlsafe(18) + "\n", 0o600)]

    def _unit_files(self) -> list[Write]:
        if not self._uses_systemd:
            self.notes.append(f"Start `bayesmilter --config {self._file} serve` yourself.")
            return []
        sandbox.check_installation()
        units = shipped.units(self._settings, self._file)
        writes = [
            Write(_BESIDE_UNITS.get(name, _UNITS / name), text) for name, text in units.items()
        ]
        if str(_ON_THE_PATH) in self._written or not os.path.lexists(_ON_THE_PATH):
            writes.append(Write(_ON_THE_PATH, f'#!/bin/sh\nexec {shipped.COMMAND} "$@"\n', 0o755))
        return writes

    def _is_daemons(self, path: Path) -> bool:
        return path.parent == _UNITS or path in _BESIDE_UNITS.values()

    def _start_daemon(self, changed: set[Path]) -> list[Step]:
        if not self._uses_systemd:
            return []
        listeners = self._settings.listeners
        sockets = [f"bayesmilter-{name}.socket" for name in listeners]
        unused = [
            _UNITS / f"bayesmilter-{n}.socket" for n in shipped.GATEWAYS if n not in listeners
        ]
        # Postfix waits at a socket that stays open, and passes by one that is gone. But systemd
        # opens a socket only while its service is stopped.
        may_stay_open = all(
            _UNITS / name not in changed and programs.succeeds("systemctl", "is-active", name)
            for name in sockets
        )
        steps: list[Step] = [Run(("systemctl", "daemon-reload"), (), self._daemon_as_it_was())]
        for other in filter(Path.exists, unused):
            steps += run("systemctl", "disable", "--now", other.name), Write(other, None)
        units = *sockets, "bayesmilter.service"
        new = [
            name for name in (*units, "bayesmilter-helper.socket") if not (_UNITS / name).exists()
        ]
        switch_off: list[Words] = [("systemctl", "disable", "--now", *new)] if new else []
        return [
            *steps,
            Run(("systemctl", "enable", *units), before_going_back=switch_off),
            *([] if may_stay_open else [run("systemctl", "stop", *units)]),
            run("systemctl", "restart", *(units[-1:] if may_stay_open else units)),
        ]

    def _change_dovecot(self, text: str, own: list[Write]) -> list[Step]:
        if not (dovecot := self._dovecot):
            return []
        scripts = [write.path for write in own if write.path.suffix == ".sieve"]
        return [
            *(Write(path, None) for path in dovecot_files.hand_copied_files(dovecot)),
            Write(dovecot.file, text),
            run("doveconf", "-c", dovecot.file, "-n"),
            *(_compile_script(dovecot, script) for script in scripts),
            *self._reload_dovecot(),
        ]

    def _reload_dovecot(self) -> list[Run]:
        dovecot = self._dovecot
        return (
            [reload("doveadm", "-c", dovecot.file, "reload")]
            if dovecot and dovecot.is_running()
            else []
        )

    def _change_postfix(self, files: Files, has_new_table: bool = False) -> list[Step]:
        folder = self._postfix.folder
        if files == self._now:
            return [*self._reload_postfix()] if has_new_table else []
        steps: list[Step] = [Write(folder / name, text) for name, text in files.items()]
        steps += run("postfix", "-c", folder, "check"), *self._reload_postfix()
        if _is_after_queue(self._now) and not _is_after_queue(files):
            steps += Requeue(self._postfix), *self._reload_postfix()  # which wakes the pickup
        return steps

    def _reload_postfix(self) -> list[Run]:
        postfix = self._postfix
        return [reload("postfix", "-c", postfix.folder, "reload")] if postfix.is_running() else []

    def _remove(self, kept: set[Path]) -> list[Step]:
        """What the last run wrote and this one does not, with what `sievec` made of it."""
        gone = [path for path in map(Path, self._written) if path not in kept]
        gone += [path.with_suffix(".svbin") for path in gone if path.suffix == ".sieve"]
        return [Write(path, None) for path in gone if not self._is_daemons(path)]


def _compile_script(dovecot: Dovecot, script: Path) -> Run:
    command = "sievec", "-c", dovecot.file, script
    if script.exists():
        return Run(command, after_going_back=[command])
    return Run(command, before_going_back=[("rm", "-f", script.with_suffix(".svbin"))])


def _is_after_queue(files: Files) -> bool:
    return "=bayesmilter:" in files["master.cf"]
