"""Where a message entered the site, by the Received fields that the site's own servers wrote.

Everything below the field of that hop is the sender's own writing, and is not believed.
"""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from ipaddress import ip_network
from socket import AF_INET, AF_INET6, inet_pton
from typing import NamedTuple

from bayesmilter.message.headers import Field, Header
from bayesmilter.settings import Network

Networks = Sequence[Network]

_MAX_EARLIER_HOPS = 8
_MAX_PARSED_BYTES = 4096  # of a Received value; Postfix accepts a HELO of up to 2,048
_MIN_WRAPPED_LINE_BYTES = 900  # Postfix's SMTP and LMTP clients wrap lines at 990 or 998
_MAX_HOST_NAME_LENGTH = 255
# The first word is the client's HELO, which may look like an address too.
_CLIENT = re.compile(
    rb"from (?:\S+ \((?:[^\s=()]+ )?\[(?:ipv6:)?([0-9a-f:.]+)\]"  # Postfix, Sendmail, Exim
    rb"|\[([0-9a-f:.]+)\](?::\d+)? (?:\((?:port|helo|ident)=|by )"  # Exim, for a nameless client
    rb"|\S+ \(([0-9a-f:.]+)\) by )",  # Exchange, qmail
    re.IGNORECASE,
)
_CLIENT_NAME = re.compile(rb"from \S+ \((?:\S+@)?([^\s=()@]+) \[")
_HOST_NAME = re.compile(r"(?:[\w-]{1,63}\.){1,10}[a-z][\w-]{1,62}")
_LETTERS, _DIGITS = re.compile("[a-z]+"), re.compile("[0-9]+")
_COMMENTS = rb"(?:\((?:[^()]++|\([^()]*+\))*+\) )*+"  # Dovecot's TLS comment has one nested
_INTO_MAILBOX = re.compile(rb"from \S++ %sby \S++ %swith LMTP" % (_COMMENTS, _COMMENTS), re.I)
_FORWARDED = re.compile(rb"by \S+ \(Postfix\) id ")  # by a local alias; `sendmail` names its user
# Gmail and qmail write these above the field that names the client.
_INTERNAL_TRANSFER = re.compile(
    rb"by [\da-f]*+[.:][\da-f.:]++ with SMTP id |\(qmail \d++ invoked (?:from network|by alias)"
)
# `sendmail` of Postfix, Sendmail and Exim, and SpamAssassin's report.
_LOCAL_SUBMISSION = re.compile(
    rb"by \S++ \(Postfix, from userid |\(from \S++ by |from \S{1,255}+ by \S++ with (?:local|Spam)"
)
# fetchmail and getmail name the server that they polled.
_RETRIEVAL = re.compile(
    rb"from \S++ (?:\(?\[([\da-f:.]++)\]|\(([\d.]++))(?::\d++)?\)? by \S++ with (?:IMAP|POP)", re.I
)
# RFC 3848. Postfix starts this line itself, so it holds none of the client's text.
_HAS_LOGGED_IN = re.compile(
    rb"from [^\n]*(?:\n\t\([^\n]*|\n\t [^\n]*)*?(?:\n\t\(Authenticated sender: ([^\n]*)\)\r?)?"
    rb"\n\tby \S+ \([^)\n]*\) with (?:E|UTF8)SMTPS?A\b"
)
# A relay, a container's gateway or a content filter has such an address, and all mail shares it.
_PRIVATE_NETWORKS = (
    "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 169.254.0.0/16 ::1 fc00::/7 fe80::/10"
)
PRIVATE = list(map(ip_network, f"127.0.0.0/8 {_PRIVATE_NETWORKS}".split()))
# Stored tokens count the rest of 127.0.0.0/8 as public. A change is a new `TOKENS_VERSION`.
PRIVATE_FOR_TOKENS = list(map(ip_network, f"127.0.0.1 {_PRIVATE_NETWORKS}".split()))
_PRIVATE_RANGES = {
    size: [(int(n[0]), int(n[-1])) for n in PRIVATE_FOR_TOKENS if n.max_prefixlen == 8 * size]
    for size in (0, 4, 16)
}
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"


