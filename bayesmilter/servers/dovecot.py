"""Dovecot's settings, as `doveconf` reports them, for versions 2.3 and 2.4.

They are read once, when first needed. A failure raises `ConfigError`.
"""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from bayesmilter.servers import programs

Key = tuple[str, ...]  # the headings of the enclosing sections, and then the setting's name

_USUAL_FILE = Path("/etc/dovecot/dovecot.conf")


class Dovecot:
    def __init__(self, file: Path) -> None:
        self.file = file

    @classmethod
    def find(cls, file: Path | None) -> Dovecot | None:
        """None if no file is named, and Dovecot is not set up in its usual one."""
        is_there = file or (programs.find("doveconf") and os.path.exists(_USUAL_FILE))
        return cls(file or _USUAL_FILE) if is_there else None

    def run(self, name: str, *arguments: str | Path) -> str:
        return programs.run(name, "-c", self.file, *arguments)

    @cached_property
    def _stated(self) -> str:
        return self.run("doveconf", "-n")

    @property
    def version(self) -> str:
        return "2.3" if self._stated.startswith("# 2.3") else "2.4"

    @property
    def has_sieve(self) -> bool:
        return "# Pigeonhole version" in self._stated and bool(programs.find("sievec"))

    @cached_property
    def settings(self) -> dict[Key, str]:
        """Those that differ from the defaults. Each section is there too, with no value."""
        found: dict[Key, str] = {}
        sections: list[str] = []
        for line in map(str.strip, self._stated.splitlines()):
            name, has_value, value = line.partition(" =")
            if line == "}":
                sections.pop()
            elif has_value and not line.startswith("#"):
                found[*sections, name] = _unquoted(value.strip())
            elif line.endswith(" {"):
                kind, _, title = line[:-2].partition(" ")
                sections.append(f"{kind} {_unquoted(title)}".strip())
                found[*sections,] = ""
        return found

    def get(self, *key: str) -> str:
        return self.settings.get(key, "")

    def sieve_setting(self, name: str) -> str:
        return self.get("plugin", name) if self.version == "2.3" else self.get(name)

    def in_effect(self, name: str, protocol: str = "lmtp") -> str:
        """With its default, and what a `protocol` section says. A list's items are spaced."""
        lines = self.run("doveconf", "-f", f"protocol={protocol}", name).splitlines()
        if lines and lines[0].endswith("{"):
            return " ".join(line.split()[0] for line in lines[1:] if line.endswith("= yes"))
        return _unquoted(lines[0].partition("=")[2].strip()) if lines else ""

    def is_running(self) -> bool:
        return os.path.exists(os.path.join(self.in_effect("base_dir"), "master.pid"))

    @property
    def inbox_namespace(self) -> str:
        """Its section's heading."""
        owners = (
            key[0] for key, on in self.settings.items() if (key[1:], on) == (("inbox",), "yes")
        )
        return next(owners, "namespace inbox")

    @property
    def prefix(self) -> str:
        return self.get(self.inbox_namespace, "prefix")

    @property
    def separator(self) -> str:
        if stated := self.get(self.inbox_namespace, "separator"):
            return stated
        layout = self.get("mail_driver") + self.get("mailbox_list_layout") or self.inbox_location
        return "." if layout.startswith("maildir") and not re.search("fs\\b", layout) else "/"

    @property
    def inbox_location(self) -> str:
        """Text that holds the path of the Inbox."""
        if self.version == "2.3":
            return self.get(self.inbox_namespace, "location") or self.get("mail_location")
        return self.get("mail_inbox_path") or self.get("mail_path")

    def junk_mailboxes(self) -> list[str]:
        """Without the prefix. One that every user has comes first."""
        namespace = self.inbox_namespace
        found = [
            key[1]
            for key, value in self.settings.items()
            if key[0] == namespace and key[2:] == ("special_use",) and "\\junk" in value.lower()
        ]
        found.sort(key=lambda section: self.get(namespace, section, "auto") in ("", "no"))
        return [section.removeprefix("mailbox ") for section in found]

    def user_databases(self) -> list[str]:
        """Their drivers."""
        if self.version == "2.3":  # its sections have no names, so they share one key
            return re.findall(r"^userdb \{\n(?: .*\n)*?  driver = (\S+)", self._stated, re.M)
        sections = [key[0] for key in self.settings if len(key) == 1 and key[0][:7] == "userdb "]
        return [self.get(section, "driver") or section[7:] for section in sections]

    def get_lmtp_ports(self) -> set[int]:
        """Return the TCP ports on which the LMTP service listens."""
        return {
            int(value)
            for key, value in self.settings.items()
            if key[::2] == ("service lmtp", "port") and value.isdecimal()
        }

    def get_lmtp_sockets(self) -> set[str]:
        """Return the real paths of the LMTP service's Unix sockets."""
        paths = {"lmtp"}  # the default listener, which `doveconf -n` omits
        for key in self.settings:
            if len(key) == 2 and key[0] == "service lmtp" and key[1].startswith("unix_listener "):
                paths.add(self.get(*key, "path") or key[1].removeprefix("unix_listener "))
        base_directory = self.in_effect("base_dir")
        return {os.path.realpath(os.path.join(base_directory, path)) for path in paths}

    def site_scripts(self) -> Iterator[Path]:
        """The Sieve scripts that run for everyone."""
        for key, value in self.settings.items():
            is_script = re.fullmatch(r"sieve_(before|after|default)\d*", key[-1]) or (
                key[0].startswith("sieve_script ") and key[-1] in ("path", "sieve_script_path")
            )
            if is_script:
                path = Path(value.removeprefix("file:").partition(";")[0])
                yield from sorted(path.glob("*.sieve")) if path.is_dir() else [path]


def _unquoted(value: str) -> str:
    is_quoted = len(value) > 1 and value[0] == value[-1] == '"'
    return re.sub(r"\\(.)", r"\1", value[1:-1]) if is_quoted else value
