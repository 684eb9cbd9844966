"""What a reader sees is read: through styles, padding, attachments and redirectors."""

import base64
import zlib
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message import pdf
from bayesmilter.message.html import render
from tests import mail
from tests.kit import hashes_of, text_tokens, words_of
from tests.servers.daemon import run

PITCH = mail.text(SPAM, "pitch", 60)
SALT = mail.text(HAM, "salt", 300)


def parted(markup):
    page = render(markup)
    return page.text.split(), page.hidden.split()


@pytest.mark.parametrize(
    "before",
    [
        '<p style="background:rgba(0,0,0,0)">',
        '<p style="background:inherit;color:inherit">',
        "<style>body{background:#111;color:#eee}</style><p>",
        '<body bgcolor="000000" text="white">',
        '<div style="background:linear-gradient(#000,#222)"><b style="color:#fff">',
        '<p style="font-size:2.5vw">',
        '<p style="font-size:0"><font size=2>',
        '<p style="font-size:-1px;color:nonsense">',
        "<style>p.a{display:none}</style><i class=a>",
        "<style>table .a, .a:hover, .a::after{display:none}</style><i class=a>",
        "<style>#b{display:block} .a{display:none}</style><i id=b class=a>",
        "<style>.a{display:none}</style><i class=a style='display:inline'>",
        "<style>@media print{.a{display:none}} /* .a{opacity:0} */</style><i class=a>",
        "<style>@media (prefers-color-scheme:dark){p{color:#fff}}</style><p>",
        "<p style=\"font-family:'a;display:none'\">",
        "<!-->",
        "<!--->",
        "<!-- a --!>",
        "<title></title><style></style>",
        "<p hidden><div>",
        "<svg><g display=none/><text>",
    ],
)
def test_legible_text_is_shown(before):
    assert parted(before + "word") == (["word"], [])


HIDING = [
    '<div style="display:none">',
    '<div style="color:#fefefe">',
    '<div style="color:hsl(0 0% 99%)">',
    '<div style="color:rgba(0,0,0,.02)">',
    '<style>body{background:#fff}</style><div style="color:#fff">',
    '<div style="background:#123;color:#124">',
    '<div style="opacity:0.01">',
    '<div style="max-width:0;overflow:hidden">',
    '<div style="clip-path:inset(100%)">',
    '<div style="position:absolute;clip:rect(0,0,0,0)">',
    '<div style="position:absolute;top:-2000px">',
    '<div style="transform:scale(0)">',
    '<div style="-webkit-text-fill-color:#fff"><b style="color:red">',
    '<div style="font:0/0 a">',
    '<div style="font-size:.1em">',
    '<div style="d\\69splay:/**/none">',
    '<div style="display&#58;none">',
    '<style>:root{--a:#fff}</style><div style="color:var(--a)">',
    "<style>@media screen{body > [data-a]{display:none!important}}</style>"
    '<div data-a style="display:block">',
]


@pytest.mark.parametrize("before", HIDING)
def test_case_49_hidden_ham_words_count_for_nothing_however_many(site, before):
    assert parted(f"{before}salt</div>word") == (["word"], ["salt"])
    padding = f"{before}{SALT * 30}</div>"
    verdict = site.judge(mail.html(f"{padding}<p>{PITCH}</p>{padding}"))
    assert verdict.kind == "spam"
    assert set(mail.WORDS[HAM]).isdisjoint(" ".join(w for w, _ in verdict.words).split())


def test_text_that_only_seems_hidden_still_accuses_and_is_learned(site):
    def page(text):
        return mail.html(f'<td background="dark.png"><font color="white">{text}')

    assert site.judge(page(PITCH)).kind == "spam"
    assert not site.judge(page(f"{SALT} free offer")).is_spam
    assert text_tokens("casino") <= set(Lesson.of(page("casino")).hashes.tolist())


def test_hidden_text_beside_a_pitch_is_not_learned():
    def lesson(hidden):
        return Lesson.of(mail.html(f"<p hidden>{hidden}</p>{PITCH}")).tokens

    assert lesson("garden lunch") == lesson("server patch")


@pytest.mark.parametrize("compose", [mail.compose, mail.html])
@pytest.mark.parametrize("padding", [SALT * 5, SALT * 1000, "<b></b>x " * 40_000], ids=len)
def test_no_padding_pushes_the_pitch_out_of_what_is_read(compose, padding):
    assert {"casino", "jackpot"} <= words_of(compose(f"{padding} casino jackpot {padding}"))


@given(
    st.lists(
        st.sampled_from(
            [*HIDING, *"<p>|</p>|</div>|<td>|</table>|<a href=x>|<br/>|<li>|<!-->|<b".split("|")]
        ),
        max_size=12,
    )
)
def test_no_markup_makes_text_vanish(tags):
    shown, hidden = parted("".join(f"{tag}> w{n} " for n, tag in enumerate(tags)))
    words = [word for word in shown + hidden if word[0] == "w"]
    assert sorted(words) == sorted(f"w{n}" for n in range(len(tags)))


