"""Good mail of kinds that the site has not taught, and what the route may and may not decide."""

import math
import random
from dataclasses import replace

import pytest

from bayesmilter.delivery import Delivery
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message.tokens import FIRST_OF_VERSION_2
from bayesmilter.origin import Origin
from bayesmilter.settings import JunkSettings
from tests import mail
from tests.kit import Site, hashes_of
from tests.senders import AWAY, HOME, PASS, VERIFIER, received, results

STYLES = "font-size:14px color:#333333 text-align:center padding:10px font-weight:bold".split()
FOOTERS = [
    "You are receiving this email because of your account.",
    "Unsubscribe or update your preferences.",
    "All rights reserved. Privacy policy.",
    "Questions? Please contact our support team.",
]
FIELDS = ["MIME-Version: 1.0", "Content-Type: text/html; charset=utf-8", "Reply-To: a@b.example"]
NOTICES = [
    "Thanks for your order, Pat. Your receipt is below, and your payment of $18.00 has been "
    "received. We'll email you again when your items are on their way.",
    "Hi Pat, please confirm your email address to activate your account. This link will expire in "
    "two days. If you didn't sign up, there is nothing that you need to do.",
    "Hello Pat, your package has shipped and should arrive on Monday. You can track your delivery "
    "with the number below, or choose a different day.",
    "Here is this month's newsletter, with new events for members and a look back at the spring "
    "fair. Thank you for your support, and we hope to see you there!",
]


def designed(text, seed):
    """Each sender has its own choice of the usual styles, fields and footers."""
    chance = random.Random(seed)
    style, footer = ";".join(chance.sample(STYLES, 3)), " ".join(chance.sample(FOOTERS, 2))
    page = (
        f'<table width="600"><tr><td style="{style}"><img src="https://cdn.example.com/a.png">'
        f'<p>{text}</p><a href="https://www.example.com/go?id=1">Click here</a><p>{footer}'
    )
    headers = "".join(f"{field}\r\n" for field in chance.sample(FIELDS, 3))
    sender = f"no-reply@shop{seed}.example"
    return mail.compose(page, text[:20], headers, sender, "7" * chance.randint(1, 40))


@pytest.fixture(scope="module")
def new_site(tmp_path_factory):
    return taught_no_bulk_ham(tmp_path_factory.mktemp("new"))


def taught_no_bulk_ham(folder):
    """All of its ham is plain talk, and all of its spam is designed like a shop's mail."""
    site = Site(f"sqlite:///{folder}/store").train(0, 200)
    site.learn(SPAM, *(designed(mail.text(SPAM, n), n) for n in range(200)))
    return site


def test_receipts_and_newsletters_pass_a_site_that_was_taught_none(new_site, tmp_path, monkeypatch):
    def junked(site, texts):
        return sum(site.judge(designed(text, f"new{n}")).is_spam for n, text in enumerate(texts))

    assert junked(new_site, NOTICES * 5) == 0
    assert junked(new_site, [mail.text(SPAM, f"new {n}") for n in range(20)]) == 20
    monkeypatch.setattr("bayesmilter.model.reading.background", tuple)
    assert junked(taught_no_bulk_ham(tmp_path), NOTICES * 5) > 10


def test_a_photo_a_bounce_and_an_empty_message_pass(new_site):
    photo = mail.compose("/9j/4AAQ", "", "MIME-Version: 1.0\r\nContent-Type: image/jpeg\r\n")
    bounce = mail.compose(
        "Your message could not be delivered. Please contact your postmaster. 550 User unknown",
        "Undelivered Mail Returned to Sender",
        sender="MAILER-DAEMON@mx.example.org",
    )
    assert not any(new_site.judge(raw).is_spam for raw in (photo, bounce, b"Subject:\r\n\r\n"))
    assert new_site.judge(photo).score < math.log(JunkSettings().reject_odds)


def test_the_background_is_no_lesson_and_leaves_with_the_last_spam(site):
    assert site.copy.refresh().totals.messages == [60, 60] == list(site.totals().values())
    site.assert_sound()
    site.learn(None, *map(mail.spam, range(60)), *map(mail.ham, range(60)))
    assert site.counts() == {}


def test_the_recipients_address_is_no_token():
    raw = mail.spam() + b"This was sent to anna@example.org today"
    assert hashes_of(raw) == hashes_of(raw.replace(b"anna@example.org", b"b@c.test"))


def route_of(raw, site, **delivery):
    known, claimed = Origin(Delivery(raw, **delivery), site.settings).route_tokens
    return set(known), set(claimed)


def test_the_route_is_the_same_in_transit_and_in_the_mailbox_and_has_none_of_our_hosts():
    site = Site("", tables=f'{VERIFIER}relays = ["198.51.100.25"]\n')
    sent = received(AWAY).encode() + mail.compose("", sender="kim@partner.example")
    verified = results(PASS).encode()
    entered = received(HOME).replace("unknown", "mx7.Partner.co.uk").encode() + sent
    expected = (
        {"192.0.2", "192.0", "partner.co.uk", ".uk", "named a0"}
        | {"proof passed", "proof passed partner.example"},
        {"203.0.113", "203.0", "no name"},
    )
    milter = {"client": HOME, "client_name": "mx7.partner.co.uk", "border": len(verified)}
    assert route_of(verified + sent, site, **milter) == expected
    lmtp = b"Received: from mx.example.org by store.example.org with LMTP id 1\r\n"
    for ours in (b"", received("198.51.100.25").encode(), received("10.0.0.7").encode()):
        assert route_of(lmtp + verified + ours + entered, site) == expected


def test_the_route_is_learned_and_a_forged_one_gains_nothing(tmp_path):
    def through(label, *clients):
        return "".join(map(received, clients)).encode() + mail.message(label, chance.random())

    chance = random.Random(0)
    site = Site(f"sqlite:///{tmp_path}/s")
    site.learn(HAM, *(through(HAM, HOME, HOME) for _ in range(60)))
    site.learn(SPAM, *(through(SPAM, chance.choice([AWAY, "198.51.100.1"])) for _ in range(60)))

    def score(*clients):
        return site.judge("".join(map(received, clients)).encode() + b"\r\nzzz").score

    assert score(HOME) < score(AWAY) - 1
    assert score(AWAY, HOME) >= score(AWAY)


def test_new_kinds_of_token_wait_until_most_lessons_have_them(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/s").train()
    assert max(site.counts()) >= FIRST_OF_VERSION_2
    old = Lesson.of_all([mail.ham(f"old {n}") for n in range(70)], site.votes()[-1])
    old = {each.identity: replace(each, label=HAM, tokens_version=1) for each in old}
    site.writer.update(list(old), lambda lessons: lessons.update(old))
    site.upkeep.refit()
    site.learn(SPAM, designed(NOTICES[0], 1), user="anna")
    assert max(Site(site.url).counts()) < FIRST_OF_VERSION_2
    site.assert_sound()