class Hop(NamedTuple):
    client: str = ""  # its IP address
    border: int = 0  # the site wrote this much of the header
    is_relayed: bool = False  # by a front relay or a backup MX
    has_logged_in: bool = False
    login: str = ""  # only if the server wrote the name down
    is_local: bool = False  # the message was made on the server, as a bounce or cron's mail is
    name: str = ""  # the client's, as the server found it
    has_field: bool = False  # its Received field starts at the border
    server_start: int = 0  # the offset of the first field that the receiving server wrote
    is_below_top: bool = False  # the walk passed a relay or a handoff
    is_internal: bool = False  # the message is known to have started at the site or a relay


class Route(NamedTuple):
    """As tokens."""

    known: Collection[str] = ()  # what the site's servers found of the host and the proof
    claimed: Collection[str] = ()  # the hosts before that one, by the sender's word


def entry_hop(
    header: Header,
    relays: Networks,
    client: str = "",
    border: int | None = None,
    ours: str = "",
    follow_handoffs: bool = True,
) -> Hop:
    """Return the topmost hop whose client is not in `relays`.

    A gateway may know the `client`. A milter is not shown its Received field, so it gives the
    `border` too. `ours` is the name of our own field, on a site where mail returns from the proxy.
    `follow_handoffs` also passes the fields that `_is_handoff` and `_is_retrieval` accept.
    """
    fields = header.received.copy()
    while fields and border is None and _INTO_MAILBOX.match(_unfold(fields[0].value)):
        del fields[0]
    while len(fields) > 1 and border is None and _FORWARDED.match(_unfold(fields[0].value)):
        del fields[0]
    if border is not None:
        current = Field(border, border, b"")
        hop = Hop(client, border)
        fields = [field for field in fields if field.start >= border]
    elif not fields:
        return Hop(client, 0 if client else header.unmarked_border(), is_internal=not client)
    else:
        current = fields.pop(0)
        hop = _hop(current.value, current.start)
        if client and _packed(hop.client) != _packed(client):
            return Hop(client)
        is_return = ours and hop.client in ("127.0.0.1", "::1") and fields and not client
        if is_return and any(field.start < fields[0].start for field in header.find(ours, 1)):
            current = fields.pop(0)
            hop = _hop(current.value, current.start)
        if not fields and current.value.startswith(b"by "):
            hop = hop._replace(is_local=True)
    return _follow_relays(hop, current, fields, relays, follow_handoffs)


def _follow_relays(
    hop: Hop, current: Field, fields: list[Field], relays: Networks, follow_handoffs: bool
) -> Hop:
    """Walk from `hop`, which the field `current` records, down the Received `fields` below it."""
    is_retrieved = False
    for field in fields:
        if hop.has_logged_in:
            break
        line = _unfold(current.value) if follow_handoffs and (relays or not hop.client) else b""
        is_retrieval = _is_retrieval(line, relays)
        is_relay = is_retrieval or is_within(hop.client, relays)
        if not (is_relay or _is_handoff(line, relays)):
            break
        is_retrieved |= is_retrieval
        hop = _hop(field.value, field.start)._replace(
            is_relayed=is_relay or hop.is_relayed,
            is_below_top=True,
            server_start=current.end if is_relay else hop.server_start,
        )
        current = field
    else:
        if current.value and not hop.client and _is_local_origin(_unfold(current.value)):
            hop = hop._replace(is_internal=True)
    if is_within(hop.client, relays):
        hop = hop._replace(client="", is_internal=True)
    if is_retrieved:  # the provider's other customers are not the site's users
        return hop._replace(has_logged_in=False, login="", is_internal=False)
    return hop


def _is_handoff(line: bytes, relays: Networks) -> bool:
    """Whether the Received value `line` records a transfer within the host that wrote it."""
    if _INTERNAL_TRANSFER.match(line) or _INTO_MAILBOX.match(line) or _FORWARDED.match(line):
        return True
    return bool(_LOCAL_SUBMISSION.match(line)) and is_within("127.0.0.1", relays)


def _is_retrieval(line: bytes, relays: Networks) -> bool:
    """Whether the Received value `line` records a download from a server in `relays`."""
    match = _RETRIEVAL.match(line)
    return bool(match and is_within((match[1] or match[2]).decode(), relays))


