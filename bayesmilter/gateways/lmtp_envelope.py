"""Rewrite MAIL and RCPT commands for an LMTP server whose parser is stricter than the MTA's.

The MTA has accepted the message, so a refusal of its envelope would be a bounce. No rewrite names
another mailbox: a sender becomes an equivalent address or the null path, which gets no replies,
and a recipient keeps its delimiters, so that the server finds the same user or none. No I/O.
"""

import re
from collections.abc import Container

from bayesmilter.gateways.smtp_wire import split_envelope_command
from bayesmilter.message.addresses import normalize_domain

# RFC 5321, 4.2.3. Any other refusal of a sender is the server's policy, and is passed on.
_SYNTAX_ERROR_CODES = (500, 501, 553, 555)
_UNPRINTABLE_RUN = re.compile(rb"[^ -~]+")


def list_command_variants(command: bytes, extensions: Container[bytes]) -> list[bytes]:
    """Return the forms of `command` to try, in order, on a server that offers `extensions`."""
    if not (parts := split_envelope_command(command)):
        return [command]
    prefix, address, parameters = parts
    local_part, at_sign, domain = address.rpartition(b"@")
    if at_sign:
        address = b"%s@%s" % (local_part, _encode_domain(domain))
    if prefix[:4].upper() == b"RCPT":
        # No user name or recipient delimiter has a question mark.
        variants = [command, b"%s<%s>" % (prefix, _UNPRINTABLE_RUN.sub(b"?", address))]
    else:
        is_utf8 = not command.isascii() or b"SMTPUTF8" in parameters.upper()
        if is_utf8 and b"SMTPUTF8" not in extensions:
            # Dovecot 2.3 would accept a non-ASCII domain, but replace the sender by the null path.
            supported = [word for word in parameters.split() if word.upper() != b"SMTPUTF8"]
            command = b" ".join([b"%s<%s>" % (prefix, address), *supported])
        variants = [command, b"%s<%s>" % (prefix, address), prefix + b"<>"]
    return list(dict.fromkeys(variants))


def should_try_next_variant(command: bytes, reply_code: int) -> bool:
    """Return whether another variant of `command` may succeed after `reply_code`."""
    return (
        reply_code >= 500 if command[:4].upper() == b"RCPT" else reply_code in _SYNTAX_ERROR_CODES
    )


def _encode_domain(domain: bytes) -> bytes:
    """Return `domain` in A-labels with no trailing dot, or unchanged if it has no such form."""
    normalized = normalize_domain(domain.decode(errors="replace"))
    return normalized.encode() if normalized.isascii() else domain
