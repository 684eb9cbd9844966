"""Every setting, declared once with its default and its documentation."""

import ipaddress
import math
import os
from dataclasses import MISSING, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

MAX_WORDS = 1000
MOST_HISTORY_DAYS = 366
ACTIONS = ("header", "folder", "reject")
LOOPBACK = ("127.0.0.0/8", "::1/128")

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


class Address(NamedTuple):
    """`HOST:PORT`, or `unix:PATH`, which has port 0."""

    host: str
    port: int = 0

    @classmethod
    def parse(cls, text: str) -> Address:
        if text.lower().startswith("unix:") and text[5:]:
            return cls(text[5:])
        host, _, port = text.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
            raise ValueError("must be HOST:PORT or unix:PATH")
        return cls(host.strip("[]"), int(port))

    @property
    def is_unix(self) -> bool:
        return self.port == 0

    def __str__(self) -> str:
        if self.is_unix:
            return f"unix:{self.host}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def networks(written: tuple[str, ...]) -> list[Network]:
    return [ipaddress.ip_network(each.strip(), strict=False) for each in written]


def setting(default: Any, doc: str, **limits: Any) -> Any:
    """`limits` may hold `least`, `most`, `choices` and `pattern`."""
    return field(default=default, metadata={"doc": doc, **limits})


class SharedSettings(NamedTuple):
    """The settings that a store keeps for itself, so that all who use it agree."""

    max_megabytes: float = 64.0
    method: str = "weighted"
    words: int = 10

    @property
    def max_bytes(self) -> float:
        return self.max_megabytes * 1e6

    @property
    def recipe(self) -> tuple[str, int]:
        """What the counts depend on."""
        return self.method, self.words


StatedSettings = dict[str, Any]  # those of `SharedSettings` that a configuration file gives


def shared_setting(name: str, doc: str, **limits: Any) -> Any:
    """None unless the file states it."""
    first = SharedSettings._field_defaults[name]
    return setting(None, f"{doc} The store keeps this.", in_new_store=first, **limits)


@dataclass(frozen=True, kw_only=True)
class StoreSettings:
    """Where lessons and counts are kept."""

    url: str = setting(
        "",
        "`redis://`, `rediss://` (TLS), `unix://`, `redis+sentinel://HOST:PORT,HOST:PORT/NAME`, "
        "`redis+cluster://HOST:PORT,HOST:PORT` or `sqlite:///PATH`. Empty means SQLite in the "
        "state folder.",
    )
    password_file: Path | None = setting(None, "A file that holds the Redis password.")
    prefix: str = setting(
        "bayesmilter",
        "Names this model's Redis keys. Hosts that share it share the model.",
        pattern=r"[^\s{}]+",
    )
    max_megabytes: float | None = shared_setting(
        "max_megabytes",
        "The cap on lessons and counts together. The default holds about 30,000 lessons.",
        least=0.1,
    )
    timeout_seconds: float = setting(
        5.0, "How long to wait for the store. Scoring never waits for it.", least=0.05
    )
    folder: Path | None = setting(None, "The state folder, if not the usual one.")

    @property
    def state_folder(self) -> Path:
        if self.folder:
            return self.folder
        if given_by_systemd := os.environ.get("STATE_DIRECTORY"):
            return Path(given_by_systemd.split(":")[0])
        states = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        return Path(states, "bayesmilter")


@dataclass(frozen=True, kw_only=True)
class ScoringSettings:
    """How a message is judged."""

    method: str | None = shared_setting(
        "method",
        "`laplace` and `tfidf` are the textbook methods.",
        choices=("weighted", "laplace", "tfidf"),
    )
    words: int | None = shared_setting("words", "How many words decide.", least=2, most=MAX_WORDS)
    odds: float = setting(9.0, "Spam when the odds of spam exceed this.", least=1)
    min_messages: int = setting(
        20,
        "Until this many spam and this many ham are learned, the verdict is `untrained`.",
        least=1,
    )
    show_words: bool = setting(
        False,
        "List the deciding words in an `X-Spam-Words` header and in spamd reports. Their weights "
        "come from other people's mail.",
    )

    @property
    def required_score(self) -> float:
        return math.log(self.odds)


