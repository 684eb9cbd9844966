"""Parse mail addresses and domains, and normalize them for comparison. No other module does.

Normalized addresses are hashed into stored sender records, so their form must stay stable.
"""

import contextlib
import re
from collections.abc import Iterator
from email import utils
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from bayesmilter.errors import printable

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList

_MAX_ADDRESS_LENGTH = 320
_MAX_DOMAIN_LENGTH = 254  # RFC 1035, with the trailing dot
_MAX_LABEL_LENGTH = 63
_MAX_FIELD_BYTES = 12 << 10  # about 250 mailboxes; `getaddresses` is quadratic in a group's size
_MAX_NESTING_COUNT = 200  # `getaddresses` recurses into each comment and group
_SUBADDRESS = re.compile(r"\A([^@+]+)\+[^@]*")
_QUOTING = re.compile(r'\\(.)|"')
_UNQUOTED_LOCAL_PART = re.compile(r'[^\s"(),:;<>@\[\\\]]+')
_ANGLE_ADDRESS = re.compile(r"<([^\s<>@()]++@[^\s<>@()]++)>")
# Bounce address tags: BATV in both field orders, Microsoft's variant, and Barracuda's.
_BATV_TAG = re.compile(
    r"\A(?:prvs=[0-9a-f]{4,}=|msprvs1=[^=@]+=|btv1==[^=@]+==|prvs=([^=@]+)[=/][0-9a-f]{4,}(?=@))"
)
_SRS_ADDRESS = re.compile(r"srs(?:0|1[=+-][^=]+=[^=]+=)[=+-][^=]+=[^=]+=([^=@]+)=(.+)@", re.I)
# Editors and web pages add these to copied text: BOM, soft hyphen, zero-width and bidi controls.
_INVISIBLE_CHARACTERS = re.compile("[\ufeff\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069]")


def normalize_domain(domain: str) -> str:
    """Return `domain` in lower case, without a trailing dot, and in A-labels (IDNA 2008)."""
    domain = domain.rstrip(".")
    if domain.isascii() or len(domain) > _MAX_DOMAIN_LENGTH:
        return domain.lower()
    return _encode_domain(domain)


@lru_cache(maxsize=1024)
def _encode_domain(domain: str) -> str:
    import idna  # on demand, as few domains need its tables

    try:
        # `idna.encode` would refuse a whole domain for an underscore or a registered emoji label.
        labels = idna.uts46_remap(domain, std3_rules=False).rstrip(".").split(".")
    except idna.IDNAError:
        return domain.lower()
    if all(label.isascii() for label in labels):
        return domain.lower()  # a homoglyph of an ASCII domain, which a verifier did not check
    if max(map(len, labels)) > _MAX_LABEL_LENGTH:
        return domain.lower()  # not a DNS name, and Punycode takes quadratic time
    return ".".join(
        label if label.isascii() else f"xn--{label.encode('punycode').decode()}" for label in labels
    )


@lru_cache(maxsize=4096)
def get_organizational_domain(domain: str) -> str:
    """Return the public suffix of the normalized `domain` with one more label (RFC 7489, 3.2).

    A `domain` that is itself a public suffix is returned unchanged.
    """
    labels = domain.split(".")
    suffix = _load_suffix_list().publicsuffix(".".join(map(_decode_label, labels))) or domain
    return ".".join(labels[-suffix.count(".") - 2 :])


@cache
def _load_suffix_list() -> PublicSuffixList:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_encoded_idn=False)  # encoding every rule takes 0.1 s


def _decode_label(label: str) -> str:
    if label.startswith("xn--"):
        with contextlib.suppress(UnicodeError):
            return label[4:].encode().decode("punycode") or label
    return label


