"""Scanning and training take linear time, and every limit counts for the whole message."""

import base64
import random
from functools import partial

import pytest

from bayesmilter.delivery import Delivery
from bayesmilter.filter import Filter
from bayesmilter.lesson import SPAM, Basis, Vote
from bayesmilter.message import links, mime
from bayesmilter.message.budget import MAX_MARKUP_NAMES, Budget
from bayesmilter.message.content import content_of
from tests.complexity import is_superlinear, measure_cpu_seconds
from tests.kit import Site, words_of
from tests.senders import AWAY, received


def compose_multipart(bodies, content_type="text/html"):
    parts = "".join(f"--b\nContent-Type: {content_type}\n\n{body}\n" for body in bodies)
    return f"Content-Type: multipart/mixed; boundary=b\n\n{parts}--b--\n"


def encode_as_attached_message(message):
    header = "Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    return header + base64.encodebytes(message.encode()).decode()


# `#` in a fragment becomes its index, so that each repetition is distinct.
HEADER_FRAGMENTS = (
    ' =?|x?=x|=?utf-8?q?a?= |=?a |\n |\n\t(|(|)|<|>|"|\\|@|a@b.example, |a.|:|;|,| |-|é|[|***|'
    "name=|;a#*0*=b''c|;a*#=b|boundary=|charset |dkim=pass header.d=a.b;|from a by b |\nX-#: y|\nz"
).split("|")
CSS_FRAGMENTS = (
    '(|{|}|;|:|,|/*|*/|"|\\| |9|a |a>|.c#|:not(|[a=|@media |calc(|var(--a)|--a:b;|url(|translate|'
    "color:red;|top:#em;|.c#{color:red}|*{opacity:.#}"
).split("|")
LINK_FRAGMENTS = (
    "mimecast|sophos.com/|%2f%2f|/__http:/|?url=http://a|=http%3a%2f%2f|http://|%|_|.|@|/|&|a| "
).split("|")
TEXT_FRAGMENTS = (
    " |\n|\r|.|a|w# |\u0315\u0300|\ufdfa|\u200b|аa|outside. |=|=\n|+|\x1b$B|>|From |\n--|\n--b\n|"
    '\n--b\n\n|\nmessage-id: <|summary:|summary"|\\|x-spam-type=original|.eml|/rfc822|http://a '
).split("|")
HTML_FRAGMENTS = (
    "<|>|<a |<b>|</i>|<td>|</b>|<!--|-|<style|<style>|</style|<script>|<title>|=|'|\"| |&|&a|&#|"
    "9|<a href=|href=|a=b |<p id=#>|<p style='top:#em'>|<a href=http://a/#>|var(|;--a"
).split("|")
FIELD_NAMES = (
    "Subject From To Cc Reply-To Date Message-ID References List-Post Received Received-SPF "
    "Return-Path X-Spam-Status Content-Type Content-Disposition Content-Transfer-Encoding"
).split()
HTML = "Content-Type: text/html\n\n"
PART = "Content-Type: multipart/mixed; boundary=b\n\n--b\n\na.eml\n--b\n"
# Each is a message with `$` in the position that is repeated, and the fragments for it.
TEMPLATES = {
    **{name: (f"{name}: $\n\nText", HEADER_FRAGMENTS) for name in FIELD_NAMES},
    "results": (
        f"Authentication-Results: mx; $\n{received(AWAY)}From: a@b.c\n\n",
        HEADER_FRAGMENTS,
    ),
    "HELO": (received(AWAY, helo="$") + "\nText", HEADER_FRAGMENTS),
    "boundary": ("Content-Type: multipart/mixed; boundary=$\n\nx$$$", HEADER_FRAGMENTS),
    "part type": (PART + "Content-Type: a/b; $\n\nText", HEADER_FRAGMENTS),
    "part disposition": (PART + "Content-Disposition: attachment; $\n\nText", HEADER_FRAGMENTS),
    "attached header": (PART + "Content-Type: message/rfc822\n\nTo: $\n\nText", HEADER_FRAGMENTS),
    "malformed header": (" x\nSubject: $\n\nText", HEADER_FRAGMENTS),
    "no header": ("$", TEXT_FRAGMENTS),
    "text": ("\n$", TEXT_FRAGMENTS),
    "parts": (PART + "$", TEXT_FRAGMENTS),
    "bounce": ("From: MAILER-DAEMON@a.b\nReturn-Path: <>\n\n$", TEXT_FRAGMENTS),
    "base64": ("Content-Transfer-Encoding: base64\n\n$", TEXT_FRAGMENTS),
    "quoted-printable": ("Content-Transfer-Encoding: quoted-printable\n\n$", TEXT_FRAGMENTS),
    "UTF-7": ("Content-Type: text/plain; charset=utf-7\n\n$", TEXT_FRAGMENTS),
    "calendar": ("Content-Type: text/calendar\n\n$", TEXT_FRAGMENTS),
    "HTML": (HTML + "$", HTML_FRAGMENTS),
    "tag": (HTML + "<a $>Text", HTML_FRAGMENTS),
    "style attribute": (HTML + "<p style='color:$'>Text", CSS_FRAGMENTS),
    "style sheet": (HTML + "<style>$</style><p class=c1>Text", CSS_FRAGMENTS),
    "selector": (HTML + "<style>${color:red}</style><p>Text", CSS_FRAGMENTS),
    "link in text": ("\nhttp://a/%2f%2f$", LINK_FRAGMENTS),
    "link in HTML": (HTML + "<a href='http://a/%2f%2f$'>Text", LINK_FRAGMENTS),
}


