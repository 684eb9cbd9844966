"""Where links lead, once a gateway's redirector is taken off them."""

import re
from functools import lru_cache
from urllib.parse import unquote

from bayesmilter.message.budget import Budget
from bayesmilter.message.cpu_limit import check_cpu_time

_MAX_WRAPPERS = 3
_MAX_LINKS_IN_TEXT = 10_000
_BYTES_PER_SEARCH = 50  # charged besides the link's own
_MAX_DESCRIBED = 20
_MAX_START = 200

_LINK = re.compile(r"""https?://[^\s<>"]{1,4000}+""")
_HINT = re.compile(r"%2[fF]%2[fF]|-3[aA]__|[=_]http|\?d(?:omain)?=")
# Most name the target in a parameter or a path segment. Proofpoint has two codes of its own, and
# Mimecast and Sophos give only the domain.
_WRAPPED = re.compile(
    r"[=/](?P<quoted>https?(?:%3a|:)%2f%2f[^&]*)"
    r"|[?&;](?:url|u|q|a)=(?P<plain>https?://[^&]*)"
    r"|[?&;]u=(?P<dashed>https?-3a__[^&]*)"
    r"|\A[^_]*+(?<=/)_{2,3}(?P<enclosed>https?:/.*?)(?:__;|___\.)"
    r"|(?:mimecast\w{0,63}+\.com/s/[^?]{0,200}+\?domain|sophos\.com/?\?d)=(?P<domain>[\w.-]+)",
    re.IGNORECASE,
)
_UNDASHED = str.maketrans("-_", "%/")
_PARTS = re.compile(r"([a-z]{1,10}):(?://(?:[^/?#@]*+@)?([^/?#:]*+)[^/?#]*+)?(.{0,60})", re.DOTALL)
_NUMBERS = re.compile(r"[0-9.]+")
_RUNS = re.compile(r"[^/?#=&.]+")


def target_of(link: str, budget: Budget) -> str:
    """Return the target of a redirector, or `link` itself once `budget` is exhausted."""
    for _ in range(_MAX_WRAPPERS):
        if budget.redirector_bytes <= 0 or not _HINT.search(link):
            break
        check_cpu_time()
        budget.redirector_bytes -= _BYTES_PER_SEARCH + len(link)
        if not (found := _WRAPPED.search(link)):
            break
        inner = found[found.lastindex or 0]
        if found.lastgroup == "domain":
            return f"https://{inner}"
        if found.lastgroup == "dashed":
            inner = inner.translate(_UNDASHED)
        link = inner if found.lastgroup == "enclosed" else unquote(inner)
    return link


def unwrapped(text: str, budget: Budget) -> str:
    """For the links that are written out in a text."""
    if "://" not in text:
        return text
    return _LINK.sub(lambda link: target_of(link[0], budget), text, _MAX_LINKS_IN_TEXT)


def found_in(text: str) -> list[str]:
    return _LINK.findall(text) if "://" in text else []


def described(links: list[str]) -> set[str]:
    """Their schemes, their domains and the shapes of their paths."""
    return {mark for link in links[:_MAX_DESCRIBED] for mark in _described(link[:_MAX_START])}


@lru_cache(maxsize=2048)
def _described(link: str) -> list[str]:
    parts = _PARTS.match(link.lower())
    if not parts:
        return []
    scheme, host, path = parts.groups()
    if not host:
        return [f"{scheme}:"]
    labels = ["0"] if _NUMBERS.fullmatch(host) else host[-60:].split(".")
    return [f"{scheme}:", f".{labels[-1]}", ".".join(labels[-2:]), _RUNS.sub("a", path)[:12]]
