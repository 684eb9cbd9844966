"""Postfix's settings and lookup tables, as `postconf` and `postmap` report them.

Settings are read once, when first needed. A failure raises `ConfigError`.
"""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from math import inf
from pathlib import Path

from bayesmilter.servers import programs

_LOOKUP_SECONDS = 5
_PORT_25 = re.compile(r"(.*:)?(smtp|25)/inet|.*/pass")  # postscreen hands on to a `pass` service
_SUBMISSION = re.compile(r"(.*:)?(submissions?|smtps|465|587)/inet")


class Postfix:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def find(cls, folder: Path | None) -> Postfix | None:
        """None if no folder is named, and Postfix is not set up in its usual one."""
        if folder:
            return cls(folder)
        folder = Path(os.environ.get("MAIL_CONFIG") or "/etc/postfix")
        is_there = programs.find("postconf") and os.path.exists(folder / "main.cf")
        return cls(folder) if is_there else None

    def postconf(self, *arguments: str) -> list[str]:
        return programs.run("postconf", "-c", self.folder, *arguments).splitlines()

    @cached_property
    def services(self) -> dict[str, list[str]]:
        """master.cf's lines, by `name/type`."""
        lines = [line.split() for line in self.postconf("-M")]
        return {f"{words[0]}/{words[1]}": words for words in lines}

    @cached_property
    def _settings(self) -> dict[str, str]:
        return _by_name([*self.postconf("-x"), *self.postconf("-xP")])

    @cached_property
    def as_written(self) -> dict[str, str]:
        """Only what the two files state, unexpanded. master.cf's are named `service/type/name`."""
        return _by_name([*self.postconf("-n"), *self.postconf("-P")])

    def get(self, name: str, service: str = "") -> str:
        return self._settings.get(f"{service}/{name}", self._settings.get(name, ""))

    def tables(self, *names: str) -> list[str]:
        """All that these settings list, in main.cf or for any service."""
        values = (v for key, v in self._settings.items() if key.rpartition("/")[2] in names)
        return list(dict.fromkeys(table for value in values for table in items(value)))

    def look_up(self, keys: Iterable[str], tables: Sequence[str]) -> dict[str, str]:
        """For each key that is found, what the first table that has it says."""
        if not tables:
            return {}
        found = programs.run(
            "postmap",
            *("-c", self.folder, "-q", "-"),
            *(table.removeprefix("proxy:") for table in tables),  # only Postfix may use proxymap
            stdin="".join(f"{key}\n" for key in dict.fromkeys(keys)),
            statuses=(0, 1),
            seconds=_LOOKUP_SECONDS,
        )
        return dict(line.partition("\t")[::2] for line in found.splitlines())

    def servers(self) -> list[str]:
        return [service for service, words in self.services.items() if words[7] == "smtpd"]

    def entrances(self) -> list[str]:
        """The servers that take mail from outside."""
        servers = self.servers()
        return list(filter(_PORT_25.fullmatch, servers)) or [
            service
            for service in servers
            if not _SUBMISSION.fullmatch(service)
            and self.as_written.get(f"{service}/content_filter") != ""  # a filter's return port
        ]

    def inherits_milters(self, service: str) -> bool:
        """Return whether the smtpd `service` runs the milters that main.cf lists."""
        override = self.as_written.get(f"{service}/smtpd_milters", "$smtpd_milters")
        options = self.get("receive_override_options", service)
        return "$smtpd_milters" in override and "no_milters" not in options

    def agent(self, transport: str) -> str:
        """The program behind a transport: `lmtp` for `lmtp:unix:private/dovecot`."""
        words = self.services.get(transport.partition(":")[0] + "/unix")
        return words[7] if words else ""

    def deliveries(self) -> set[str]:
        """Who stores the mail of our domains: `dovecot`, `postfix` or `other`. LMTP is Dovecot."""
        kinds = set()
        if self.get("mydestination"):
            kinds.add(self._storer(self.get("local_transport")))
        if self.get("virtual_mailbox_domains"):
            kinds.add(self._storer(self.get("virtual_transport")))
        if self.get("relay_domains") not in ("", self.get("mydestination")):
            kinds.add(self._storer(self.get("relay_transport")))
        return kinds

    @property
    def stores_local_mail(self) -> bool:
        return (
            bool(self.get("mydestination"))
            and self._storer(self.get("local_transport")) == "postfix"
        )

    def _storer(self, transport: str) -> str:
        agent, command = self.agent(transport), ""
        if agent == "local":
            if by_table := self.get("mailbox_transport_maps"):
                return "dovecot" if "bayesmilter" in by_table else "other"
            if passed_on := self.get("mailbox_transport"):
                return "other" if self.agent(passed_on) == "local" else self._storer(passed_on)
            command = self.get("mailbox_command")
        elif agent == "pipe":
            command = " ".join(self.services[transport.partition(":")[0] + "/unix"])
        if agent == "lmtp" or "dovecot" in command:
            return "dovecot"
        is_own = agent == "local" or (agent == "virtual" and not self.get("transport_maps"))
        return "postfix" if is_own and not command else "other"

    def uses_dovecot_lda(self) -> bool:
        service = self.services.get(self.get("virtual_transport").partition(":")[0] + "/unix", [])
        command = "" if self.get("mailbox_transport") else self.get("mailbox_command")
        return "dovecot/" in " ".join([command, *service[8:]])

    def is_running(self) -> bool:
        return programs.succeeds("postfix", "-c", self.folder, "status")

    def size_limit(self, server: str) -> float:
        """Both smtpd and its cleanup service enforce one."""
        cleanup = self.get("cleanup_service_name", server) + "/unix"
        return min(int(self.get("message_size_limit", each)) or inf for each in (server, cleanup))


def items(value: str) -> list[str]:
    """Commas and spaces part a list's items, except inside braces."""
    found, depth = [""], 0
    for character in value:
        depth += (character == "{") - (character == "}")
        if depth or character not in ", \t":
            found[-1] += character
        else:
            found.append("")
    return list(filter(None, found))


def _by_name(lines: list[str]) -> dict[str, str]:
    parts = (line.partition("=") for line in lines)
    return {name.strip(): value.strip() for name, _, value in parts}