@dataclass(frozen=True, kw_only=True)
class JunkSettings:
    """What happens to spam."""

    action: str = setting(
        "header",
        "`header` only marks it. `folder` also delivers it to `user+Junk@`, if that is certain to "
        "be the same mailbox. `reject` refuses the surest spam while the sender is connected, and "
        "marks the rest.",
        choices=ACTIONS,
    )
    header: str = setting(
        "X-Spam",
        "The name of our header field, and the start of our others'. Change it to run beside "
        "another filter.",
        pattern=r"[Xx]-[A-Za-z0-9-]{1,40}",
    )
    folder: str = setting(
        "Junk", "The address extension for `folder`.", pattern=r"[A-Za-z0-9_./-]+"
    )
    delimiter: str = setting("+", "Postfix's `recipient_delimiter`.", pattern=r"[+=_.-]")
    domains: tuple[str, ...] = setting(
        (), "`folder` extends addresses in these domains only. Empty means all."
    )
    reject_odds: float = setting(1000.0, "`reject` refuses above these odds.", least=1)


@dataclass(frozen=True, kw_only=True)
class SiteSettings:
    """The site's own servers, networks and people."""

    authserv_id: str = setting(
        "",
        "Believe `Authentication-Results` from the verifier of this name, and no other.",
        pattern=r"[\w.-]*",
    )
    relays: tuple[str, ...] = setting(
        (), "The networks of your front relays and backup MXs, whose `Received` is believed."
    )
    exempt_networks: tuple[str, ...] = setting((), "Mail from these networks is not judged.")
    login_domains: tuple[str, ...] = setting(
        (), "The domains at which `anna@DOMAIN` is the login `anna`. Empty leaves it to Postfix."
    )
    aliases_file: Path | None = setting(
        None, "Aliases that Postfix cannot list, as in its `virtual` file: `ALIAS MAILBOX, ...`."
    )
    postfix: Path | None = setting(None, "Postfix's configuration folder, if not its usual one.")
    dovecot: Path | None = setting(None, "Dovecot's configuration file, if not its usual one.")

    @cached_property
    def relay_networks(self) -> list[Network]:
        return networks(self.relays)

    @cached_property
    def exempt_ranges(self) -> list[Network]:
        return networks(self.exempt_networks)


@dataclass(frozen=True, kw_only=True)
class RecipientSettings:
    """Other terms for some recipients. Repeat the table. The most exact match holds."""

    match: tuple[str, ...] = setting(
        MISSING, "Addresses, logins, and domains written as `@DOMAIN`."
    )
    odds: float | None = setting(None, "In place of `[scoring] odds`.", least=1)
    action: str | None = setting(None, "In place of `[junk] action`.", choices=ACTIONS)
    exempt: bool | None = setting(None, "Their mail is not marked, junked or refused.")


@dataclass(frozen=True, kw_only=True)
class ListenerSettings:
    listen: Address = setting(MISSING, "`HOST:PORT` or `unix:PATH`.")
    allow: tuple[str, ...] = setting(LOOPBACK, "The networks that may connect over TCP.")
    socket_mode: str = setting("666", "A Unix socket's permissions.", pattern=r"0?[0-7]{3}")
    timeout_seconds: float = setting(
        300.0, "A client that is silent this long is dropped.", least=0.05
    )
    max_connections: int = setting(
        1000, "For each worker. Further clients are told to try again.", least=1
    )


@dataclass(frozen=True, kw_only=True)
class ProxySettings(ListenerSettings):
    """The SMTP proxy, for `smtpd_proxy_filter` or `content_filter`."""

    listen: Address = setting(Address("127.0.0.1", 10025), "`HOST:PORT` or `unix:PATH`.")
    next_hop: Address = setting(Address("127.0.0.1", 10026), "The SMTP server that takes the mail.")
    next_hop_timeout_seconds: float = setting(
        90.0, "How long to wait for its replies. Keep this below `smtpd_proxy_timeout`.", least=0.05
    )