def _is_local_origin(line: bytes) -> bool:
    """Whether `line`, the value of a message's oldest Received field, involves no client."""
    return line[:5].lower() != b"from " or bool(_LOCAL_SUBMISSION.match(line))


def earlier_hosts(header: Header, entry: Hop) -> list[str]:
    """The tokens of the public hosts below the entry hop."""
    below = [field for field in header.received if field.start >= entry.border + entry.has_field]
    hops = (
        _hop(field.value, field.start)
        for field in below[:_MAX_EARLIER_HOPS]
        if field.value[:4] == b"from"
    )
    return [token for hop in hops for token in described(hop.client, hop.name)]


def is_within(client: str, networks: Networks) -> bool:
    packed = _packed(client) if networks else b""
    number, version = int.from_bytes(packed), 4 if len(packed) == 4 else 6
    return bool(packed) and any(
        network.version == version and number & int(network.netmask) == int(network.network_address)
        for network in networks
    )


def sending_network(client: str) -> bytes:
    """Return the /24 or /48 of `client`, or b"" if it is private, loopback or not an address."""
    network = get_token_network(client)
    return b"" if len(network) == 3 and network[0] == 127 else network


@lru_cache(maxsize=4096)
def get_token_network(client: str) -> bytes:
    """Return the /24 or /48 of `client`, or b"" if it is in `PRIVATE_FOR_TOKENS`."""
    packed = _packed(client)
    number = int.from_bytes(packed)
    for first, last in _PRIVATE_RANGES[len(packed)]:
        if first <= number <= last:
            return b""
    return packed[: 3 if len(packed) == 4 else 6]


@lru_cache(maxsize=4096)
def described(client: str, name: str) -> list[str]:
    """A host's networks, its domain, and the shape of its name, which tells a home line."""
    network = get_token_network(client)
    if not network:
        return []
    write = (lambda part: ".".join(map(str, part))) if len(network) == 3 else bytes.hex
    tokens = [write(network), write(network[: len(network) * 2 // 3])]
    if not _HOST_NAME.fullmatch(name := name.lower().removesuffix(".")):
        return [*tokens, "no name"]
    labels = name.split(".")
    shape = _LETTERS.sub("a", _DIGITS.sub("0", labels[0]))[:6]
    return [*tokens, registered_domain(name), f".{labels[-1]}", f"named {shape}"]


def registered_domain(name: str) -> str:
    """Return the last two or three labels of `name`, for stored tokens and history index keys.

    This is an approximation. Compare domains with `addresses.get_organizational_domain`.
    """
    labels = name.split(".")
    has_country = len(labels) > 2 and len(labels[-1]) == 2 and len(labels[-2]) <= 3
    return ".".join(labels[-2 - has_country :])


def _unfold(received: bytes) -> bytes:
    """Return the start of the value `received` on one line, rejoining a HELO that was wrapped."""
    received = received[:_MAX_PARSED_BYTES]
    if received.find(b"\n") >= _MIN_WRAPPED_LINE_BYTES:
        received = received.replace(b"\r\n ", b"").replace(b"\n ", b"")
    return b" ".join(received.split())


def _hop(received: bytes, start: int) -> Hop:
    line = _unfold(received)
    found = _CLIENT.match(line)
    client = found[found.lastindex or 0].decode() if found else ""
    may_name_login = b"SMTPA" in received or b"SMTPSA" in received
    if may_name_login and (logged_in := _HAS_LOGGED_IN.match(received)):
        login = (logged_in[1] or b"").decode(errors="replace")
        return Hop(client, start, has_logged_in=True, login=login, has_field=True)
    named = _CLIENT_NAME.match(line)
    name = named[1] if named and len(named[1]) <= _MAX_HOST_NAME_LENGTH else b""
    return Hop(client, start, name=name.decode(errors="replace"), has_field=True)


def _packed(client: str) -> bytes:
    """Empty if it is no address. `ipaddress` would take ten times as long."""
    try:
        packed = inet_pton(AF_INET6 if ":" in client else AF_INET, client.partition("%")[0])
    except OSError, ValueError:
        return b""
    return packed[12:] if packed.startswith(_MAPPED_IPV4) else packed
