"""The background as whole messages. All of it is model-written and model-labelled.

In `notices.txt` and `newsletters.txt`, `== SENDER | SUBJECT` starts a letter, each line is a
paragraph, and `> ` marks a button. Here each gets the header, the markup and the footer that such
mail has, since a site that knows those only from spam would hold them against it. The other files
have those parts, and `plain.txt` has whole messages.
"""

import random
import re
from collections.abc import Iterator, Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files

_UNSUBSCRIBE = """List-Unsubscribe: <https://{host}/unsubscribe>
List-Unsubscribe-Post: List-Unsubscribe=One-Click
"""
_BOUNDARIES = ("----=_Part_{x:.7}_{x:.9}.{x:.13}", "{x:.60}", "--==_mimepart_{x:.13}_{x:.12}")
_ALTERNATIVES = """--{boundary}
Content-Type: text/plain; charset=utf-8

--{boundary}
Content-Type: text/html; charset=utf-8
Content-Transfer-Encoding: quoted-printable

{page}
--{boundary}--
"""
_HOSTS = ("example.com", "example.org", "mail.example.com", "example.net")
_LINKS = (
    "https://www.{host}/account/{x:.8}?utm_source=newsletter&utm_medium=email&utm_campaign={x:.5}",
    "https://click.{host}/ls/click?upn={x}",
    "https://{host}/track/click?u={x:.25}&id={x:.10}&e={x:.9}",
    "http://links.{host}/c/{x:.20}/{x:.6}",
    "https://app.{host}/",
    "#",
    "https://secure.{host}/page/index.html?ref={x:.6}",
)
_IMAGES = (
    "https://cdn.{host}/assets/images/logo.png",
    "https://images.{host}/uploads/2025/03/header-{x:.8}.jpg",
    "http://www.{host}/static/img/email/icon_{x:.4}.gif",
)
_STYLES_IN_A_LETTER = 45
_RARER_ELEMENTS = "h4 h5 h6 small sup ol thead tfoot footer header section blockquote code".split()


def messages() -> list[bytes]:
    return [message.encode() for message in (*_letters(), *_entries("plain.txt"))]


def _letters() -> Iterator[str]:
    footers = _lines("footers.txt")
    half = len(footers) // 2
    for name, own_footers in (("notices.txt", footers[:half]), ("newsletters.txt", footers[half:])):
        for entry in _entries(name):
            yield _letter(entry, own_footers, is_bulk=name == "newsletters.txt")


def _letter(entry: str, footers: list[str], is_bulk: bool) -> str:
    heading, *lines = entry.strip().splitlines()
    name, subject = heading.split(" | ")
    values = {"name": name, "subject": subject, "x": sha256(heading.encode()).hexdigest()}
    chance = random.Random(heading).random  # the one method that every Python will keep as it is

    def any_of(choices: Sequence[str]) -> str:
        return choices[int(chance() * len(choices))]

    for key, choices in (
        ("host", _HOSTS),
        ("link", _LINKS),
        ("image", _IMAGES),
        ("boundary", _BOUNDARIES),
        ("footer", footers),
        ("unsubscribe", [_UNSUBSCRIBE * is_bulk]),
    ):
        values[key] = any_of(choices).format_map(values)
    header = any_of(_entries("headers.txt")).rstrip().format_map(values)
    if "text/plain" in header:
        return "\n".join([header, "", *lines, values["link"], values["footer"]])
    styles = ";".join([any_of(_styles()) for _ in range(_STYLES_IN_A_LETTER)])
    values["extras"] = f'<{any_of(_RARER_ELEMENTS)}><img style="{styles}">'
    page, paragraph, button = any_of(_entries("designs.txt")).split("\n--\n")
    values["body"] = "".join(
        (button if line.startswith("> ") else paragraph).format(text=line.lstrip("> "), **values)
        for line in lines
    )
    body = page.format_map(values)
    if "multipart" in header or "quoted-printable" in header:
        body = body.replace("=", "=3D")
    if "multipart" in header:
        body = _ALTERNATIVES.format(page=body, boundary=values["boundary"])
    return f"{header}\n\n{body}"


@cache
def _styles() -> list[str]:
    usual = (line.split(": ") for line in _lines("styles.txt"))
    return [f"{name}:{value}" for name, values in usual for value in values.split(" | ")]


def _lines(name: str) -> list[str]:
    return _text(name).splitlines()[1:]


@cache
def _entries(name: str) -> list[str]:
    return re.split(r"(?m)^==\s", _text(name))[1:]


def _text(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")