@dataclass(frozen=True, kw_only=True)
class LmtpSettings(ProxySettings):
    """The LMTP proxy, between Postfix and Dovecot. Each mailbox gets its own verdict."""

    listen: Address = setting(Address("127.0.0.1", 10029), "`HOST:PORT` or `unix:PATH`.")
    next_hop: Address = setting(Address("127.0.0.1", 24), "The LMTP server that stores the mail.")
    next_hop_timeout_seconds: float = setting(
        240.0, "How long to wait for its replies. Keep this below `lmtp_rcpt_timeout`.", least=0.05
    )


@dataclass(frozen=True, kw_only=True)
class MilterSettings(ListenerSettings):
    """The milter, for `smtpd_milters`."""

    listen: Address = setting(Address("127.0.0.1", 10027), "`HOST:PORT` or `unix:PATH`.")
    timeout_seconds: float = setting(
        3600.0,
        "A client that is silent this long is dropped. Postfix is silent while it receives.",
        least=0.05,
    )
    learn_authenticated: bool = setting(False, "Learn mail from authenticated senders as ham.")


@dataclass(frozen=True, kw_only=True)
class SpamdSettings(ListenerSettings):
    """SpamAssassin's protocol, for `spamc` and Exim."""

    listen: Address = setting(Address("127.0.0.1", 10783), "`HOST:PORT` or `unix:PATH`.")
    socket_mode: str = setting("660", "A Unix socket's permissions.", pattern=r"0?[0-7]{3}")
    timeout_seconds: float = setting(
        30.0, "A client that is silent this long is dropped.", least=0.05
    )
    allow_tell: bool = setting(
        False,
        "Let every client teach. Otherwise TELL needs a Unix socket that is closed to other users.",
    )


@dataclass(frozen=True, kw_only=True)
class MetricsSettings:
    """Prometheus metrics at `/metrics` and a health check at `/health`."""

    listen: Address = setting(Address("127.0.0.1", 10028), "`HOST:PORT`.")


@dataclass(frozen=True, kw_only=True)
class HistorySettings:
    """Senders, recipients, subjects and deciding words, kept only if this table is there."""

    days: int = setting(14, "How long an entry is kept.", least=1, most=MOST_HISTORY_DAYS)
    max_megabytes: float = setting(
        200.0,
        "Past this the oldest go sooner. The default holds about 100,000 deliveries in Redis.",
        least=0.1,
    )


@dataclass(frozen=True, kw_only=True)
class ConsoleSettings:
    """The administrator's web pages."""

    listen: Address = setting(
        Address("127.0.0.1", 10030), "A loopback `HOST:PORT`, or `unix:PATH`."
    )
    password_file: Path | None = setting(MISSING, "A file that holds its password.")
    url: str = setting(
        "",
        "Behind a TLS proxy, the address that people open: `https://mail.example.org/spam/`.",
        pattern=r"(?i)|https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:\d{1,5})?(/[a-z0-9._~-]+)*/?",
    )


@dataclass(frozen=True, kw_only=True)
class ImapSettings:
    """Mailboxes to learn from. Repeat the table for each account or server."""

    host: str = setting(MISSING, "The IMAP server.")
    port: int = setting(0, "0 means 993 with implicit TLS, and 143 otherwise.", least=0, most=65535)
    tls: str = setting(
        "implicit", "`none` is allowed only to loopback.", choices=("implicit", "starttls", "none")
    )
    ca_file: Path | None = setting(None, "Certificates to trust in place of the system's.")
    user: str = setting("", "The account to watch.")
    master_user: str = setting("", "A Dovecot master login, through which `users` are watched.")
    users: tuple[str, ...] = setting((), "Accounts to watch with the one password or token.")
    users_file: Path | None = setting(None, "More of them, one a line. Read every five minutes.")
    users_command: tuple[str, ...] = setting(
        (), "A program, with arguments, that prints more of them."
    )
    password_file: Path | None = setting(None, "A file that holds the password.")
    token_file: Path | None = setting(
        None, "A file that holds an XOAUTH2 token. Read at each login."
    )
    token_command: tuple[str, ...] = setting(
        (), "A program, with arguments, that prints such a token."
    )
    poll_seconds: float = setting(60.0, "How often every folder is looked at.", least=0.05)
    junk_folders: tuple[str, ...] = setting((), "More folders that count as Junk.")
    trash_folders: tuple[str, ...] = setting((), "More folders that count as Trash.")
    sent_folders: tuple[str, ...] = setting((), "More folders that count as Sent.")
    trap_folders: tuple[str, ...] = setting((), "Folders where all that arrives is spam.")
    ignore_folders: tuple[str, ...] = setting((), "Folders that teach nothing.")
    first_contact_limit: int = setting(
        1000,
        "How many spam, and how many ham, to learn from a new account, if its share of the store "
        "allows that many.",
        least=0,
    )
    confirm_days: float = setting(
        3.0,
        "Read mail that stays in place this long confirms its label. 0 turns that off.",
        least=0,
    )


