"""Recognise a message again after delivery, a move, or a client's rewriting of its MIME.

Stored lessons are found by this hash, so it must not change when mail comes to be read better. It
therefore takes an HTML part's markup off by a crude rule of its own, and knows nothing of styles.
The sender chooses the Message-ID, so what the message says counts too.
"""

import re
from hashlib import sha256

from fast_mail_parser import DecodeError

from bayesmilter.message.charsets import decode_references
from bayesmilter.message.fields import header_text
from bayesmilter.message.mime import Mail, first
from bayesmilter.message.site_marks import untagged

IDENTITY_VERSION = 2
IDENTITY_BYTES = 16

# Rewrapping changes white space, and mbox files quote lines with ">".
_LAYOUT = b" \t\r\n>"
_MARKUP = re.compile(
    r"<(?:style\b[^<]*+(?:<(?!/style)[^<]*+)*+|!--[^-]*+(?:-(?!->)[^-]*+)*+|[a-z/!?])[^>]*+>?"
)
_TARGETS = [re.compile(rf"""{name}=["']?([^\s"'>]+)""") for name in ("href", "src")]


def identify(mail: Mail) -> bytes:
    texts, links = [], []
    for part in mail.texts:
        text = part.content.lower()
        if part.is_html:
            links += [link for target in _TARGETS for link in target.findall(text)]
            text = decode_references(_MARKUP.sub("", text))
        texts.append(text)
    return _digest(mail, untagged(header_text(first(mail.headers, "subject"))), texts, links)


def former_identity(mail: Mail) -> bytes:
    """Version 1, under which format 1 stored its lessons."""
    from bayesmilter.message.former_html import Page, render  # few processes need it

    pages = [render(p.content) if p.is_html else Page(p.content, []) for p in mail.texts]
    links = [link for page in pages for link in page.links]
    subject = header_text(first(mail.headers, "subject"))
    return _digest(mail, subject, [page.text for page in pages], links)


def _digest(mail: Mail, subject: str, texts: list[str], links: list[str]) -> bytes:
    headers = mail.headers
    pieces = [
        first(headers, "message-id") or first(headers, "date"),
        header_text(first(headers, "from")).rpartition("<")[2].lower(),
        subject,
        " ".join(texts).lower().replace("\xa0", ""),
        *links,
    ]
    digest = sha256()
    digest.update("\0".join(pieces).encode("utf-8", "surrogatepass").translate(None, _LAYOUT))
    for part in mail.attachments:
        try:
            digest.update(part.decode_body().translate(None, _LAYOUT))
        except DecodeError:
            digest.update(part.filename.encode())
    return digest.digest()[:IDENTITY_BYTES]
