"""The site's directory of people, from Postfix's alias tables and from `[site]`.

Only tables that can be listed are read. One that cannot be is left out, and nothing fails.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Collection, Iterator
from glob import escape, glob
from pathlib import Path

from bayesmilter.errors import ConfigError
from bayesmilter.message.addresses import domain_of, folded, lowered, normalize_domain
from bayesmilter.people.directory import Directory
from bayesmilter.servers import programs
from bayesmilter.servers.mailboxes import ADDRESS_CLASSES
from bayesmilter.servers.postfix import Postfix, items
from bayesmilter.settings import Settings

Table = dict[str, list[str]]

_RETRY_SECONDS = 300  # for what could not be read
_LISTABLE = re.compile(r"(?:proxy:)?((?:hash|btree|lmdb|cdb|dbm|texthash|inline):(.*))", re.DOTALL)
# A key ends at white space as in virtual(5), or at a colon as in aliases(5).
_ENTRY = re.compile(r'((?:"[^"]*+"|[^\s":])++)(?:\s*+:(?!include:)|\s)\s*+(.+)')
_VALUE_TOKEN = re.compile(r'\([^()]*+\)|<[^<>]*+>|[,;]|(?:"[^"]*+"|[^\s,;"(<])++')
_NOT_A_MAILBOX = ("|", "/", ":include:")
_DOMAIN_SETTINGS = [domain_setting for domain_setting, _, _ in ADDRESS_CLASSES]


class Aliases:
    def __init__(self, settings: Settings) -> None:
        self.unread: list[str] = []  # the tables that were left out
        self._settings = settings
        self._directory: Directory | None = None
        self._stamps: dict[str, int] = {}  # by file, from just before it was read
        self._retry_at = 0.0
        self._lock = threading.Lock()

    def directory(self) -> Directory:
        """Only the first call waits."""
        return self._directory or self.refresh()

    def refresh(self) -> Directory:
        """Reads it all again if a file has changed."""
        with self._lock:
            has_changed = any(_stamp(file) != known for file, known in self._stamps.items())
            is_due = self.unread and time.monotonic() > self._retry_at
            if self._directory is None or has_changed or is_due:
                self._stamps, self.unread = {}, []
                self._directory = self._read()
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            return self._directory

    def _read(self) -> Directory:
        site, delimiters = self._settings.site, self._settings.junk.delimiter
        aliases: Table = {}
        home: set[str] = set()
        site_domains = set(map(normalize_domain, self._settings.junk.domains))
        is_one_realm = True
        if postfix := Postfix.find(site.postfix):
            self._watch(str(postfix.folder / "main.cf"))
            try:
                home, is_one_realm = _login_domains(postfix)
                delimiters = postfix.get("recipient_delimiter")
                for table in reversed(postfix.tables("virtual_alias_maps", "alias_maps")):
                    aliases |= _parse(
                        self._list(postfix, table), _domains(postfix, "mydestination")
                    )
                site_domains.update(self._list_domains(postfix))
            except ConfigError:
                self.unread.append(str(postfix.folder))
                is_one_realm = False
        if site.login_domains:
            home = {normalize_domain(domain.rpartition("@")[2]) for domain in site.login_domains}
            is_one_realm = False
        if site.aliases_file:
            self._watch(str(site.aliases_file))
            try:
                aliases |= _parse(_read_text(site.aliases_file), home)
            except OSError:
                self.unread.append(str(site.aliases_file))
        # virtual(5) declares an alias domain by an entry whose key is the bare domain.
        site_domains |= aliases.keys() & set(map(domain_of, aliases))
        return Directory(aliases, home, is_one_realm, delimiters.replace("+", ""), site_domains)

    def _list_domains(self, postfix: Postfix) -> Iterator[str]:
        """Yield the domains for which Postfix receives mail, as far as they can be listed."""
        alias_tables = postfix.tables("virtual_alias_maps")
        for item in postfix.tables(*_DOMAIN_SETTINGS, "virtual_alias_domains"):
            if not _is_table(item):
                yield normalize_domain(item)
            elif item.startswith("/"):
                self._watch(item)
                with contextlib.suppress(OSError):
                    lines = _join_lines(_read_text(Path(item)))
                    yield from map(normalize_domain, items(" ".join(lines)))
            elif item not in alias_tables and _LISTABLE.fullmatch(item):
                yield from _parse(self._list(postfix, item), ())

    def _list(self, postfix: Postfix, table: str) -> str:
        with contextlib.suppress(ConfigError):
            if listable := _LISTABLE.fullmatch(table):
                self._watch(*glob(escape(listable[2]) + "*"))
                return programs.run("postmap", "-c", postfix.folder, "-s", listable[1])
        if not table.startswith("nis:"):  # which is in Postfix's default, and seldom there
            self.unread.append(table)
        return ""

    def _watch(self, *files: str) -> None:
        self._stamps.update((file, _stamp(file)) for file in files)


def _login_domains(postfix: Postfix) -> tuple[set[str], bool]:
    """Where a bare login gets its mail, and whether every name means one person at all domains."""
    local = _domains(postfix, "mydestination")
    hosted = _domains(postfix, "virtual_mailbox_domains", "relay_domains") - local
    system = {each for each in local - _domains(postfix, "myhostname") if each[:9] != "localhost"}
    is_one_realm = not hosted or (len(hosted) == 1 and not (system or _is_table(min(hosted))))
    home = local | hosted if is_one_realm else local
    return {each for each in home if not _is_table(each)}, is_one_realm


def _read_text(path: Path) -> str:
    if "\0" in (text := path.read_text("utf-8-sig", "replace")):
        raise OSError(f"{path} is not UTF-8 text")
    return text


def _join_lines(text: str) -> list[str]:
    """Return Postfix's logical lines: indented lines continue one, even past comment lines."""
    lines = [line for line in text.split("\n") if line.strip()[:1] not in ("", "#")]
    return re.sub(r"\n[^\S\n]", " ", "\n".join(lines)).split("\n")