def create_message(template, fragments, wrap, length):
    """Fill `template` with a run of each of `fragments`, of about `length` characters in all."""
    runs = [
        fragment.replace("#", str(index)) if fragment != "&#" else fragment
        for fragment in fragments
        for index in range(length // len(fragments) // len(fragment))
    ]
    return wrap(template.replace("$", "".join(runs))).encode()


@pytest.fixture
def scan_and_train(site):
    """Return a function that passes a message through both paths, with every feature on."""
    site = Site(site.url, tables='[site]\nauthserv_id = "mx"')
    site.copy.refresh()
    site.people.refresh(site.copy.head.epoch)
    filter_ = Filter(site.copy, site.people, site.directory, site.settings, traces=True)

    def process_message(raw):
        decision = filter_.judge(Delivery(raw, recipients=[b"anna@example.org", b"b@example.org"]))
        assert decision.shared.kind != "unscanned"
        site.learner.cast([site.learner.read(raw, Vote.now("anna", SPAM, Basis.STATED, "test"))])
        site.learner.read_sent(raw, origin="test")

    return process_message


@pytest.mark.parametrize("position", TEMPLATES)
def test_repeated_fragments_take_linear_time(scan_and_train, position):
    template, fragments = TEMPLATES[position]
    generator = random.Random(position)
    for _ in range(10):
        chosen = generator.sample(fragments, generator.choice([1, 2, 3]))
        wrap = generator.choice([str, str, str, encode_as_attached_message])
        create = partial(create_message, template, chosen, wrap)
        assert not is_superlinear(scan_and_train, create, 6000, 0.5, 20), (chosen, wrap)


# The parser once took from 4 seconds to many minutes for each.
REGRESSIONS = {
    "parameter names": lambda: PART + f"Content-Type: a/b; {'name=' * 120_000}\n\nText",
    "encoded words": lambda: f"Subject: {' =?' * 3000}{'x?=x' * 3000}\n\nText",
    "encoded words in many fields": lambda: f"To: {' =?' * 580}{'x?=x' * 580}\n" * 200 + "\nText",
    "encoded words in base64": lambda: encode_as_attached_message(f"To: {'=?a ' * 99_000}\n\n"),
    "parts in base64": lambda: encode_as_attached_message(PART + "\n--b\n" * 600_000),
    "continued parameters": lambda: create_message(
        "Content-Type: a/b$\n\nText", [";a#*0*=b''c"], str, 600_000
    ).decode(),
    "long boundary": lambda: (
        f"Content-Type: multipart/mixed; boundary={'-' * 10_000}\n\nx{'-' * 110_000}"
    ),
    "redirector names": lambda: f"\n{('http://a/%2f%2f' + 'mimecast' * 495 + ' ') * 1000}",
    "style rules": lambda: (
        f"{HTML}<style>{''.join(f'.{name}{{{"color:a;" * 62}}}' for name in 'abcdefgh')}</style>"
        + "".join(f'<p class="a b c d e f g h" text={index}>' for index in range(14_000))
    ),
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_crafted_message_is_cheap(scan_and_train, name):
    assert measure_cpu_seconds(scan_and_train, REGRESSIONS[name]().encode()) < 4


def read_parts(bodies, content_type="text/html"):
    return content_of(mime.parse(compose_multipart(bodies, content_type).encode()))


def test_the_tag_limit_counts_for_the_whole_message():
    assert read_parts(["<b></b>" * 2000] * 20).tags == Budget().tag_count


def test_the_declaration_limit_counts_for_the_whole_message():
    pages = [
        "".join(f"<b style='a:{page}.{index}'></b>" for index in range(1000)) for page in range(20)
    ]
    assert MAX_MARKUP_NAMES < len(read_parts(pages).markup) < MAX_MARKUP_NAMES + 10


def test_the_css_limit_counts_for_the_whole_message():
    page = f"<style>/*{'x' * 40_000}*/p{{display:none}}</style><p>word"
    content = read_parts([page] * 5)
    assert (content.hidden.split(), content.text.split()) == (["word"] * 2, ["word"] * 3)


def test_the_redirector_limit_counts_for_the_whole_message():
    link = f"https://wrapper.example/?url=https://target.example&a={'x' * 3000}"
    unwrapped_links = links.found_in(read_parts([f"{link} " * 50] * 20, "text/plain").text)
    assert len(unwrapped_links) == 1000
    assert 300 < unwrapped_links.count("https://target.example") < 400


PADDING = {
    "tags": "<b></b>" * 40_000,
    "distinct tags": "".join(f"<b {'a' * 900}={index}></b>" for index in range(500)),
    "declarations": "".join(f"<b style='a:{index}'></b>" for index in range(6000)),
    "CSS": f"<style>{'a{top:0}' * 13_000}</style>",
}


@pytest.mark.parametrize("separator", ["", "\n--b\nContent-Type: text/html\n\n"], ids=["1", "2"])
@pytest.mark.parametrize("name", PADDING)
def test_padding_that_exhausts_a_limit_hides_no_text(name, separator):
    payload = "<style>p{a:garden}</style><p>c<i>as</i>in<!-- x -->&#111;</p><p>jackpot</p>"
    content = read_parts([PADDING[name] + separator + payload])
    assert content.text.split() == ["casino", "jackpot"]


def test_empty_parts_hide_no_later_part():
    body = base64.b64encode(b"casino jackpot").decode()
    padding = "\n--b\nContent-Type: a/b\n\n" * 11_000
    payload = f"\n--b\nContent-Transfer-Encoding: base64\n\n{body}"
    assert "casino jackpot" in words_of((PART + padding + payload + padding).encode())


def test_a_header_past_the_time_limit_hides_no_text():
    padding = f"X-Padding: {' =?' * 300}{'x?=x' * 300}\n" * 20
    header = f"{padding}Subject: =?utf-8?b?bG90dGVyeSB3aW5uZXIgYW5ub3VuY2VtZW50?=\n"
    body = base64.b64encode(b"casino jackpot").decode()
    raw = f"{header}Content-Transfer-Encoding: base64\n\n{body}".encode()
    assert {"lottery winner", "casino jackpot"} <= words_of(raw)
