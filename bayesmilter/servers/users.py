"""Validate a user name that an administrator typed.

A name is refused as unknown only if Postfix or Dovecot says so. A failed lookup accepts it.
"""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from bayesmilter.errors import ConfigError, UsageError, printable
from bayesmilter.message.addresses import folded, normalize_pattern, patterns_for, split_address
from bayesmilter.people.directory import Directory
from bayesmilter.servers import programs
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.servers.mailboxes import ADDRESS_CLASSES, is_domain_listed
from bayesmilter.servers.postfix import Postfix
from bayesmilter.settings import Settings

_USER_NAME = re.compile(r"(?!\*@|\*$)[^\s<>,;@]+(?:@[\w-]+(?:\.[\w-]+)*)?")
_REWRITING_MAPS = ("canonical_maps", "recipient_canonical_maps", "virtual_alias_maps")
_LOOKUP_TIMEOUT_SECONDS = 10
_MAX_NAMED_MEMBERS = 5


def parse_user(text: str, directory: Directory) -> str:
    """Return the normalized name. Raise `UsageError` for a domain or a malformed name."""
    name = folded(normalize_pattern(text))
    if name.startswith("@") or name in directory.site_domains:
        raise UsageError(f"user {printable(text)!r} is a domain; name one address or login")
    if not _USER_NAME.fullmatch(name):
        raise UsageError(f"user {printable(text)!r} is not an address or a login name")
    return name


def resolve_user(text: str, directory: Directory, settings: Settings) -> str:
    """As `parse_user`, and also refuse an alias of several mailboxes and an unknown mailbox."""
    name = parse_user(text, directory)
    user = directory.person(name)
    mailboxes = directory.expand_alias(name)
    if user.names[0] not in mailboxes:
        members = [mailbox or "an unknown destination" for mailbox in mailboxes]
        if len(members) > _MAX_NAMED_MEMBERS:
            members[_MAX_NAMED_MEMBERS:] = [f"{len(members) - _MAX_NAMED_MEMBERS} more"]
        raise UsageError(f"user {name!r} is an alias for {', '.join(members)}; name one mailbox")
    # A spamd client can name users that no local server knows.
    if not (settings.spamd or user.aliases):
        with contextlib.suppress(ConfigError):
            if _is_unknown(user.names, directory, settings):
                raise UsageError(f"user {name!r} has no mailbox on this server; check the name")
    return name


def _is_unknown(names: Sequence[str], directory: Directory, settings: Settings) -> bool:
    """`names` are the forms of one user's name. Raise `ConfigError` if a lookup fails."""
    postfix = Postfix.find(settings.site.postfix)
    dovecot_file = settings.site.dovecot
    # Another Postfix may be a null client, on a host that filters for a remote server.
    if postfix and (settings.site.postfix or _uses_filter(postfix, settings)):
        answers = {_query_postfix(postfix, name, directory) for name in names if "@" in name}
        if True in answers or answers == {False}:
            return True not in answers
        if postfix.deliveries() != {"dovecot"} or postfix.get("transport_maps"):
            return False
        has_dovecot = bool(dovecot_file) or postfix.folder == Path("/etc/postfix")
    else:
        has_dovecot = bool(dovecot_file)
    dovecot = Dovecot.find(dovecot_file) if has_dovecot else None
    return dovecot is not None and all(_is_missing_from_userdb(dovecot, name) for name in names)


def _uses_filter(postfix: Postfix, settings: Settings) -> bool:
    ports = tuple(f":{listener.listen.port}" for listener in settings.listeners.values())
    values = postfix.as_written.values()
    return any("bayesmilter" in value or value.endswith(ports) for value in values)


def _query_postfix(postfix: Postfix, address: str, directory: Directory) -> bool | None:
    """Return whether Postfix knows the recipient `address`, or None if its tables do not say."""
    local_part, domain = split_address(address)
    class_settings = [
        maps for domains, _, maps in ADDRESS_CLASSES if is_domain_listed(postfix, domains, domain)
    ]
    tables = postfix.tables(*_REWRITING_MAPS, *class_settings[:1])
    tables = [table for table in tables if not table.startswith("nis:")]  # as in aliases.py
    if entries := postfix.look_up([address, local_part, f"@{domain}"], tables):
        return None if entries.keys() == {f"@{domain}"} else True
    if class_settings:
        return False if postfix.tables(class_settings[0]) else None
    is_site_domain = any(pattern[1:] in directory.site_domains for pattern in patterns_for(address))
    return None if is_site_domain or postfix.get("transport_maps") else False


def _is_missing_from_userdb(dovecot: Dovecot, name: str) -> bool:
    """Only the exit status tells an unknown user from a lookup that failed."""
    arguments = "-c", dovecot.file, "user", "--", name
    try:
        programs.run(
            "doveadm", *arguments, statuses=[os.EX_NOUSER], seconds=_LOOKUP_TIMEOUT_SECONDS
        )
    except ConfigError:
        return False
    return True
