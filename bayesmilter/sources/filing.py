"""Tell from a mailbox's name, or from Google Takeout's labels, what a message may be learned as."""

import email.errors
import email.header
import re
import unicodedata
from collections.abc import Iterable
from enum import Enum

from bayesmilter.sources.folder_roles import JUNK_NAMES, SENT_NAMES, Role, role_by_name


class Filing(Enum):
    """Where a message was filed. Each value is the reason for skipping it."""

    SPAM = "it is filed under Junk or Spam"
    HAM = "it is filed under Inbox, Sent, Archived or another mailbox of good mail"
    DISCARDED = "it is filed under Trash or Drafts"
    UNKNOWN = (
        "its Gmail labels do not show whether it is spam; for a language that is not "
        "recognised, export again from https://takeout.google.com/?hl=en"
    )


_SPAM_NAMES = {
    *JUNK_NAMES,
    *"correu brossa|ανεπιθύμητα|ספאם|thư rác|จดหมายขยะ|neželjena pošta|šlamštas".split("|"),
}
_HAM_NAMES = {
    *SENT_NAMES,
    *(
        "inbox|posteingang|boîte de réception|recibidos|bandeja de entrada|safata d'entrada"
        "|posta in arrivo|caixa de entrada|postvak in|inkorgen|inkorg|innboks|indbakke"
        "|postilaatikko|saapuneet|odebrane|doručená pošta|doručené|beérkező levelek|mesaje primite"
        "|входящие|вхідні|εισερχόμενα|דואר נכנס|kotak masuk|hộp thư đến|受信トレイ|收件箱|收件匣"
        "|받은편지함|gelen kutusu|envoyé|enviado|enviats|inviati|odesláno"
        "|archived|archiviert|archivés|archivé|archivado|archivados|arxivat|archiviati|arquivado"
        "|arquivadas|gearchiveerd|arkiverat|arkivert|arkiveret|zarchiwizowane|archivováno"
    ).split("|"),
}
_DRAFT_LABELS = {"draft", "entwurf", "brouillon", "borrador", "chat"}
# Every message has one of these. They identify a language whose Spam and Trash labels are known.
_READ_STATE_LABELS = set(
    "opened|unread|geöffnet|ungelesen|ouvert|non lus|abierto|no leídos".split("|")
)

_MAILBOX_SUFFIX = re.compile(r"\.(sbd|mbox|mbx)$")
# A sender can write this field too, but not above the fields that the receiving server adds.
_TAKEOUT_LABELS = re.compile(
    rb"[^\n]*+\n(?:x-(?:gm|mozilla)-[^\n]*+\n)*+x-gmail-labels:([^\n]*+(?:\n[ \t][^\n]*+)*+)", re.I
)
_LABEL = re.compile(r'\s*+"(?:\\.|""|[^"])*+"|[^,]+')
_MAX_LABELS_BYTES = 4096


def classify_mailboxes(names: Iterable[str]) -> dict[str, Filing]:
    """Return the filing of those of a directory's entries whose filing is known."""
    filings = {name: _classify_name(_MAILBOX_SUFFIX.sub("", name)) for name in names}
    # With both Inbox and Junk, the directory is an account, whose other mailboxes hold good mail.
    if {Filing.SPAM, Filing.HAM} <= set(filings.values()):
        return {name: filing or Filing.HAM for name, filing in filings.items()}
    return {name: filing for name, filing in filings.items() if filing in (Filing.SPAM, Filing.HAM)}


def classify_takeout_message(raw: bytes) -> Filing | None:
    """Return None unless `raw`, which starts with its mbox separator, has Takeout's labels.

    The labels are in the account's language, so only a recognised one allows training.
    """
    if not (field := _TAKEOUT_LABELS.match(raw)):
        return None
    if len(field[1]) > _MAX_LABELS_BYTES:
        return Filing.UNKNOWN
    labels = {_normalize_name(label) for label in _LABEL.findall(_decode_field(field[1]))}
    filings = set(map(_classify_name, labels))
    if Filing.SPAM in filings:
        # A user's own label may be named Junk. Gmail's spam is neither in the Inbox nor archived.
        is_kept = any(label in _HAM_NAMES and label not in SENT_NAMES for label in labels)
        return Filing.UNKNOWN if is_kept and "spam" not in labels else Filing.SPAM
    if Filing.DISCARDED in filings or labels & _DRAFT_LABELS:
        return Filing.DISCARDED
    return Filing.HAM if Filing.HAM in filings or labels & _READ_STATE_LABELS else Filing.UNKNOWN


def _classify_name(name: str) -> Filing | None:
    name = _normalize_name(name)
    if name in _SPAM_NAMES:
        return Filing.SPAM
    if name in _HAM_NAMES:
        return Filing.HAM
    return None if role_by_name(name, "") is Role.MAIL else Filing.DISCARDED


def _normalize_name(name: str) -> str:
    """Not `casefold`, which changes a final sigma. macOS stores file names decomposed."""
    return unicodedata.normalize("NFC", name).strip().strip('"').lower()


def _decode_field(value: bytes) -> str:
    text = " ".join(value.decode(errors="replace").split())
    try:
        return str(email.header.make_header(email.header.decode_header(text)))
    except email.errors.MessageError, LookupError, ValueError:
        return ""
