"""Send GTUBE through Postfix as an outsider's mail would go, and find where it lands."""

import contextlib
import re
import smtplib
import time
from collections.abc import Callable
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import partial
from typing import NamedTuple

from bayesmilter.doctor.findings import RUN_SETUP, Check
from bayesmilter.doctor.mailbox_checks import dovecot_of
from bayesmilter.errors import ConfigError, UsageError
from bayesmilter.gateways.smtp_wire import REJECTION
from bayesmilter.imap.session import IMAP_ERRORS, ImapSession, users_of
from bayesmilter.installer.shipped import TRIAL_HEADER
from bayesmilter.message.addresses import split_address
from bayesmilter.message.gtube import GTUBE
from bayesmilter.message.headers import stamped_verdict
from bayesmilter.servers import programs
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.servers.postfix import Postfix, items
from bayesmilter.settings import ImapSettings, Settings
from bayesmilter.sources.folder_roles import Role, role_by_name

_SECONDS = 30
_NEWEST = 100  # of each folder's messages, which are searched


class Landing(NamedTuple):
    folder: str
    is_junk: bool
    header: bytes


Finder = Callable[[str], Landing | None]  # is given a Message-ID


def send(settings: Settings, postfix: Postfix | None, address: str, user: str | None) -> Check:
    if not re.fullmatch(r"[^\s<>@]+@[^\s<>@]+", address):
        raise UsageError(f"{address} is not a mail address")
    if not postfix:
        raise ConfigError("Postfix is not set up on this host; --postfix names its folder")
    user, find = _finder(settings, [user] if user else [address, split_address(address)[0]])
    message = _compose(address)
    try:
        with smtplib.SMTP(*_entrance(postfix), postfix.get("myhostname"), _SECONDS) as client:
            client.send_message(message, "", [address])  # no sender, so nothing answers it
    except OSError as error:
        if isinstance(error, smtplib.SMTPDataError) and REJECTION[10:] in error.args[1]:
            return 'refused, as action = "reject" asks, so the Junk rule was not tried'
        yield f"Postfix did not take it: {error}"
        return None
    if not (landing := _wait_for(find, message["Message-ID"])):
        yield f"Postfix took it, but {user} has not got it; see Postfix's log, or give --user"
        return None
    verdict = stamped_verdict(landing.header)
    where = f"it landed in {landing.folder} of {user}"
    if verdict != "spam":
        yield f"{where} {'as ' + verdict if verdict else 'unmarked'}, so the filter missed it"
    elif not (landing.is_junk or settings.junk.header == TRIAL_HEADER):
        yield f"{where}, marked as spam, but no rule filed it; {RUN_SETUP}"
    return f"{where}, marked as spam"


def _wait_for(find: Finder, message_id: str) -> Landing | None:
    """Dovecot can fail a look into a mailbox that this very delivery is creating."""
    deadline = time.monotonic() + _SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.5)
        with contextlib.suppress(ConfigError):
            if landing := find(message_id):
                return landing
    return find(message_id)


def _compose(address: str) -> EmailMessage:
    message = EmailMessage()
    message["From"], message["To"] = "bayesmilter doctor <doctor@doctor.invalid>", address
    message["Subject"], message["Date"] = "A test of the spam filter", formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain="doctor.invalid")
    message.set_content(
        f"Every spam filter takes this line for spam. You can delete it.\n\n{GTUBE}"
    )
    return message


def _entrance(postfix: Postfix) -> tuple[str, int]:
    service = next((each for each in postfix.entrances() if each.endswith("/inet")), "smtp/inet")
    host, _, port = service.removesuffix("/inet").rpartition(":")
    interfaces = items(postfix.get("inet_interfaces"))
    if not host and not {"all", "loopback-only", "localhost", "127.0.0.1"} & set(interfaces):
        host = interfaces[0]
    return host.strip("[]") or "127.0.0.1", int(port) if port.isdigit() else 25


def _finder(settings: Settings, names: list[str]) -> tuple[str, Finder]:
    for table in settings.imap:
        watched = {user.lower(): user for user in users_of(table)}
        for name in names:
            if user := watched.get(name.lower()):
                return user, partial(_find_by_imap, table, user)
    if dovecot := dovecot_of(settings):
        for name in names:
            if programs.succeeds("doveadm", "-c", dovecot.file, "user", "--", name):
                return name, partial(_find_by_doveadm, dovecot, name)
    raise ConfigError(f"{names[0]} is not a mailbox of Dovecot's or the watcher's; give --user")


def _find_by_imap(table: ImapSettings, user: str, message_id: str) -> Landing | None:
    try:
        with contextlib.closing(ImapSession(table, user)) as session:
            roles = session.roles()
            for folder, status in session.statuses(list(roles)).items():
                session.open(folder)
                first = max(status.next_uid - _NEWEST, 1)
                uids = session.search(first, status.next_uid, "HEADER", "Message-ID", message_id)
                for summary in session.summaries(uids).values():
                    return Landing(folder, roles[folder] is Role.JUNK, summary.header)
    except IMAP_ERRORS as error:
        raise ConfigError(
            f"it was sent, but the mailbox of {user} cannot be read: {error}"
        ) from None
    return None


def _find_by_doveadm(dovecot: Dovecot, user: str, message_id: str) -> Landing | None:
    query = "since", "2days", "header", "Message-ID", message_id
    found = dovecot.run("doveadm", "fetch", "-u", user, "mailbox hdr", *query)
    if not found.strip():
        return None
    first_line, _, header = found.partition("\n")
    folder = first_line.removeprefix("mailbox: ")
    is_junk = folder.removeprefix(dovecot.prefix) in dovecot.junk_mailboxes() or (
        role_by_name(folder, dovecot.separator, dovecot.prefix) is Role.JUNK
    )
    return Landing(folder, is_junk, header.encode(errors="replace"))
