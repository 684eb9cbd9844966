"""A user's spam report spares other users' mail only if the sender has a record of good mail."""

import time

import pytest

from bayesmilter.delivery import Delivery
from bayesmilter.errors import StoreError
from bayesmilter.lesson import HAM, SPAM, Basis
from bayesmilter.origin import Origin
from bayesmilter.people import facts
from bayesmilter.people.deliveries import DeliveryBuffer
from bayesmilter.people.facts import DAY, Kind
from bayesmilter.people.writing import record_deliveries
from tests import mail
from tests.kit import Site
from tests.senders import (
    ANNA,
    BEN,
    BY_WORDS,
    CARLA,
    KIM,
    VERIFIER,
    arrived,
    newsletter,
    outcome,
    unsigned,
)
from tests.servers.basics import wait_for
from tests.test_senders_at_a_site import folders, install, move, settle, verifying_host
from tests.test_standing import issue

DISPUTED = ("unsure", "disputed")


@pytest.fixture
def verified_site(site):
    return Site(site.url, tables=VERIFIER)


def record_delivery(site, days_from_now, raw):
    """Scan `raw` for Ben, and record the delivery as a worker does."""
    delivery_buffer = DeliveryBuffer(site.store, lambda: time.time() + days_from_now * DAY)
    delivery_buffer.add_delivery(Origin(Delivery(raw), site.settings), site.decide(raw, BEN))
    delivery_buffer.write_if_due()
    return delivery_buffer


def get_delivery_events(site):
    key = facts.key_of(KIM)
    [record] = site.store.people([facts.site_record(key)])
    site_events = facts.find(record, key, int(time.time()) // DAY)
    return [event for event in site_events if event.kind == Kind.DELIVERED]


@pytest.mark.parametrize(
    ("delivery_days", "expected"),
    [
        ([], BY_WORDS),
        ([-0.1, 0], BY_WORDS),
        ([-3, -2, -1, 0], BY_WORDS),  # over a weekend
        ([-30, -29], BY_WORDS),  # reported a month later
        ([-7, 0], DISPUTED),
        ([0, -7], DISPUTED),  # written out of order by two workers
    ],
)
def test_only_a_sender_delivered_for_five_days_is_protected(verified_site, delivery_days, expected):
    for day in delivery_days:
        record_delivery(verified_site, day, issue(0))
    for user in (ANNA, CARLA):
        verified_site.learn(SPAM, issue(user), user=user)
    assert outcome(verified_site, issue(3), BEN) == expected


def test_deliveries_after_a_report_neither_earn_nor_end_protection(verified_site):
    record_delivery(verified_site, 0, issue(0))
    verified_site.learn(SPAM, issue(1), user=ANNA)
    record_delivery(verified_site, 10, arrived(HAM))
    assert outcome(verified_site, issue(2), BEN) == BY_WORDS
    record_delivery(verified_site, -7, arrived(HAM))
    record_delivery(verified_site, 20, arrived(HAM))
    assert outcome(verified_site, issue(2), BEN) == DISPUTED


def test_spam_and_unauthenticated_mail_are_not_recorded(verified_site):
    for raw in (arrived(SPAM), unsigned(HAM)):
        record_delivery(verified_site, 0, raw)
    assert verified_site.records() == {}


def test_phishing_that_one_user_kept_is_not_protected_for_others(verified_site):
    verified_site.learn(HAM, newsletter(), user=CARLA, basis=Basis.INFERRED)
    verified_site.learn(SPAM, issue(1), user=ANNA)
    assert outcome(verified_site, issue(2), BEN) == BY_WORDS


def test_reported_forgeries_protect_a_new_sender_only_until_its_signed_mail_is_reported(
    verified_site,
):
    verified_site.learn(SPAM, issue(1, "dkim=none"), user=ANNA)
    assert outcome(verified_site, issue(2), BEN) == DISPUTED
    verified_site.learn(SPAM, issue(2), user=CARLA)
    assert outcome(verified_site, issue(3), BEN) == BY_WORDS


def test_a_rescue_is_a_record_of_good_mail_until_it_is_undone(verified_site):
    verified_site.learn(SPAM, issue(1), user=ANNA)
    verified_site.learn(HAM, newsletter(), user=CARLA)
    assert outcome(verified_site, issue(2), BEN) == DISPUTED
    verified_site.learner.undo(CARLA)
    assert outcome(verified_site, issue(2), BEN) == BY_WORDS


@pytest.mark.parametrize("retraction_label", [None, HAM])
def test_the_administrators_report_ends_protection(verified_site, retraction_label):
    site = verified_site
    site.learn(HAM, newsletter())
    site.learn(HAM, newsletter(), user=BEN, basis=Basis.INFERRED)
    site.learn(SPAM, issue(1), user=ANNA)
    site.learn(SPAM, issue(2), basis=Basis.BULK)  # such as all users' Junk mailboxes
    site.learn(SPAM, unsigned(), basis=Basis.STATED)  # a forgery
    assert outcome(site, issue(3), BEN) == DISPUTED
    reported = newsletter()
    site.learn(SPAM, reported, basis=Basis.STATED)
    assert outcome(site, issue(3), BEN) == BY_WORDS
    site.learn(retraction_label, reported, basis=Basis.STATED)
    assert outcome(site, issue(3), BEN) == DISPUTED


def test_the_buffer_outlasts_a_store_error(verified_site, monkeypatch):
    def fail_write(_changes):
        raise StoreError("injected failure")

    delivery_buffer, raw = DeliveryBuffer(verified_site.store), issue(0)
    origin = Origin(Delivery(raw), verified_site.settings)
    delivery_buffer.add_delivery(origin, verified_site.decide(raw, BEN))
    with monkeypatch.context() as patch:
        patch.setattr(verified_site.store, "put_people", fail_write)
        with pytest.raises(StoreError):
            delivery_buffer.write_if_due()
    delivery_buffer.write_if_due()
    assert len(get_delivery_events(verified_site)) == 1


@pytest.mark.needs("postfix", "dovecot", "opendkim")
def test_with_imapsieve_alone_a_weekly_newsletter_is_protected_and_phishing_is_not(site, dkim_key):
    def sign_newsletter(number):
        return dkim_key.sign(issue(number)[issue(number).index(b"From: ") :])

    def sign_phishing(number):
        body = "mailbox quota exceeded revalidate credentials immediately suspension " * 3
        return dkim_key.sign(mail.compose(body, "Notice", "", "it@partner.example", number))

    record_deliveries(site.store, {facts.key_of(KIM): int(time.time()) - 7 * DAY})
    with verifying_host(site, dkim_key) as server:
        install(server, "milter")
        assert folders(server, sign_newsletter(0), ANNA) == ["INBOX"]
        wait_for(lambda: any(event.time > event.subject for event in get_delivery_events(site)))
        assert folders(server, sign_phishing(0), ANNA) == ["INBOX"]
        move(server.dovecot, ANNA, "INBOX", "Junk")
        wait_for(lambda: len(site.votes(ANNA)) == 2)
        settle(server, site)
        assert folders(server, sign_phishing(1), BEN) == ["Junk"]
        assert folders(server, sign_newsletter(1), BEN) == ["INBOX"]
        wait_for(lambda: "reason=disputed" in server.daemon.log)
