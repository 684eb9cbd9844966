"""A read-only IMAP connection. Folders are opened with EXAMINE and read with PEEK.

After `RefusedError` the connection can still be used. After any other of `IMAP_ERRORS` it cannot.
"""

import contextlib
import re
import ssl
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple, cast

from imapclient import SocketTimeout
from imapclient.datetime_util import parse_to_datetime
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError, LoginError

from bayesmilter.helper import expire_answers, output_of, parse_secret, read_file, read_secret
from bayesmilter.imap.client import Client
from bayesmilter.imap.redaction import RedactingClient, redact_errors
from bayesmilter.message.mime import MAX_MESSAGE_BYTES
from bayesmilter.settings import ImapSettings
from bayesmilter.sources.folder_roles import Role, roles_of, sent_folders
from bayesmilter.tls import create_client_context

IMAP_ERRORS = (IMAPClientError, OSError, UnicodeError)

_TIMEOUT = SocketTimeout(connect=10, read=30)
_PAGE = 500  # UIDs in one command, whose length servers limit
_SEARCH_PAGE = 50_000  # UIDs in one answer, which imaplib limits to a megabyte
_FETCH_BYTES = 8 << 20
_MAX_HEADER_BYTES = 128 << 10  # a sender can make a header as large as a whole message
_STATUS_ATTEMPTS = 3
# The codes of RFC 5530, and the words of servers that have none.
_PASSING = re.compile(r"unavailable|inuse|\[limit|too many|maximum number|throttl|try again", re.I)
_LASTING = re.compile(r"noperm|permission denied", re.I)
_ACCOUNT_FAILURE = re.compile(r"user\+IP|internal error", re.I)
_LOGIN_REMEDIES = {
    r"authorizationfailed|authorization failed": "check that the user exists, and that "
    "master_user may log in as that user",
    r"privacyrequired|plaintext auth|cleartext auth": "the server requires TLS, so check tls",
    r"\[expired": "renew the password or token",
    r"authenticationfailed|(?:authenticat\w+|login) failed|credentials|password": "check the user "
    "and the password or token",
}


class ServerFullError(IMAPClientError):  # type: ignore[misc]
    """The server is up, but has no room for another session."""


class RefusedError(IMAPClientError):  # type: ignore[misc]
    """The server will not show a folder, or something in it."""

    def __init__(self, folder: str, answer: str) -> None:
        self.folder = folder
        self.is_passing = bool(_PASSING.search(answer))
        self.is_lasting = bool(_LASTING.search(answer))
        cure = "; with Dovecot's ACL plugin, use the master login that `setup` writes"
        may_be_acl = self.is_lasting or (folder == "INBOX" and "exist" in answer)
        super().__init__(f"cannot read {folder!r}: {answer}{cure * may_be_acl}")


class Status(NamedTuple):
    validity: int
    next_uid: int
    changes: int  # moves on when flags do; 0 if the server cannot say
    messages: int


class Summary(NamedTuple):
    """What is fetched of a message before its body is."""

    flags: frozenset[str]  # in lower case
    header: bytes
    size: int
    received_at: float  # which a move keeps
    saved_at: float | None  # in this mailbox, if the server has SAVEDATE

    @property
    def is_read(self) -> bool:
        return "\\seen" in self.flags