def lowered(address: str) -> str:
    """Return `address` in lower case, without needless quotes, and with a normalized domain."""
    address = address.strip()
    if len(address) > _MAX_ADDRESS_LENGTH:
        # The "?" keeps a truncated address from ending in another domain.
        return printable(address, _MAX_ADDRESS_LENGTH).lower() + "?"
    local_part, at_sign, domain = address.rpartition("@")
    if not at_sign:
        return printable(address, _MAX_ADDRESS_LENGTH).lower()
    if '"' in local_part:
        unquoted = _QUOTING.sub(r"\1", local_part)
        local_part = unquoted if _UNQUOTED_LOCAL_PART.fullmatch(unquoted) else local_part
    normalized = f"{local_part.lower()}@{normalize_domain(domain)}"
    return printable(normalized, len(normalized))


@lru_cache(maxsize=4096)
def folded(address: str) -> str:
    """Return the normalized `address`, or login name, without its `+` subaddress."""
    return _SUBADDRESS.sub(r"\1", lowered(address))


def split_address(address: str) -> tuple[str, str]:
    """Return the local part and the domain. The domain of a login name with no `@` is empty."""
    local_part, at_sign, domain = address.rpartition("@")
    return (local_part, domain) if at_sign else (address, "")


def domain_of(address: str) -> str:
    return split_address(address)[1]


def patterns_for(address: str) -> Iterator[str]:
    """Yield the list entries that match `address`, the most specific first."""
    yield (normalized := lowered(address))
    yield folded(address)
    if (untagged := _BATV_TAG.sub(r"\1", normalized)) != normalized:
        yield from (untagged, folded(untagged))
    domain = domain_of(normalized)
    while domain:
        yield f"@{domain}"
        domain = domain.partition(".")[2]


def decode_srs_address(envelope_sender: str) -> str:
    """Return the address that a forwarder rewrote to `envelope_sender` by SRS, or "".

    The hash is not verified, so the result may be used to block mail but never to allow it.
    """
    match = _SRS_ADDRESS.match(envelope_sender[:_MAX_ADDRESS_LENGTH])
    return f"{match[2]}@{match[1]}" if match else ""


def normalize_pattern(text: str) -> str:
    """Normalize an address, `@domain` or login name that an administrator typed or pasted."""
    text = _INVISIBLE_CHARACTERS.sub("", text).strip().removeprefix("<").removesuffix(">")
    return lowered(text[7:] if text[:7].lower() == "mailto:" else text)


def expand_recipient_pattern(text: str) -> list[str]:
    """Return the keys, as `patterns_for` yields them, of one `[[recipients]] match` value.

    A name with a dot and no `@` can be a login name or a domain, so it matches both.
    """
    pattern = normalize_pattern(text)
    if "@" in pattern or "." not in pattern:
        return [pattern]
    return [pattern, f"@{normalize_domain(pattern.lstrip('.'))}"]


def mailboxes_in(field: bytes) -> list[tuple[str, str]]:
    """Return the display name and the address of each mailbox in the header value `field`.

    Encoded words stay encoded, as they can hide brackets. Mailboxes that end past
    `_MAX_FIELD_BYTES` are omitted.
    """
    if len(field) > _MAX_FIELD_BYTES:
        field = field[:_MAX_FIELD_BYTES].rpartition(b",")[0]
    text = field.decode(errors="replace")
    is_too_nested = text.count("(") + text.count(":") > _MAX_NESTING_COUNT
    # Strict parsing returns nothing for a field with one defect, such as `kim@a.org <kim@a.org>`.
    parsed = [] if is_too_nested else utils.getaddresses([text], strict=False)
    names = {address: name for name, address in parsed if "@" in address}
    if "<" in text and (matches := list(_ANGLE_ADDRESS.finditer(text))):
        _recover_mailbox(names, matches[-1])
    return [(name, address) for address, name in names.items()]


def _recover_mailbox(names: dict[str, str], angle_address: re.Match[str]) -> None:
    """Add `angle_address` to `names` if an unbalanced quote or bracket hid it from the parser."""
    text, address = angle_address.string, angle_address[1]
    if address in names:
        return
    for misparsed in [candidate for candidate in names if angle_address[0] in candidate]:
        if misparsed.count("@") == 1 or text.rstrip().endswith(angle_address[0]):
            del names[misparsed]
    if not names or text.rstrip().endswith(angle_address[0]):
        names[address] = text[: angle_address.start()].strip(' "')