@dataclass(frozen=True, kw_only=True)
class DaemonSettings:
    """The processes of `serve`."""

    workers: int = setting(0, "Scoring processes. 0 means one for each core.", least=0, most=256)
    spool: Path | None = setting(
        None, "Where Dovecot's rules leave lessons. The default is `spool` in the state folder."
    )
    imap_threads: int = setting(4, "How many accounts are read at once.", least=1, most=64)
    imap_idle_connections: int = setting(
        15,
        "How many accounts keep a connection for IDLE. The rest are polled. With `imap_threads`, "
        "and one for `doctor`, this is the most connections that are ever open.",
        least=0,
    )
    stop_seconds: float = setting(60.0, "How long messages in flight get after SIGTERM.", least=0)
    stuck_seconds: float = setting(30.0, "A worker that is stuck this long is replaced.", least=1)


@dataclass(frozen=True, kw_only=True)
class Settings:
    store: StoreSettings = StoreSettings()
    scoring: ScoringSettings = ScoringSettings()
    junk: JunkSettings = JunkSettings()
    site: SiteSettings = SiteSettings()
    recipients: tuple[RecipientSettings, ...] = ()
    proxy: ProxySettings | None = None
    lmtp: LmtpSettings | None = None
    milter: MilterSettings | None = None
    spamd: SpamdSettings | None = None
    metrics: MetricsSettings | None = None
    history: HistorySettings | None = None
    console: ConsoleSettings | None = None
    imap: tuple[ImapSettings, ...] = ()
    daemon: DaemonSettings = DaemonSettings()
    file: Path | None = field(default=None, compare=False)  # that these were read from
    text: str = field(default="", compare=False, repr=False)  # of that file

    @property
    def spool_folder(self) -> Path:
        return self.daemon.spool or self.store.state_folder / "spool"

    @property
    def stated(self) -> StatedSettings:
        given = self.store.max_megabytes, self.scoring.method, self.scoring.words
        named = zip(SharedSettings._fields, given, strict=True)
        return {name: value for name, value in named if value is not None}

    @property
    def needs_daemon(self) -> bool:
        return bool(self.listeners or self.imap or self.daemon.spool or self.console)

    @property
    def uses_folder_action(self) -> bool:
        return "folder" in (self.junk.action, *(table.action for table in self.recipients))

    @property
    def listeners(self) -> dict[str, ListenerSettings]:
        named = {"proxy": self.proxy, "lmtp": self.lmtp, "milter": self.milter, "spamd": self.spamd}
        return {name: listener for name, listener in named.items() if listener}


REPEATED_TABLES = ("recipients", "imap")
TABLES: dict[str, Any] = {
    "store": StoreSettings,
    "scoring": ScoringSettings,
    "junk": JunkSettings,
    "site": SiteSettings,
    "recipients": RecipientSettings,
    "proxy": ProxySettings,
    "lmtp": LmtpSettings,
    "milter": MilterSettings,
    "spamd": SpamdSettings,
    "metrics": MetricsSettings,
    "history": HistorySettings,
    "console": ConsoleSettings,
    "imap": ImapSettings,
    "daemon": DaemonSettings,
}
