"""From bytes to words."""

import base64
import quopri
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.lesson import SPAM, Lesson
from bayesmilter.message import headers
from bayesmilter.message.html import render
from bayesmilter.message.tokens import tokenize
from tests import mail
from tests.awkward import AWKWARD
from tests.kit import hashes_of, text_tokens, words_of


def lesson_of(raw):
    return Lesson.of_all([raw])[0]


def encoded(text, codec, label=None):
    return mail.compose(
        text.encode(codec), headers=f"Content-Type: text/plain; charset={label or codec}\r\n"
    )


def multipart(kind, *parts, boundary="b", extra=""):
    body = "".join(f"--{boundary}\r\n{part}\r\n" for part in parts) + f"--{boundary}--"
    return mail.compose(
        body,
        headers=f"{extra}Content-Type: multipart/{kind}; boundary={boundary}\r\n",
        message_id=1,
    )


def body_words(raw):
    return {word for word in words_of(raw) if ":" not in word} - {"hello"}


def test_words_pairs_and_fields():
    words = words_of(mail.compose("Grüße aus Köln!", "=?iso-8859-1?q?Gro=DFe_Party?="))
    assert {"grüße", "aus köln", "köln!", "subject:große", "from:kim"} <= words


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)],
)
def test_transfer_encodings(encoding, encode):
    raw = mail.compose(
        encode("schöne Grüße".encode()), headers=f"Content-Transfer-Encoding: {encoding}\r\n"
    )
    assert "schöne grüße" in words_of(raw)


@pytest.mark.parametrize(
    "damaged",
    [
        "Y2hlYXAgcGls*bHMgaGVyZQ==",
        "Y2hlYXAgcGlsbHMgaGVyZQ",
        "Y2hlYXAgcGlsbHMgaGVyZQ==\r\n_____\r\nThe list's footer",
    ],
)
def test_damaged_base64_is_still_read(damaged):
    assert {"cheap pills", "here"} <= words_of(
        mail.compose(damaged, headers="Content-Transfer-Encoding: base64\r\n")
    )


def test_attached_message_links_and_attachments():
    raw = multipart(
        "mixed",
        "Content-Type: message/rfc822\r\n\r\nSubject: inner topic\r\n\r\ninner words",
        'Content-Type: text/html\r\n\r\n<a href="https://shop.example/basket">go</a>',
        "Content-Type: application/zip; name*=utf-8''Rechnung%20M%C3%A4rz.zip\r\n\r\nPK",
    )
    assert {
        "inner topic",
        "inner words",
        "/basket",
        "file:märz",
        "form:application/zip",
    } <= words_of(raw)


def test_only_the_alternative_that_is_shown_is_read():
    raw = multipart("alternative", "\r\ninnocent", "Content-Type: text/html\r\n\r\n<p>pitch")
    assert body_words(raw) == {"pitch"}


@pytest.mark.parametrize(
    "raw",
    [
        mail.compose("cheap pills", headers="Content-Type: multipart/mixed; boundary=never\r\n"),
        b" Subject: indented\r\n\r\ncheap pills",
        b"cheap pills",
        b"Subject: no blank line\r\ncheap pills",
        mail.compose("cheap pills", headers="Content-Type: nonsense\r\n"),
        multipart("mixed", " starts with a space, cheap pills"),
    ],
)
def test_malformed_mail_is_scored_on_its_words(raw):
    assert "cheap pills" in words_of(raw)


def test_case_23_raw_8bit_subject():
    assert "subject:offer" in words_of(b"Subject: \xa6 offer\r\n\r\nbody")


def test_encoded_words_glued_to_text_are_decoded():
    assert "subject:viagra" in words_of(b"Subject: Vi=?utf-8?q?ag?=ra\r\n\r\nbody")


@pytest.mark.parametrize(
    ("text", "pair", "codecs"),
    [
        ("本公司代开发票", "发票", ["gb2312", "gb18030"]),
        ("無料で登録できます", "無料", ["iso-2022-jp", "shift_jis", "euc-jp", "cp932"]),
        ("대출을 받으세요", "대출", ["euc-kr", "iso-2022-kr", "utf-7"]),
        ("Привет мир", "привет мир", ["koi8-r", "windows-1251"]),
    ],
)
def test_case_30_the_same_words_in_every_charset(text, pair, codecs):
    expected = body_words(encoded(text, "utf-8"))
    assert pair in expected
    assert [body_words(encoded(text, codec)) for codec in codecs] == [expected] * len(codecs)


