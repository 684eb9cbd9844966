"""The value of the header that carries a scan from an SMTP-time gateway to the LMTP proxy.

It is encrypted, because it names recipients and can survive in a forwarded copy. It is
authenticated together with the message's From, Subject and body, so that a sender can neither write
one nor move one to another message. The construction is SIV: the tag is also the keystream's nonce.
"""

import base64
import hashlib
import hmac
import os
from pathlib import Path

from bayesmilter.files import turn_at, write_whole
from bayesmilter.message.headers import Header, header_end

KEY_BYTES = 32
TAG_BYTES = 16

_MAX_AUTHENTICATED_BODY_BYTES = 1 << 20
_LINE_LENGTH = 56  # fits in 78 columns after the header's name
_IGNORED_BYTES = b" \t\r\n\0"  # an MTA folds long lines, and replaces a bare CR or a NUL


def load_key(path: Path) -> bytes:
    """Return the key at `path`, which is created if it is missing or damaged."""
    with turn_at(path):
        if not path.exists() or path.stat().st_size != KEY_BYTES:
            write_whole(path, os.urandom(KEY_BYTES))
        return path.read_bytes()


def encrypt_payload(key: bytes, payload: bytes, message: bytes) -> str:
    """Return a folded header value that holds `payload`, and is valid only in `message`."""
    tag = compute_tag(key, payload, message)
    text = base64.b64encode(tag + _apply_keystream(key, tag, payload)).decode()
    return "\n\t".join(text[i : i + _LINE_LENGTH] for i in range(0, len(text), _LINE_LENGTH))


def decrypt_payload(key: bytes, header_value: bytes, message: bytes) -> bytes | None:
    """Return the payload of `header_value`, or None unless `key` made it for `message`."""
    try:
        decoded = base64.b64decode(b"".join(header_value.split()), validate=True)
    except ValueError:
        return None
    tag = decoded[:TAG_BYTES]
    payload = _apply_keystream(key, tag, decoded[TAG_BYTES:])
    return payload if hmac.compare_digest(tag, compute_tag(key, payload, message)) else None


def compute_tag(key: bytes, payload: bytes, message: bytes) -> bytes:
    """Return a MAC of `payload` and of the parts of `message` that an MTA does not change."""
    header = Header(message)
    body_start = header_end(message)
    body = b"" if body_start is None else message[body_start:][: 2 * _MAX_AUTHENTICATED_BODY_BYTES]
    mac = hashlib.blake2b(key=key, digest_size=TAG_BYTES)
    for part in header.first("from"), header.first("subject"), body:
        content = part.translate(None, _IGNORED_BYTES)[:_MAX_AUTHENTICATED_BODY_BYTES]
        mac.update(hashlib.sha256(content).digest())
    mac.update(payload)
    return mac.digest()


def _apply_keystream(key: bytes, nonce: bytes, data: bytes) -> bytes:
    keystream = hashlib.shake_256(key + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(keystream)).to_bytes(len(data))