class ImapSession:
    def __init__(self, settings: ImapSettings, user: str) -> None:
        self.skips_refused_messages = False
        self.sent_folders: set[str] = set()  # as of the last call of `roles`
        self._settings = settings
        self._folder = ""
        self._opened: dict[bytes, Any] = {}
        self._last_seen: dict[str, tuple[int, int]] = {}
        self._searches_keywords = True
        secret = _secret(settings)
        implicit = settings.tls == "implicit"
        ca_certificates = read_file(settings.ca_file) if settings.ca_file else None
        ssl_context = create_client_context(ca_certificates) if settings.tls != "none" else None
        port = settings.port or (993 if implicit else 143)
        with _noticing_a_full_server():
            with redact_errors(secret):
                client = Client(
                    settings.host,
                    port,
                    ssl=implicit,
                    ssl_context=ssl_context if implicit else None,
                    timeout=_TIMEOUT,
                )
            client.normalise_times = False
            self._client = cast(Client, RedactingClient(client, secret))
            try:
                if settings.tls == "starttls":
                    self._client.starttls(ssl_context)
                self._log_in(user, secret)
            except BaseException:
                self.close()
                raise

    def _log_in(self, user: str, secret: str) -> None:
        if not self._settings.password_file:
            self._client.oauth2_login(user, secret)
        elif self._settings.master_user:
            self._client.plain_login(
                self._settings.master_user, secret, authorization_identity=user
            )
        elif (user + secret).isascii():
            self._client.login(user, secret)
        else:
            self._client.plain_login(user, secret)

    def roles(self) -> dict[str, Role]:
        """The user's own folders that can teach something, and Trash."""
        listed = self._client.folders()
        delimiter = next((each.delimiter for each in listed if each.delimiter), "")
        folders = {each.name: each.attributes for each in listed}
        own, shared = self._prefixes()
        self.sent_folders = sent_folders(dict(folders), delimiter, self._settings, own)
        return {
            name: role
            for name, role in roles_of(dict(folders), delimiter, self._settings, own).items()
            if role is not Role.IGNORED
            and not {"\\noselect", "\\nonexistent"}.intersection(folders[name])
            and not (role in (Role.MAIL, Role.TRASH) and f"{name}{delimiter}".startswith(shared))
        }

    def _prefixes(self) -> tuple[str, tuple[str, ...]]:
        """Of the user's own folders, and of those that others can put mail into."""
        if not self._client.has_capability("NAMESPACE"):
            return "", ()
        own, others, shared = self._client.namespace()
        foreign = tuple(prefix for prefix, _ in (*(others or ()), *(shared or ())) if prefix)
        return own[0][0] if own else "", foreign

    def statuses(self, folders: Sequence[str]) -> dict[str, Status]:
        self._leave()
        items = ["UIDVALIDITY", "UIDNEXT", "MESSAGES"]
        items += ["HIGHESTMODSEQ"] * self._client.has_capability("CONDSTORE")
        statuses = {}
        for folder in folders:
            with _noticing_refusal(folder):
                found = self._client.status(folder, items)
            if not {"UIDVALIDITY", "UIDNEXT", "MESSAGES"} <= found.keys():
                raise RefusedError(folder, "its STATUS is incomplete")
            self._last_seen[folder] = found["UIDNEXT"], found["MESSAGES"]
            statuses[folder] = Status(
                found["UIDVALIDITY"],
                found["UIDNEXT"],
                found.get("HIGHESTMODSEQ", 0),
                found["MESSAGES"],
            )
        return statuses

    def steady_statuses(self, seen: dict[str, Status]) -> dict[str, Status]:
        """Ask until two answers agree, so that both ends of a move are in the same picture."""
        for _ in range(_STATUS_ATTEMPTS):
            before, seen = seen, self.statuses(list(seen))
            if before == seen:
                break
        return seen

    def open(self, folder: str) -> int:
        """Returns the folder's UIDVALIDITY."""
        self._folder = ""
        with _noticing_refusal(folder):
            self._opened = self._client.select_folder(folder, readonly=True)
        self._folder = folder
        return int(self._opened[b"UIDVALIDITY"])

    def search(self, first: int, end: int, *criteria: str, most: int | None = None) -> list[int]:
        """Undeleted messages with `first` <= UID < `end`, or the newest `most` of them."""
        if first >= end:
            return []
        count = self._opened[b"EXISTS"]
        pages: list[list[str]] = [[]]
        if min(count, end - first) > _SEARCH_PAGE:
            # By position, as UIDs can be sparse. From the end, as an expunge moves mail towards 1.
            tops = range(count, 0, -_SEARCH_PAGE)
            pages = [
                [f"{max(top - _SEARCH_PAGE + 1, 1)}:{'*' if top == count else top}"] for top in tops
            ]
        found: set[int] = set()
        for page in pages:
            with _noticing_refusal(self._folder):
                uids = self._client.search(
                    [*page, "UID", f"{first}:{end - 1}", "UNDELETED", *criteria]
                )
            found.update(uid for uid in uids if first <= uid < end)
            if most and len(found) >= most:
                break
        return sorted(found)[-most if most else 0 :]

    def having_keyword(self, first: int, end: int, keyword: str) -> list[int]:
        """Exchange has no keywords, refuses a search for one, and hangs up after a few of those."""
        in_use = {flag.lower() for flag in self._opened.get(b"FLAGS", ())}
        if not (self._searches_keywords and keyword.lower().encode() in in_use):
            return []
        try:
            return self.search(first, end, "KEYWORD", keyword)
        except RefusedError as refusal:
            if refusal.is_passing:
                raise
            self._searches_keywords = False
            return []

    def summaries(self, uids: Sequence[int]) -> dict[int, Summary]:
        wanted = [
            "FLAGS",
            "RFC822.SIZE",
            "INTERNALDATE",
            f"BODY.PEEK[HEADER]<0.{_MAX_HEADER_BYTES}>",
        ]
        fetched = self._fetch(
            uids, *wanted, *["SAVEDATE"] * self._client.has_capability("SAVEDATE")
        )
        return {
            uid: _summary(items)
            for uid in uids
            if (items := fetched.get(uid, {})).get(b"BODY[HEADER]<0>")
        }

    def dates(self, uids: Sequence[int]) -> dict[int, datetime]:
        fetched = self._fetch(uids, "INTERNALDATE").items()
        return {uid: items[b"INTERNALDATE"] for uid, items in fetched if items.get(b"INTERNALDATE")}

    def messages(self, sizes: dict[int, int]) -> Iterator[tuple[int, bytes]]:
        """As much of each as is ever scanned, a few megabytes at a time."""
        uids = list(sizes)
        while uids:
            total = count = 0
            while count < len(uids) and total < _FETCH_BYTES:
                total += min(sizes[uids[count]], MAX_MESSAGE_BYTES)
                count += 1
            fetched = self._fetch(uids[:count], f"BODY.PEEK[]<0.{MAX_MESSAGE_BYTES}>")
            for uid in uids[:count]:
                if raw := fetched.get(uid, {}).get(b"BODY[]<0>"):
                    yield uid, raw
            del uids[:count]

    def _fetch(self, uids: Sequence[int], *items: str) -> dict[int, dict[bytes, Any]]:
        fetched: dict[int, dict[bytes, Any]] = {}
        for start in range(0, len(uids), _PAGE):
            page = uids[start : start + _PAGE]
            try:
                with _noticing_refusal(self._folder):
                    fetched.update(self._client.fetch(page, items))
            except RefusedError as refusal:
                if refusal.is_passing or not self.skips_refused_messages:
                    raise
                for uid in page if len(page) > 1 else ():
                    fetched.update(self._fetch([uid], *items))
        return fetched

    @property
    def can_idle(self) -> bool:
        return bool(self._client.has_capability("IDLE"))

    def has_changed(self, folder: str) -> bool:
        """Opens it, and compares it with its last status. IDLE would not report such a change."""
        self.open(folder)
        now = self._opened.get(b"UIDNEXT"), self._opened[b"EXISTS"]
        return None not in now and now != self._last_seen.get(folder, now)

    def start_idle(self) -> int | None:
        """Enter IDLE, and return a descriptor that becomes readable when the open mailbox changes.

        If the server reports a change at once, leave IDLE and return None. That response may be
        in the read buffer already, where it would not make the descriptor readable.
        """
        self._client.idle()
        if any(response[0] != b"OK" for response in self._client.idle_check(timeout=0)):
            self.stop_idle()
            return None
        return int(self._client.socket().fileno())

    def stop_idle(self) -> None:
        self._client.idle_done()

    def _leave(self) -> None:
        """STATUS of the open folder may be stale. CLOSE expunges nothing after EXAMINE."""
        if self._folder:
            self._client.close_folder()
            self._folder = ""

    def log_out(self) -> None:
        with contextlib.suppress(*IMAP_ERRORS):
            self._client.logout()
        self.close()

    def close(self) -> None:
        with contextlib.suppress(*IMAP_ERRORS):
            self._client.shutdown()