@given(st.text("{};:,()'\"\\/*!@#.-%0129 aeinpx", max_size=40), st.sampled_from(HIDING))
def test_any_css_is_survived(css, before):
    names = "color:rgb( font-size: opacity: background: font: width:1e999 color:oklch(".split()
    styles = "".join(f"<style>{css}{{{name}{css}}}</style>" for name in names)
    assert "word" in "".join(render(f"{styles}{before}word")[:2])


def pdf_of(stream):
    packed = zlib.compress(stream)
    font = b"<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 9000 99]/Contents 4 0 R/Resources<</Font%s>>>>"
        % font,
        b"<</Length %d/Filter/FlateDecode>>stream\n%s\nendstream" % (len(packed), packed),
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % each for each in enumerate(objects, 1))
    return b"%PDF-1.4\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF\n"


def pdf_saying(text):
    return pdf_of(b"BT/F 9 Tf 9 9 Td(%s)Tj ET" % text.encode())


def calendar(text):
    line = "DESCRIPTION;LANGUAGE=en:" + text.replace(" the ", "\\nthe\\, ")
    folded = "\r\n ".join(line[at : at + 7] for at in range(0, len(line), 7))
    return f"BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\n{folded}\r\nEND:VEVENT\r\n".encode()


def attaching(kind, content, multipart="mixed", boundary="b"):
    body = (
        "--b\r\nContent-Type: text/html\r\n\r\nSee this.\r\n"
        f"--b\r\nContent-Type: {kind}\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        f"{base64.encodebytes(content).decode()}--b--"
    )
    return mail.compose(
        body, headers=f"Content-Type: multipart/{multipart}; boundary={boundary}\r\n"
    )


@pytest.mark.parametrize(
    ("kind", "make", "how"),
    [
        ("application/pdf", pdf_saying, {}),
        ("application/pdf", pdf_saying, {"boundary": "wrong"}),
        ("application/octet-stream; name=Bill.PDF", pdf_saying, {}),
        ("image/svg+xml", lambda text: f"<svg><text y='9'>{text}</text></svg>".encode(), {}),
        ("application/octet-stream; name=a.html", lambda text: f"<p>{text}".encode(), {}),
        ("application/ics", calendar, {}),
        ("text/calendar", calendar, {}),
        ("text/calendar; method=REQUEST", calendar, {"multipart": "alternative"}),
    ],
)
def test_case_50_the_text_of_an_attachment_is_read(site, kind, make, how):
    raws = [attaching(kind, make(mail.text(label, "file", 60)), **how) for label in (HAM, SPAM)]
    assert [site.judge(raw).kind for raw in raws] == ["ham", "spam"]
    assert "cheap pills" in words_of(attaching(kind, make("Buy cheap pills"), **how))


def test_a_long_body_does_not_push_out_an_attachment():
    raw = attaching("application/pdf", pdf_saying("cheap pills"))
    lesson = Lesson.of(raw.replace(b"See this.", SALT.encode() * 20))
    assert text_tokens("cheap pills") <= set(lesson.hashes.tolist())


@pytest.mark.parametrize("stream", [b"0 0 m 9 9 l S\n", b" " * 50], ids=["time", "memory"])
def test_a_pdf_past_a_limit_is_given_up_and_the_next_is_read(stream):
    bomb = pdf_of(b"BT/F 9 Tf(late)Tj ET\n" + stream * 9_000_000)
    assert pdf.text_of(bomb) is None
    assert pdf.text_of(pdf_saying("next")) == "next"


@pytest.mark.parametrize(
    "content", [b"", b"%PDF-1.4", pdf_saying("cut")[:90], bytes(range(99))], ids=len
)
def test_a_damaged_pdf_has_no_text(content):
    assert {"see this", "form:pdf without text"} <= words_of(attaching("application/pdf", content))


LINK = "https://prize.example.net/claim_now?a=1"


@pytest.mark.parametrize(
    "wrapped",
    [
        f"https://eur01.safelinks.example.com/?url={quote(LINK, '')}&data=05%7Canna&reserved=0",
        f"https://protect.example.com/url?a={quote(LINK, '')}&c=E,1,x",
        f"https://secure-web.example.com/1aBcD/{quote(LINK, '')}",
        "https://urldefense.example.com/v2/url?u=https-3A__prize.example.net_claim-5Fnow-3Fa-3D1&d=D",
        f"https://urldefense.example.com/v3/__{LINK}__;!!abc$",
        "https://a.example/?url=" + quote(f"https://b.example/?url={quote(LINK, '')}&x=1", ""),
    ],
)
def test_case_51_a_gateways_redirector_is_taken_off(wrapped):
    for compose, around in ((mail.html, '<a href="{}">Claim</a>'), (mail.compose, "Go <{}> now")):
        assert hashes_of(compose(around.format(wrapped))) == hashes_of(compose(around.format(LINK)))


def test_the_words_shown_are_the_same_in_every_process(site, monkeypatch):
    raw = mail.html(f'<p style="color:#333;margin:0"><a href="{LINK}"><b><i>Go')
    site.learn(SPAM, raw)
    checks = set()
    for seed in "123":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        checks.add(run("--store", site.url, "check", "--json", "-", stdin=raw).stdout)
    assert len(checks) == 1
