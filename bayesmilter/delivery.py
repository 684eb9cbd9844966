"""What a gateway hands to the filter, and what it gets back."""

from collections.abc import Container, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from bayesmilter.verdict import Verdict


class Delivery(NamedTuple):
    """One message on its way to its recipients. What a gateway cannot know is left empty."""

    raw: bytes
    sender: bytes = b""  # envelope addresses are as the client wrote them, without the brackets
    recipients: Sequence[bytes] = ()
    client: str = ""  # the IP address that the mail server had the message from
    client_name: str = ""  # its host name, from a gateway that is shown no Received field
    login: str = ""  # the name that this client authenticated as
    queue_id: bytes = b""
    may_reject: bool = False  # true only while the sender is connected; later it would be a bounce
    may_redirect: bool = False  # whether the gateway can change recipients
    is_final: bool = False  # each recipient is a mailbox, and no alias
    has_servers_received: bool = False  # the topmost Received field is the mail server's own
    # A milter is not shown that field. This is how many bytes stood above it, or -1 if unknown.
    border: int | None = None
    precedes_milters: bool = False  # so a verifier has yet to see the message


class Source(NamedTuple):
    """Who a message is from, and what bears that out. These are as in `Origin`."""

    sender: str
    network: int
    check: int


class Trace(NamedTuple):
    """What the history keeps of a message. Its text is fit to print."""

    time: float
    client: str
    envelope_sender: str
    sender: str
    sender_name: str
    source: Source
    subject: str
    score: float = 0.0
    prior: float = 0.0
    words: Sequence[tuple[str, float, int]] = ()  # each with its weight and its token
    identity: bytes = b""
    tokens: bytes = b""  # as a lesson has them


class Scan(NamedTuple):
    """What an SMTP-time gateway hands to the LMTP proxy, so that a message is classified once."""

    id: int  # random, and an index term of its history entries
    time: float
    verdict: Verdict  # the classifier's
    sender: bytes  # of the envelope, before an owner alias or SRS replaces it
    network: int  # these two are as in `Source`
    check: int
    # The SMTP recipients, padded with NUL to one size, so that the header's length reveals no Bcc.
    packed_recipients: bytes
    has_all_recipients: bool

    @property
    def recipients(self) -> list[bytes]:
        return list(filter(None, self.packed_recipients.rstrip(b"\0").split(b"\0")))


class Decision(NamedTuple):
    by_recipient: dict[bytes, Verdict]
    shared: Verdict  # for the one header, or the one reply, that has to serve them all
    author: str = ""  # the login that sent it
    seconds: float = 0.0  # that judging took
    trace: Trace | None = None  # only when asked for
    results_status: str = ""  # as in `Origin`
    scan: Scan | None = None  # written by an SMTP-time gateway, or read by the LMTP proxy
    # With `scan`, in the LMTP proxy: the SMTP recipient that led to a mailbox, where that is known.
    original_recipients: Mapping[bytes, bytes] = MappingProxyType({})

    @property
    def reason(self) -> str:
        """For the log, which may tell what a shared header must not."""
        reasons = {verdict.reason for verdict in self.by_recipient.values()}
        return ",".join(sorted(reasons)) or self.shared.reason

    @property
    def redirections(self) -> dict[bytes, bytes]:
        """The address to deliver to, for each recipient whose address changes."""
        return {
            old: verdict.address for old, verdict in self.by_recipient.items() if verdict.address
        }

    def redirecting_only(self, recipients: Container[bytes]) -> Decision:
        """For the others, the message is only marked."""

        def marked(verdict: Verdict) -> Verdict:
            return verdict._replace(action="header", address=b"") if verdict.address else verdict

        verdicts = {to: v if to in recipients else marked(v) for to, v in self.by_recipient.items()}
        return self._replace(by_recipient=verdicts, shared=marked(self.shared))