def _summary(items: dict[bytes, Any]) -> Summary:
    received = items.get(b"INTERNALDATE") or datetime.now()
    save_date = items.get(b"SAVEDATE")
    saved_at = parse_to_datetime(save_date, False).timestamp() if save_date else None
    flags = frozenset(
        str(flag, "latin-1").lower() for flag in items[b"FLAGS"] if type(flag) is bytes
    )
    header, size = items[b"BODY[HEADER]<0>"], items[b"RFC822.SIZE"]
    return Summary(flags, header, size, received.timestamp(), saved_at)


@contextlib.contextmanager
def _noticing_refusal(folder: str) -> Iterator[None]:
    try:
        yield
    except IMAPClientAbortError:
        raise
    except IMAPClientError as error:
        raise RefusedError(folder, str(error).partition("\n")[0]) from None


@contextlib.contextmanager
def _noticing_a_full_server() -> Iterator[None]:
    """A full server keeps a new client waiting, hangs up on it, or says so."""
    try:
        yield
    except (TimeoutError, ConnectionResetError, ssl.SSLEOFError, IMAPClientAbortError) as error:
        raise ServerFullError(f"the server did not take the connection: {error}") from None
    except IMAPClientError as error:
        said = str(error)
        if not _ACCOUNT_FAILURE.search(said) and (_PASSING.search(said) or "BYE" in said):
            raise ServerFullError(f"the server did not take the connection: {said}") from None
        if isinstance(error, LoginError):
            expire_answers()
        raise


def describe_imap_error(error: Exception) -> str:
    """Return the text of `error`, with the remedy that the server's response supports."""
    if not isinstance(error, LoginError):
        return str(error)
    # IMAPClient prefixes the response with the name of the command.
    response = re.sub(r"^(?:login|authenticate) failed: ", "", str(error))
    remedy = next(
        (
            remedy
            for pattern, remedy in _LOGIN_REMEDIES.items()
            if re.search(pattern, response, re.I)
        ),
        "see the IMAP server's log for the cause",
    )
    return f"{response}; {remedy}"


def _secret(settings: ImapSettings) -> str:
    path = settings.password_file or settings.token_file
    if path:
        return read_secret(path)
    return parse_secret(output_of(settings.token_command), "the output of token_command").strip()


def users_of(settings: ImapSettings) -> list[str]:
    lines = [settings.user, *settings.users]
    if settings.users_file:
        lines += read_file(settings.users_file).splitlines()
    if settings.users_command:
        lines += output_of(settings.users_command).splitlines()
    return [user for user in dict.fromkeys(map(str.strip, lines)) if user and user[0] != "#"]
