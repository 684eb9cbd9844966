"""What a released version stored must open whole, and mean the same, in every later one.

tests/formats/N.dump holds the tokens and fingerprints of format N. A released format's dump is
never regenerated.
"""

from pathlib import Path

import pytest

from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message import fields, html
from bayesmilter.message.tokens import REGION_SHIFT, TOKENS_VERSION, field_base
from bayesmilter.model.head import FORMAT
from tests import mail
from tests.kit import Site

TO_REGION = field_base(fields.FIELDS.index("to")) >> REGION_SHIFT
DUMPS = Path(__file__).parent / "formats"
SAMPLER = (
    "From: =?utf-8?q?J=C3=B6rg?= <j@sender.example>\nX-Campaign: 7\nSubject: Grüße, 发票 대출\n"
    "Date: Sat, 2 Jan 2027 10:00:00 +0100\nMessage-ID: <a1.b2@sender.example>\nX-Mailer: Post 2.0\n"
    "Content-Type: multipart/mixed; boundary=b_1\n\n--b_1\n"
    "Content-Type: text/html; charset=utf-8\n\n"
    "<p>Ver\u200bify your раssword!!! "
    '<a href="https://shop.example/x?y=1">Привет</a><i hidden>no</i>\n'
    "--b_1\nContent-Type: application/zip; name=bill.zip\n\nPK\n--b_1--\n"
).encode()
LESSONS = {SPAM: [SAMPLER, *map(mail.spam, range(20))], HAM: [*map(mail.ham, range(20))]}
# Pages that one HTML reader and the next are likely to read differently.
PAGES = [
    '<p style="display:none">one</p><p style="font-size:2.5vw">two</p>three',
    '<div style="background:rgba(0,0,0,0)">one<b style="color:#fefefe">two</b></div>four',
    '<body style="background:inherit"><p style="color:inherit">one</p><!-->two-->five',
    "<style>p.a{display:none}@media print{.b{opacity:0}}</style><i class=a>one<u class=b>two</u>",
    "<title>one</title><script>two</script>s&#105;x&nbsp;<img src='a.png'><area href=b>",
]


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_format_opens_whole(url, version):
    site = Site(url)
    site.restore((DUMPS / f"{version}.dump").read_bytes())
    stored = site.lessons()
    assert len(stored) == 41
    for label, messages in LESSONS.items():
        for read in Lesson.of_all(messages):
            lesson = stored[read.former_identity if version == 1 else read.identity]
            assert lesson.label == label
            if lesson.tokens_version == TOKENS_VERSION:
                assert lesson.tokens == read.tokens
            else:  # every token is still made, but for those of To, which is no longer read
                gone = set(lesson.hashes.tolist()) - set(read.hashes.tolist())
                assert {token >> REGION_SHIFT for token in gone} <= {TO_REGION}
    assert [site.judge(raw).kind for raw in (mail.spam(), mail.ham())] == ["spam", "ham"]
    site.assert_sound()


def test_format_1_fingerprints_of_html_match_the_stored_ones(format_1, tmp_path):
    site = Site(f"sqlite:///{tmp_path}/store.sqlite")
    site.restore((format_1.directory / "html_pages.dump").read_bytes())
    fingerprints = {Lesson.of(raw).former_identity for raw in format_1.messages["html_pages"]}
    assert site.lessons().keys() == fingerprints
    assert len(fingerprints) == 5


def test_a_better_html_reader_orphans_no_lesson_and_renews_its_tokens(site, monkeypatch):
    pages = list(map(mail.html, PAGES))
    site.learn(SPAM, *pages, user="anna")
    before = site.lessons()
    monkeypatch.setattr(
        html, "render", lambda markup, budget: html.Page(f"anew {markup}", "", [], 0)
    )
    for lesson in Lesson.of_all(pages, *before[Lesson.of(pages[0]).identity].votes):
        lesson.tokens_version += 1
        assert site.learner.cast([lesson]) == ["unchanged"]
        renewed = site.lessons()[lesson.identity]
        assert renewed.tokens == lesson.tokens != before[lesson.identity].tokens
    assert site.lessons().keys() == before.keys()
    site.assert_sound()
