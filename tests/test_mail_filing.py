"""A Takeout mbox or an account's tree, given as spam or as ham, trains only what is filed so."""

import base64

import pytest

from bayesmilter.lesson import HAM, SPAM
from bayesmilter.sources import mail_files
from tests import mail
from tests.kit import Site
from tests.servers.daemon import run

SEPARATOR = b"From 1700000000000000000@xxx Tue Jan 05 10:00:00 +0000 2027\r\n"


def build_takeout_message(labels, raw):
    return SEPARATOR + b"X-GM-THRID: 1\r\nX-Gmail-Labels: %s\r\n%s\r\n" % (labels.encode(), raw)


def encode_word(text):
    return f"=?UTF-8?B?{base64.b64encode(text.encode()).decode()}?="


def get_allowed_labels(path):
    """Return, for each message at `path`, the labels that it would be trained as."""
    return [
        [label for label in (HAM, SPAM) if not message.taught_as(label).problem]
        for span in mail_files.find([str(path)])
        for message in mail_files.read(span)
    ]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("=?UTF-8?Q?Posteingang,Ge=C3=B6ffnet?=", [HAM]),
        ("=?UTF-8?Q?Archiv=C3=A9s,Envoy=C3=A9?=", [HAM]),
        ("Gesendet", [HAM]),
        ("Receipts,Opened", [HAM]),
        ("受信トレイ", [HAM]),
        ('Inbox,"Legal, Spam, and more",Work/Spam', [HAM]),
        ("Spam,Ungelesen", [SPAM]),
        ('"Spam",Unread', [SPAM]),
        ("Sent,Spam", [SPAM]),
        (encode_word("Непрочитанные,Спам"), [SPAM]),
        (f"{encode_word('未読,迷惑')}\r\n {encode_word('メール')}", [SPAM]),
        ("Opened," + "A long label," * 30 + "Spam", [SPAM]),
        ("Trash,Opened", []),
        ("Papierkorb,Gesendet", []),
        ("Draft,Opened", []),
        ("Inbox,Junk", []),
        ("Kikasha,Imefunguliwa", []),
        ("Taka", []),
        ("=?unknown?Q?Inbox=FF?=", []),
        ("", []),
    ],
    ids=lambda value: ascii(value)[:30],
)
@pytest.mark.parametrize("message_count", [1, 2])
def test_takeout_labels_decide(tmp_path, labels, expected, message_count):
    (tmp_path / "mbox").write_bytes(build_takeout_message(labels, mail.ham()) * message_count)
    assert get_allowed_labels(tmp_path / "mbox") == [expected] * message_count


def test_learn_names_the_remedy_for_an_unknown_language(tmp_path):
    labels = ["Kikasha", "Zilizotumwa", "Spam", "Spam,Haijasomwa"]
    messages = map(build_takeout_message, labels, map(mail.spam, range(4)), strict=True)
    (tmp_path / "mbox").write_bytes(b"".join(messages))
    assert b"hl=en" in run("learn", "--spam", tmp_path / "mbox").stderr
    run("learn", "--ham", tmp_path / "mbox", status=66)
    assert Site("").totals() == {"spam": 2, "ham": 0}


def test_a_sender_cannot_forge_labels(tmp_path):
    raw = SEPARATOR + b"Return-Path: <>\r\nX-Gmail-Labels: Spam\r\n" + mail.ham() + b"\r\n"
    (tmp_path / "Inbox").write_bytes(raw * 2)
    (tmp_path / "Junk").write_bytes(build_takeout_message("Inbox", mail.spam()) * 2)
    assert get_allowed_labels(tmp_path) == [[HAM], [HAM], [SPAM], [SPAM]]


@pytest.mark.parametrize(
    "expected_by_name",
    [
        {"Archives": [HAM], "Drafts": [], "Inbox": [HAM], "Junk": [SPAM], "Trash": []},
        {"Posteingang.mbox": [HAM], "Spam.mbox": [SPAM]},
        {"Boi\u0302te de re\u0301ception": [HAM]},
        {"phishing": [HAM, SPAM], "spam": [SPAM]},
    ],
)
def test_mailbox_names_decide(tmp_path, expected_by_name):
    for name in expected_by_name:
        (tmp_path / name).write_bytes(SEPARATOR + mail.ham())
    assert get_allowed_labels(tmp_path) == list(expected_by_name.values())
