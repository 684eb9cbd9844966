"""The address in From does not let unauthenticated spam pass."""

import math

import pytest

from bayesmilter.lesson import HAM, Basis
from tests.kit import Site
from tests.senders import (
    ANNA,
    AWAY,
    BEN,
    BY_WORDS,
    HIGH_SCORE,
    HOME,
    KIM,
    MODERATE_SCORE,
    PASS,
    REPLY,
    VERIFIER,
    arrived,
    compose_spam,
    letter,
    outcome,
    received,
    write,
)
from tests.servers.postfix import age

ALLOWED, REPLIED = ("ham", "allowed"), ("ham", "reply")
BOSS = "boss@example.org"
PRIVATE_CLIENT = "10.0.0.5"


def allow_senders(site, *entries):
    site.learner.people.edit_list("", entries, "allow", remove=False)
    return site


def get_outcomes(site, recipient=ANNA, **options):
    """Return the outcomes of a spam with a moderate score and of one with a high score."""
    messages = [compose_spam(count, **options) for count in (MODERATE_SCORE, HIGH_SCORE)]
    moderate_score, high_score = (site.judge(raw).score for raw in messages)
    assert math.log(9) < moderate_score < math.log(1000) < high_score
    return [outcome(site, raw, recipient) for raw in messages]


@pytest.mark.parametrize(("config", "result"), [("", ""), (VERIFIER, ""), (VERIFIER, "dkim=none")])
def test_an_allow_entry_needs_authentication_for_a_high_score(site, config, result):
    site = allow_senders(Site(site.url, tables=config), KIM)
    assert get_outcomes(site, result=result) == [ALLOWED, BY_WORDS]


def test_a_pass_lifts_every_limit_on_an_allow_entry(site):
    site = allow_senders(Site(site.url, tables=VERIFIER), KIM, BOSS)
    assert get_outcomes(site, result=PASS) == [ALLOWED] * 2
    assert get_outcomes(site, sender=BOSS, result="dkim=pass header.d=example.org") == [ALLOWED] * 2


@pytest.mark.parametrize("sender", [KIM, BOSS])
@pytest.mark.parametrize(
    ("user", "basis"), [("", Basis.BULK), (ANNA, Basis.STATED), (ANNA, Basis.INFERRED)]
)
def test_good_mail_authenticates_its_network_for_an_allow_entry(site, sender, user, basis):
    allow_senders(site, sender)
    site.learn(HAM, arrived(HAM, sender, result=""), user=user, basis=basis)
    assert outcome(site, compose_spam(HIGH_SCORE, sender, HOME)) == ALLOWED
    assert outcome(site, compose_spam(HIGH_SCORE, sender, AWAY)) == BY_WORDS


@pytest.mark.parametrize("sender", [BOSS, "Boss+x@EXAMPLE.org.", "boss@hr.example.org"])
def test_an_allow_entry_does_not_cover_a_forgery_of_the_recipients_domain(site, sender):
    allow_senders(site, "@example.org")
    assert get_outcomes(site, sender=sender) == [BY_WORDS] * 2


def test_a_public_providers_domain_is_not_the_sites(site):
    allow_senders(site, "kim@gmail.com")
    assert get_outcomes(site, "anna@gmail.com", sender="kim@gmail.com") == [ALLOWED, BY_WORDS]


@pytest.mark.needs("postfix")
def test_every_domain_that_postfix_lists_is_the_sites(site, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/master.cf").touch()
    (tmp_path / "relayed").write_text("# backup MX\nfile.example\n")
    (tmp_path / "etc/main.cf").write_text(
        "myhostname = mx.example.org\nmydestination = Local.example\nalias_maps =\n"
        f"relay_domains = {tmp_path}/relayed\n"
        "virtual_mailbox_domains = inline:{table.example=ok}\n"
        "virtual_alias_maps = inline:{alias.example=ok, info@alias.example=anna}\n"
    )
    age(tmp_path / "etc")
    site = allow_senders(Site(site.url, tables=f'[site]\npostfix = "{tmp_path}/etc"'), "@example")
    reasons = [
        outcome(site, compose_spam(MODERATE_SCORE, f"boss@{name}.example"))[1]
        for name in ("local", "file", "table", "alias", "partner")
    ]
    assert reasons == ["words", "words", "words", "words", "allowed"]


def test_internal_mail_needs_no_known_network(site):
    allow_senders(site, KIM, BOSS)
    assert get_outcomes(site, client=PRIVATE_CLIENT) == [ALLOWED] * 2
    assert get_outcomes(site, client=PRIVATE_CLIENT, sender=BOSS) == [ALLOWED, BY_WORDS]


def test_a_private_relay_does_not_make_mail_internal(site):
    allow_senders(site, KIM, BOSS)
    for raw in (compose_spam(HIGH_SCORE), compose_spam(MODERATE_SCORE, BOSS)):
        assert outcome(site, received(PRIVATE_CLIENT).encode() + raw) == BY_WORDS


def test_an_unverified_reply_with_a_high_score_must_come_from_a_known_network_if_any(site):
    write(site)
    assert get_outcomes(site, headers=REPLY) == [REPLIED] * 2
    site.learn(HAM, arrived(HAM, result=""))
    assert outcome(site, compose_spam(HIGH_SCORE, client=HOME, headers=REPLY)) == REPLIED
    assert outcome(site, compose_spam(HIGH_SCORE, client=AWAY, headers=REPLY)) == BY_WORDS
    assert outcome(site, compose_spam(MODERATE_SCORE, client=AWAY, headers=REPLY)) == REPLIED


def test_an_unverified_reply_in_a_colleagues_name_must_be_internal(site):
    write(site, letter(BEN))
    assert get_outcomes(site, sender=BEN, headers=REPLY) == [BY_WORDS] * 2
    assert get_outcomes(site, sender=BEN, headers=REPLY, client=PRIVATE_CLIENT) == [REPLIED] * 2


def test_a_correspondent_or_rescued_sender_is_not_trusted_from_another_network(site):
    write(site)
    site.learn(HAM, arrived(HAM, result=""), user=BEN)
    for recipient in (ANNA, BEN):
        assert outcome(site, compose_spam(HIGH_SCORE), recipient) == BY_WORDS
