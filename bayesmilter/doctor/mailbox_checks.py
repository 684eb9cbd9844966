"""Check that Dovecot files marked mail, and that the watched accounts can be read."""

import contextlib
from pathlib import Path

from bayesmilter.doctor.findings import RUN_SETUP, Check, NotTried
from bayesmilter.doctor.setup_checks import check_installed_files
from bayesmilter.imap.session import (
    IMAP_ERRORS,
    ImapSession,
    RefusedError,
    describe_imap_error,
    users_of,
)
from bayesmilter.installer import shipped
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.servers.postfix import Postfix
from bayesmilter.settings import ImapSettings, Settings
from bayesmilter.sources.folder_roles import Role

_ACCOUNTS_TRIED = 20  # of each [[imap]] table
_MOST_FAILURES = 3  # servers slow down, or lock out, a host whose logins keep failing


def dovecot_of(settings: Settings) -> Dovecot | None:
    """The usual Dovecot is not taken to belong to a Postfix in an unusual folder."""
    is_elsewhere = settings.site.postfix not in (None, Path("/etc/postfix"))
    return (
        None if is_elsewhere and not settings.site.dovecot else Dovecot.find(settings.site.dovecot)
    )


def junk_rule(settings: Settings, postfix: Postfix | None) -> Check:
    dovecot, junk = dovecot_of(settings), settings.junk
    if dovecot:
        yield from check_installed_files(settings, dovecot, postfix)
    if junk.header == shipped.TRIAL_HEADER:
        raise NotTried("this is a trial, so nothing is filed")
    kinds = postfix.deliveries() if postfix else set()
    if kinds == {"postfix"}:
        yield f"Postfix stores mail itself, so no rule files spam; use LMTP, or {RUN_SETUP}"
        return None
    if not (dovecot and "dovecot" in kinds):
        raise NotTried("no Dovecot here is known to get the mail; --send shows where spam lands")
    protocol = "lda" if postfix and postfix.uses_dovecot_lda() else "lmtp"
    has_sieve = "sieve" in dovecot.in_effect("mail_plugins", protocol).split()
    rules = [path for path in dovecot.site_scripts() if _tests(path, junk.header)]
    if not (has_sieve and rules):
        yield f"no Sieve rule files mail marked {junk.header} for everyone; {RUN_SETUP}"
    if settings.uses_folder_action and junk.delimiter not in dovecot.in_effect(
        "recipient_delimiter"
    ):
        yield f"Dovecot would refuse Junk addresses; set its recipient_delimiter = {junk.delimiter}"
    if settings.uses_folder_action and dovecot.in_effect("lmtp_save_to_detail_mailbox") == "yes":
        yield f"lmtp_save_to_detail_mailbox lets senders choose a folder; {RUN_SETUP}"
    return str(rules[0]) if rules else None


def _tests(script: Path, header: str) -> bool:
    with contextlib.suppress(OSError):
        lines = script.read_text(errors="replace").lower().splitlines()
        wanted = [f'"{header}{end}"'.lower() for end in ("", "-Flag", "-Status")]
        return any(name in line.partition("#")[0] for line in lines for name in wanted)
    return False


def imap(table: ImapSettings) -> Check:
    users = users_of(table)
    if not users:
        yield "no account is named; check users_file or users_command"
    failures = 0
    for user in users[:_ACCOUNTS_TRIED]:
        try:
            with contextlib.closing(ImapSession(table, user)) as session:
                roles = session.roles()
                session.statuses(["INBOX", *(n for n, role in roles.items() if role is Role.JUNK)])
                session.log_out()
        except IMAP_ERRORS as error:
            if isinstance(error, RefusedError):
                yield f"logged in as {user}, but {error}"
            else:
                remedy = "; check host, port and tls" if isinstance(error, OSError) else ""
                yield f"login as {user} failed: {describe_imap_error(error)}{remedy}"
            if (failures := failures + 1) == _MOST_FAILURES:
                break
        else:
            if Role.JUNK not in roles.values():
                yield f"{user} has no Junk folder; create one, or name it in junk_folders"
    return f"logged in to {min(len(users), _ACCOUNTS_TRIED)} of {len(users)} accounts"
