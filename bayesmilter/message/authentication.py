"""The SPF, DKIM and DMARC results that the site's verifiers wrote into a message's header.

Parsing takes linear time, and a malformed property costs only that property.
"""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from bayesmilter.message.addresses import get_organizational_domain, normalize_domain

_MAX_DOMAIN_LENGTH = 254
_MAX_CACHED_BYTES = 2048
# It differs between the messages of one sender, and would defeat the cache.
_SIGNATURE_PROPERTY = re.compile(rb' header\.b=(?:[\w+/=]++|"[\w+/=]++")(?=[ ;]|\Z)')
_QUOTED_STRING = r'"(?:[^"\\]++|\\.)*+"'
_PARENTHESIS = re.compile(r"\\.|[()]")
_DELIMITER = re.compile(rf"{_QUOTED_STRING}|\\.|[(;]")
_VALUE = rf"(?:{_QUOTED_STRING}|\\.|\S)*+"
_AUTHSERV_ID = re.compile(r'\s*+"?([^\s"/]*)')  # a queue id or a version may follow
_METHOD = re.compile(r"\s*+([\w-]++)\s*+(?:/\s*+\d++\s*+)?=\s*+([\w-]++)")
# An empty value does not take in the next property. The last branch skips any other word.
_PROPERTY = re.compile(
    rf"([\w-]++)\s*+(?:\.\s*+([\w-]++)\s*+)?=(?:\s++(?![\w-]++\.[\w-]++=))?({_VALUE})|\S{_VALUE}"
)
# policyd-spf does not quote the envelope sender, so it extends to the `receiver` key.
_RECEIVED_SPF = re.compile(
    r"(\w++) \([^()]*+\) identity=mailfrom; client-ip=\S++ helo=\S*+ envelope-from=(.*); receiver="
)
_DOMAIN_PROPERTIES = {
    "dkim": (("header", "d"), ("header", "i")),
    "spf": (("smtp", "mailfrom"),),
    "dmarc": (("header", "from"),),
}


class Check(IntEnum):
    """The numbers are stored, and the names are hashed into tokens."""

    UNCHECKED = 0  # no verifier has seen the message
    NONE = 1  # the verifier found nothing either way
    PASSED = 2
    FAILED = 3


class MethodResult(NamedTuple):
    method: str  # "dkim", "spf" or "dmarc"
    result: str  # "pass", "fail" and so on
    domain: str  # normalized; empty if the verifier named none


def evaluate_results(results: Iterable[MethodResult], from_domain: str) -> Check:
    """Combine those `results` that are aligned with the normalized `from_domain`."""
    aligned = {
        (method, result)
        for method, result, domain in results
        if result in ("pass", "fail") and _is_aligned(domain, from_domain)
    }
    aligned.discard(("dkim", "fail"))  # a broken signature counts as none (RFC 6376, 6.3)
    if ("dmarc", "fail") in aligned:
        return Check.FAILED
    if any(result == "pass" for _, result in aligned):
        return Check.PASSED
    return Check.FAILED if aligned else Check.NONE


def _is_aligned(domain: str, from_domain: str) -> bool:
    """Whether one domain is the other or a subdomain of it, in the same organizational domain.

    Sibling domains are aligned only by a DMARC result, which names `from_domain` itself.
    """
    parent, child = sorted((domain, from_domain), key=len)
    if "." not in parent or not f".{child}".endswith(f".{parent}"):
        return False
    return parent == child or get_organizational_domain(parent) == get_organizational_domain(child)


def parse_authentication_results(value: bytes, authserv_id: str) -> Sequence[MethodResult] | None:
    """Parse the unfolded header `value` (RFC 8601). Return None for another `authserv_id`."""
    if len(value) > _MAX_CACHED_BYTES:
        return _parse_results.__wrapped__(value, authserv_id)
    return _parse_results(_SIGNATURE_PROPERTY.sub(b"", value), authserv_id)


@lru_cache(maxsize=2048)
def _parse_results(value: bytes, authserv_id: str) -> Sequence[MethodResult] | None:
    first_clause, *clauses = _split_clauses(value.decode(errors="replace").lower())
    match = _AUTHSERV_ID.match(first_clause)
    if not match or match[1] != authserv_id.lower():
        return None
    results = []
    for clause in clauses:
        method = _METHOD.match(clause)
        if method and method[1] in _DOMAIN_PROPERTIES:
            properties: dict[tuple[str, str], str] = {}
            for property_type, name, property_value in _PROPERTY.findall(clause, method.end()):
                properties.setdefault((property_type, name), property_value)
            identity = next(filter(None, map(properties.get, _DOMAIN_PROPERTIES[method[1]])), "")
            results.append(MethodResult(method[1], method[2], _extract_domain(identity)))
    return results


def parse_received_spf(value: bytes) -> list[MethodResult]:
    """Parse the unfolded header `value` (RFC 7208, 9.1) in the form that policyd-spf writes."""
    text = value.decode(errors="replace").lower()
    # A second key is part of an address, and makes the end of the envelope sender ambiguous.
    match = _RECEIVED_SPF.match(text) if text.count("; receiver=") == 1 else None
    return [MethodResult("spf", match[1], _extract_domain(match[2]))] if match else []


def _extract_domain(identity: str) -> str:
    """`identity` is a domain or an address, and may be quoted."""
    domain = identity.rpartition("@")[2].strip('"<>')
    return normalize_domain(domain) if len(domain) <= _MAX_DOMAIN_LENGTH else ""


def _split_clauses(text: str) -> list[str]:
    """Split `text` at semicolons, and replace its comments with spaces.

    A quote or a parenthesis that is never closed is an ordinary character.
    """
    comment_ends = _find_comment_ends(text)
    clauses: list[list[str]] = [[]]
    copied_end = position = 0
    while delimiter := _DELIMITER.search(text, position):
        start, position = delimiter.span()
        if delimiter[0] == ";" or start in comment_ends:
            clauses[-1].append(text[copied_end:start])
            copied_end = position = comment_ends.get(start, position)
            if delimiter[0] == ";":
                clauses.append([])
    clauses[-1].append(text[copied_end:])
    return [" ".join(fragments) for fragments in clauses]


def _find_comment_ends(text: str) -> dict[int, int]:
    """Map the index of each "(" in `text` that is closed to the index after its ")"."""
    open_indexes, comment_ends = [], {}
    for match in _PARENTHESIS.finditer(text):
        if match[0] == "(":
            open_indexes.append(match.start())
        elif match[0] == ")" and open_indexes:
            comment_ends[open_indexes.pop()] = match.end()
    return comment_ends