def _parse(text: str, local_domains: Collection[str]) -> Table:
    """Parse a virtual(5) or aliases(5) table. A key without a domain applies at `local_domains`."""
    table: Table = {}
    for entry in filter(None, map(_ENTRY.match, _join_lines(text))):
        key = lowered(_unquote(entry[1]))
        # For local(8), `anna: anna@DOMAIN` names the mailbox and is not a loop.
        self_references = {f"{key}@{domain}": key for domain in local_domains}
        if targets := _parse_targets(entry[2]):
            table.setdefault(key, [self_references.get(target, target) for target in targets])
    bare = (name for name in table if "@" not in name)
    return {f"{name}@{domain}": table[name] for name in bare for domain in local_domains} | table


def _domains(postfix: Postfix, *settings: str) -> set[str]:
    return {normalize_domain(each) for name in settings for each in items(postfix.get(name))}


def _is_table(item: str) -> bool:
    return ":" in item or item.startswith("/")


def _parse_targets(value: str) -> list[str]:
    """Parse an RFC 822 address list. A program, a file or an `:include:` gives ""."""
    addresses: list[str] = []
    words: list[str] = []
    for token in [*_VALUE_TOKEN.findall(value), ","]:
        if token in (",", ";"):
            addresses += words
            words = []
        elif token.startswith("<"):
            addresses.append(token[1:-1])
            words = []  # they were the display name
        elif not token.startswith("("):
            words.append(token)
    names = (_unquote(address.removeprefix("\\")) for address in addresses)
    return ["" if name.startswith(_NOT_A_MAILBOX) else folded(name) for name in names]


def _unquote(name: str) -> str:
    return name[1:-1] if name[:1] == name[-1:] == '"' else name


def _stamp(file: str) -> int:
    try:
        return os.stat(file).st_ctime_ns
    except OSError:
        return 0
