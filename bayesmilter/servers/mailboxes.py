"""Which addresses reach the same mailbox with an extension as they do without one.

Postfix carries an extension through aliases to other people and other hosts, and a table may know
the extended address as something else, or not at all. So an address qualifies only if Postfix's own
tables leave it alone, and it is delivered by an agent that understands extensions.
"""

import logging
import re
import time
from collections.abc import Collection
from pathlib import Path

from bayesmilter.errors import ConfigError
from bayesmilter.servers.postfix import Postfix, items
from bayesmilter.settings import Settings

log = logging.getLogger(__name__)

_FRESH_SECONDS = 5  # how long a changed table may go unnoticed
_ADDRESS = re.compile(r"([a-z0-9._-]+)@([a-z0-9.-]+)")
_NEVER_SPLIT = re.compile(r"postmaster|mailer-daemon|double-bounce|owner-.*|.*-request")
_REWRITING = ("canonical_maps", "recipient_canonical_maps", "virtual_alias_maps")
_STEERING = ("transport_maps", "relocated_maps", "recipient_bcc_maps")
# In Postfix's order: the domains, their transport, and the table of their recipients.
ADDRESS_CLASSES = (
    ("mydestination", "local_transport", "local_recipient_maps"),
    ("virtual_mailbox_domains", "virtual_transport", "virtual_mailbox_maps"),
    ("relay_domains", "relay_transport", "relay_recipient_maps"),
)


class Mailboxes:
    """Asking runs Postfix's programs, so do it in a thread, and in only one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._postfix: Postfix | None = None
        self._known: dict[str, bool] = {}
        self._stale_at = 0.0
        self._problem = ""

    def plain(self, addresses: Collection[bytes]) -> set[bytes]:
        """None of them, if Postfix cannot be asked."""
        folded = {address: address.decode("latin-1").lower() for address in addresses}
        try:
            self._ask(set(folded.values()))
        except ConfigError as error:
            if str(error) != self._problem:
                log.warning("spam is only marked: %s", error)
            self._problem = str(error)
            return set()
        self._problem = ""
        return {address for address in addresses if self._known[folded[address]]}

    def try_tables(self) -> None:
        """Raises `ConfigError` if this process cannot read what it would need."""
        postfix = self._fresh_postfix()
        names = [
            name for domains, _, recipients in ADDRESS_CLASSES for name in (domains, recipients)
        ]
        tables = postfix.tables(*_REWRITING, *_STEERING, "alias_maps", *names)
        postfix.look_up(["nobody@invalid"], list(filter(_is_table, tables)))

    def _fresh_postfix(self) -> Postfix:
        if not self._postfix or time.monotonic() > self._stale_at:
            self._postfix, self._known = Postfix.find(self._settings.site.postfix), {}
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        if not self._postfix:
            raise ConfigError("there is no Postfix here to ask about aliases; set [site] postfix")
        return self._postfix

    def _ask(self, addresses: set[str]) -> None:
        postfix, junk = self._fresh_postfix(), self._settings.junk
        new = addresses - self._known.keys()
        delimiters = postfix.get("recipient_delimiter")
        by_domain: dict[str, set[str]] = {}
        for found in filter(None, map(_ADDRESS.fullmatch, new)):
            user, domain = found.groups()
            if not (_NEVER_SPLIT.fullmatch(user) or set(delimiters) & set(user)):
                by_domain.setdefault(domain, set()).add(user)
        extension = (junk.delimiter + junk.folder).lower()
        plain = {
            f"{user}@{domain}"
            for domain, users in by_domain.items()
            if junk.delimiter in delimiters
            for user in _plain_users(postfix, domain, users, extension)
        }
        self._known.update((address, address in plain) for address in new)


def _plain_users(postfix: Postfix, domain: str, users: set[str], extension: str) -> set[str]:
    found = next(
        (each for each in ADDRESS_CLASSES if is_domain_listed(postfix, each[0], domain)), None
    )
    if not found:
        return set()
    _, transport, recipient_maps = found
    agent = postfix.agent(postfix.get(transport))
    recipients = postfix.tables(recipient_maps)
    if agent not in ("local", "virtual", "lmtp") or any(map(_is_pattern, recipients)):
        return set()
    if agent == "local" and not _keeps_local_mail(postfix):
        return set()

    def keys(user: str) -> list[str]:
        """In the order in which Postfix tries them."""
        extended = user + extension
        return [f"{extended}@{domain}", f"{user}@{domain}", extended, user, f"@{domain}"]

    every_key = [key for user in users for key in keys(user)]
    parents = [domain[dot.start() + n :] for dot in re.finditer(r"\.", domain) for n in (0, 1)]
    wider = [domain, *parents, "*"]
    steering = postfix.tables(*_STEERING, *["alias_maps"] * (agent == "local"))
    taken = postfix.look_up([*every_key, *wider], steering).keys() | postfix.look_up(
        [keys(user)[0] for user in users], recipients
    )
    plain = {user for user in users if taken.isdisjoint([*keys(user), *wider])}
    if agent == "local":
        passed_on = postfix.look_up(users, postfix.tables("mailbox_transport_maps"))
        plain -= {user for user, onward in passed_on.items() if postfix.agent(onward) != "lmtp"}
    for name in _REWRITING:
        tables = postfix.tables(name)
        results = postfix.look_up(every_key, tables)
        for user in list(plain):
            first = next(filter(results.__contains__, keys(user)), None)
            # An alias to itself is how a mailbox is kept from a catch-all. A pattern, though,
            # sees only the address with its extension.
            is_own = first == f"{user}@{domain}" == results.get(first or "", "").lower()
            if first and not (is_own and not any(map(_is_pattern, tables))):
                plain.remove(user)
    return plain


def _keeps_local_mail(postfix: Postfix) -> bool:
    """Whether local(8) can pass an extension on to nothing but a mail store."""
    passed_on = postfix.get("mailbox_transport")
    return not (
        "forward" in postfix.get("propagate_unmatched_extensions")
        or postfix.tables("luser_relay", "fallback_transport", "fallback_transport_maps")
        or (passed_on and postfix.agent(passed_on) != "lmtp")
    )


def is_domain_listed(postfix: Postfix, setting: str, domain: str) -> bool:
    listed = items(postfix.get(setting))
    for path in [item for item in listed if item.startswith("/")]:
        try:
            lines = Path(path).read_text(errors="replace").splitlines()
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from None
        listed += items(" ".join(line for line in lines if not line.startswith("#")))
    if any(item.startswith("!") for item in listed):
        return False
    tables = list(filter(_is_table, listed))
    return domain in map(str.lower, listed) or bool(postfix.look_up([domain], tables))


def _is_table(item: str) -> bool:
    return ":" in item and item[0].isalpha()


def _is_pattern(table: str) -> bool:
    return bool(re.search(r"\b(regexp|pcre|tcp|socketmap):", table))