def test_case_31_korean_label_means_cp949():
    assert {"똠방", "각하"} <= words_of(encoded("똠방각하", "cp949", "ks_c_5601-1987"))


@pytest.mark.parametrize(
    ("label", "codec", "word"),
    [
        ("cp-850", "cp850", "größe"),
        ("windows-874", "cp874", "ฟร"),
        ("x-gbk", "gbk", "发票"),
        ("iso-8859-8-i", "iso8859-8", "שלום"),
        ("iso-8859-1", "cp1252", "œuvre"),
        *[
            (label, "utf-8", "größe")
            for label in ("unknown-8bit", "us-ascii", "idna", "undefined", "a\0b")
        ],
    ],
)
def test_case_32_charset_labels(label, codec, word):
    assert word in words_of(encoded(word, codec, label))


def test_undeclared_latin_1_gives_the_same_words():
    assert hashes_of(mail.compose("schöne Tür".encode("latin-1"))) == hashes_of(
        mail.compose("schöne Tür")
    )


@pytest.mark.parametrize(
    "markup",
    [
        "<p>che<b>ap</b></p><p>pills</p>",
        "ch<!-- x -->eap<br>p&#105;lls",
        "<title>x</title><style>p {color: red}</style><script>y</script>cheap&nbsp;pills",
        '<img alt="a > b">cheap pills',
        'cheap <div style="DISPLAY: none">x<p style="display:block">y</p></div>pills',
        "ch<span hidden>x</span>eap pills",
        '<style>.h {display:none}</style>cheap <p class="a h">x</p>pills',
        '<style>@media (max-width:1px) {.m {display:none}}</style><p class="m">cheap pills',
        'cheap <font color="#FFF">x</font> <i style="color:rgb(255,255,255)">y</i> pills',
        '<td bgcolor="navy"><font color="white">cheap pills',
        'cheap <i style="opacity:0">x</i><i style="visibility:hidden">y</i> pills',
        '<p style="display:none">x<p>cheap pills',
        '<div style="font-size:0">x<p style="font-size:14px">cheap pills</p>y</div>',
    ],
)
def test_case_33_html_is_read_as_it_is_shown(markup):
    assert render(markup).text.split() == ["cheap", "pills"]
    assert {"cheap", "pills", "cheap pills"} <= body_words(mail.html(markup))


def test_case_34_zero_width_characters():
    assert {"verify", "form:zero-width"} <= words_of(mail.compose("ver\u200bify"))


@pytest.mark.parametrize(
    "spelling", ["ᴠᴇʀɪғʏ", "vеrіfу", "ｖｅｒｉｆｙ", "𝐯𝐞𝐫𝐢𝐟𝐲", "VÉRÏFY", "v\u0336e\u0336rify"]
)
def test_case_35_look_alike_letters_fold(spelling):
    assert hashes_of(mail.compose("verify")) <= hashes_of(mail.compose(spelling))


def test_case_35_plain_russian_is_untouched():
    words = words_of(mail.compose("Сорок рек, Linux и море"))
    assert {"сорок", "море", "linux"} <= words
    assert "form:look-alike" not in words


def test_decomposed_unicode():
    text = "café 대출 がんばれ йод"
    assert hashes_of(mail.compose(unicodedata.normalize("NFD", text))) == hashes_of(
        mail.compose(text)
    )


@pytest.mark.parametrize(
    "raw",
    [mail.spam(), multipart("mixed", "\r\none\r\ntwo"), mail.compose("a b\r\n" * 200_000)],
    ids=range(3),
)
def test_a_mailbox_copy_has_the_tokens_and_identity_of_the_message_in_transit(raw):
    above = (
        b"From kim@sender.example Sat Jan  2 10:00:00 2027\r\nReturn-Path: <kim@sender.example>\r\n"
        b"Delivered-To: anna@example.org\r\nX-Spam: Yes\r\nX-Scanned-By: another filter\r\n"
        b"Received: from relay.example (relay.example [10.0.2.1]) by mx.example.org\r\n"
    )
    stored = (
        above + raw.replace(b"\r\n\r\n", b"\r\nStatus: RO\r\nX-Spam-Level: ***\r\n\r\n", 1)
    ).replace(b"\r\n", b"\n")
    assert lesson_of(stored) == lesson_of(raw)


