"""Model-written mail from named senders, as it lies in a mailbox at a site with a verifier."""

import itertools

from bayesmilter.lesson import HAM, SPAM
from bayesmilter.message.headers import Header
from bayesmilter.people.sent import sent_of
from tests import mail

ANNA, BEN, CARLA, DEV = (f"{name}@example.org" for name in ("anna", "ben", "carla", "dev"))
KIM = "kim@partner.example"
HOME, AWAY = "192.0.2.7", "203.0.113.9"
VERIFIER = '[site]\nauthserv_id = "mx.example.org"\n'
PASS = "dkim=pass (2048-bit key) header.d=partner.example header.b=a+/b"

_numbers = itertools.count()


def results(text, verifier="mx.example.org"):
    return f"Authentication-Results: {verifier};\r\n\t{text}\r\n"


def received(client, helo="out.example", protocol="ESMTP"):
    return (
        f"Received: from {helo} (unknown [{client}])\r\n"
        f"\tby mx.example.org (Postfix) with {protocol} id 4F2A\r\n"
    )


def written(label=SPAM, sender=KIM, headers=""):
    """As it leaves its author."""
    seed = f"sender {next(_numbers)}"
    subject = mail.text(label, seed, 4)
    return mail.compose(mail.text(label, seed), subject, headers, sender, seed.replace(" ", "."))


def arrived(label=SPAM, sender=KIM, client=HOME, result=PASS, headers="", forged=""):
    """`forged` is what the sender put on top."""
    ours = (results(result) if result else "") + received(client)
    return (ours + forged).encode() + written(label, sender, headers)


def unsigned(label=SPAM, client=AWAY, **more):
    return arrived(label, client=client, result="dkim=none", **more)


def compose_spam(word_count, sender=KIM, client=AWAY, result="", headers=""):
    """Return a spam whose score depends only on `word_count`, unlike that of `arrived`."""
    trace_headers = (results(result) if result else "") + received(client)
    body = " ".join(mail.WORDS[SPAM][:word_count])
    return trace_headers.encode() + mail.compose(body, headers=headers, sender=sender)


def newsletter(**more):
    return arrived(HAM, headers="List-Unsubscribe: <https://partner.example/stop>\r\n", **more)


def letter(to=KIM, headers="", author=ANNA):
    head = f"From: {author}\r\nTo: {to}\r\nMessage-ID: <letter@example.org>\r\n{headers}"
    return f"{head}Subject: Hello\r\n\r\nHow are you?\r\n".encode()


def write(site, raw=None, user=ANNA, at=1_700_000_000):
    sent = sent_of(Header(raw or letter()), at)
    site.learner.people.note_sent([(user, sent)] if sent else [])


def outcome(site, raw, *recipients, **delivery):
    verdict = site.judge(raw, *(recipients or [ANNA]), **delivery)
    return verdict.kind, verdict.reason


# Word counts for `compose_spam`, which give odds of spam between 9 and 1,000, and above 1,000.
MODERATE_SCORE, HIGH_SCORE = 6, 24
BY_WORDS = ("spam", "words")
REPLY = "In-Reply-To: <letter@example.org>\r\n"
