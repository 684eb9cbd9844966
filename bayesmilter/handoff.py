"""Hand a result from an SMTP-time gateway to the LMTP proxy, which may be in another worker.

A `Scan` travels in a header. Exempt mail gets no header, and its Received field may be stripped or
lie below a proxy's, so it is recorded in a file: a direct-mapped table of keyed message digests.
If either is missing, the LMTP proxy handles the message as if it ran alone.
"""

import logging
import os
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import msgspec

from bayesmilter.delivery import Decision, Scan
from bayesmilter.errors import CannotWriteError
from bayesmilter.message import sealed_header
from bayesmilter.origin import Origin
from bayesmilter.policy import Policy
from bayesmilter.settings import Settings
from bayesmilter.verdict import EXEMPT, MAX_HEADER_WORDS, Verdict

log = logging.getLogger(__name__)

_PACKED_RECIPIENTS_BYTES = 256
_MAX_SENDER_BYTES = 320
_MAX_TRACE_FIELDS = 10
_MAX_AGE_SECONDS = 7 * 24 * 3600  # above Postfix's default maximal_queue_lifetime
_EXEMPTION_SLOT_COUNT = 1 << 15
_EXEMPTION_SLOT_BYTES = 32  # a digest, and the reason padded with spaces
_encode_scan = msgspec.msgpack.Encoder().encode
_decode_scan = msgspec.msgpack.Decoder(Scan).decode


class Handoff:
    def __init__(self, settings: Settings, policy: Policy) -> None:
        self._key_path = settings.store.state_folder / "handoff.key"
        self._exemptions_path = settings.store.state_folder / "handoff.exemptions"
        self._header_name = f"{settings.junk.header}-handoff".lower()
        self._policy = policy

    def attach_scan(self, origin: Origin, verdict: Verdict, decision: Decision) -> Decision:
        """Return `decision` with a header for the classifier's `verdict`.

        Mail that is exempt for every recipient gets no header, and its exemption is recorded.
        """
        delivery = origin.delivery
        if {v.kind for v in (decision.shared, *decision.by_recipient.values())} == {EXEMPT}:
            self._record_exemption(delivery.raw, decision.shared.reason)
            return decision
        encodable = tuple(
            (text.encode(errors="replace").decode(), weight)
            for text, weight in verdict.words[:MAX_HEADER_WORDS]
        )
        timestamp = decision.trace.time if decision.trace else time.time()
        scan = Scan(
            random.randrange(1, 1 << 32),
            timestamp,
            verdict._replace(words=encodable),
            delivery.sender[:_MAX_SENDER_BYTES],
            origin.network,
            origin.check,
            *self._pack_recipients(delivery.recipients),
        )
        value = sealed_header.encrypt_payload(self._key, _encode_scan(scan), delivery.raw)
        return decision._replace(shared=decision.shared._replace(handoff=value), scan=scan)

    def read_scan(self, origin: Origin) -> Scan | None:
        """Return the scan that this daemon attached to this very message, if it did."""
        if not (fields := origin.header.find(self._header_name, 1)):
            return None
        payload = sealed_header.decrypt_payload(self._key, fields[0].value, origin.delivery.raw)
        try:
            scan = _decode_scan(payload or b"")
        except msgspec.DecodeError:  # forged, or written by another release
            return None
        if scan.time < time.time() - _MAX_AGE_SECONDS:
            return None
        # Only the MTA writes above our header. It names the SMTP recipient in Delivered-To when
        # local(8) forwards the message, and in X-Original-To if lmtp(8) has flags=O.
        recipients = {recipient.lower(): recipient for recipient in scan.recipients}
        trace_fields = [
            field
            for name in ("delivered-to", "x-original-to")
            for field in origin.header.find(name, _MAX_TRACE_FIELDS)
            if field.start < fields[0].start and field.unfolded.lower() in recipients
        ]
        if not trace_fields:
            return scan
        recipient = recipients[max(trace_fields).unfolded.lower()]  # the lowest is the oldest
        return scan._replace(packed_recipients=recipient, has_all_recipients=True)

    def read_exemption(self, message: bytes) -> str:
        """Return the reason for which an SMTP-time gateway exempted `message`, or ""."""
        digest, offset = self._find_exemption_slot(message)
        with suppress(OSError), open(self._exemptions_path, "rb", buffering=0) as file:
            slot = os.pread(file.fileno(), _EXEMPTION_SLOT_BYTES, offset)
            if slot.startswith(digest):
                return slot[len(digest) :].decode(errors="replace").strip()
        return ""

    def _record_exemption(self, message: bytes, reason: str) -> None:
        digest, offset = self._find_exemption_slot(message)
        slot = (digest + reason.encode()).ljust(_EXEMPTION_SLOT_BYTES)
        try:
            with open(
                os.open(self._exemptions_path, os.O_WRONLY | os.O_CREAT, 0o600), "wb"
            ) as file:
                os.pwrite(file.fileno(), slot, offset)
        except OSError as error:
            log.warning("cannot write %s: %s", self._exemptions_path, error.strerror)

    def _find_exemption_slot(self, message: bytes) -> tuple[bytes, int]:
        """Return the digest of `message`, and the file offset of its slot."""
        digest = sealed_header.compute_tag(self._key, EXEMPT.encode(), message)
        return digest, int.from_bytes(digest) % _EXEMPTION_SLOT_COUNT * _EXEMPTION_SLOT_BYTES

    def _pack_recipients(self, recipients: Sequence[bytes]) -> tuple[bytes, bool]:
        """Return `Scan.packed_recipients`, and whether that has all of `recipients`."""
        packed = b"\0".join(recipients)
        has_all = len(packed) <= _PACKED_RECIPIENTS_BYTES
        if not has_all:  # a plain mailbox has the same verdict whether or not it is named
            packed = b"\0".join(sorted(recipients, key=self._policy.is_plain_mailbox))
            packed = packed[:_PACKED_RECIPIENTS_BYTES].rpartition(b"\0")[0]
        return packed.ljust(_PACKED_RECIPIENTS_BYTES, b"\0"), has_all

    @cached_property
    def _key(self) -> bytes:
        """Loaded on first use, so that only the daemon's user ever creates the file."""
        try:
            return sealed_header.load_key(self._key_path)
        except (OSError, CannotWriteError) as error:
            log.error("messages may be scanned twice, as %s is unusable: %s", self._key_path, error)
            return os.urandom(sealed_header.KEY_BYTES)