@pytest.mark.parametrize("newline", [b"\n", b"\r", b" \r\n"])
def test_line_endings_and_trailing_spaces_do_not_matter(newline):
    assert lesson_of(mail.spam().replace(b"\r\n", newline)) == lesson_of(mail.spam())


def test_case_4_identity_survives_rewritten_mime():
    page = "<p>Meet me at the café</p>"
    first = multipart(
        "alternative",
        "\r\nMeet me",
        f"Content-Type: text/html\r\n\r\n{page}",
        extra="X-Mailer: One\r\n",
    )
    rewritten = base64.b64encode(f"<html><body>\r\n{page}</body>".encode("latin-1")).decode()
    second = multipart(
        "alternative",
        "Content-Type: text/html; charset=iso-8859-1\r\n"
        f"Content-Transfer-Encoding: base64\r\n\r\n{rewritten}",
        boundary="other",
    )
    assert lesson_of(first).identity == lesson_of(second).identity


def test_a_reused_or_missing_message_id_does_not_confuse_messages():
    messages = [
        mail.compose(body, message_id=given) for body in ("one", "two") for given in (7, None)
    ]
    messages += [multipart("mixed", f"Content-Type: image/png\r\n\r\n{pixels}") for pixels in "ab"]
    assert len({lesson_of(raw).identity for raw in messages}) == len(messages)


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_mail_is_judged_on_what_fits(site, name):
    raw = AWKWARD[name]()
    assert set(mail.WORDS[SPAM]) & words_of(raw)
    assert site.judge(raw).kind == "spam"


def test_case_38_tokens_of_one_lesson_are_capped():
    dictionary = " ".join(f"w{number}" for number in range(100_000))
    assert 1000 < len(lesson_of(mail.compose(dictionary)).hashes) < 3000


PIECES = st.lists(
    st.binary(max_size=8)
    | st.sampled_from(
        [
            *b"\r\n|\n|\r| |--b|--b--|=?utf-8?b?|?=|<|>|&#|<a href=".split(b"|"),
            *b"X-Spam: Yes|From |Subject: ".split(b"|"),
            b"Content-Type: multipart/mixed; boundary=b\n",
            b"Content-Type: text/html; charset=utf-7\n",
            b"Content-Type: message/rfc822\n",
            b"Content-Transfer-Encoding: base64\n",
        ]
    ),
    max_size=30,
).map(b"".join)


@given(PIECES)
def test_any_bytes_give_tokens_with_labels(raw):
    [tokens] = tokenize([raw])
    assert tokens.hashes.tolist() == sorted(set(tokens.hashes.tolist()))
    assert len(tokens.labels(list(range(len(tokens.hashes))))) == len(tokens.hashes)
    assert len(lesson_of(raw).identity) == 16


@given(st.lists(PIECES, min_size=1, max_size=4))
def test_messages_read_together_give_what_each_gives_alone(raws):
    assert Lesson.of_all(raws) == list(map(lesson_of, raws))
    for raw, tokens in zip(raws, tokenize(raws), strict=True):
        assert set(tokens.labels(list(range(len(tokens.hashes))))) == words_of(raw)


def test_a_word_is_the_same_token_in_the_subject_a_link_and_the_text():
    places = [
        mail.compose("", "casino"),
        mail.html('<a href="https://casino.example">go</a>'),
        mail.compose("casino"),
    ]
    assert all(text_tokens("casino") <= hashes_of(raw) for raw in places)


@given(PIECES)
def test_stamping_leaves_one_verdict_and_the_body_as_it_was(raw):
    stamped = headers.stamp(raw, "X-Spam", [("X-Spam", "No")])
    lines = headers.header_of(stamped).lower().split(b"\n")
    assert [line.strip() for line in lines if line.startswith(b"x-spam:")] == [b"x-spam: no"]
    assert stamped.endswith(raw[len(headers.header_of(raw)) :])
