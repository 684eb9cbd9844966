"""Parsing of `Authentication-Results` and `Received-SPF`, and alignment with the From domain."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter import config
from bayesmilter.delivery import Delivery
from bayesmilter.lesson import HAM
from bayesmilter.message.authentication import Check, parse_authentication_results
from bayesmilter.origin import Origin
from tests.kit import Site
from tests.senders import (
    AWAY,
    HOME,
    KIM,
    PASS,
    VERIFIER,
    arrived,
    outcome,
    received,
    results,
    written,
)

RELAY = "198.51.100.25"
SETTINGS = config.parse(VERIFIER + f'relays = ["{RELAY}"]', Path("toml"))
DMARC_FAIL = "dmarc=fail header.from=partner.example"
SPF_PASS = "spf=pass smtp.mailfrom=partner.example"


def get_check(headers, sender=KIM, **delivery):
    return Origin(Delivery(headers.encode() + written(sender=sender), **delivery), SETTINGS).check


def format_received_spf(result="Pass", sender=KIM, identity="mailfrom", receiver="<UNKNOWN>"):
    return (
        f"Received-SPF: {result} ({identity}) identity={identity}; client-ip={HOME}; "
        f"helo=partner.example; envelope-from={sender}; receiver={receiver} \r\n"
    )


@pytest.mark.parametrize(
    "irregular_clause",
    [
        "iprev=pass (out.partner.example) smtp.remote-ip=2001:db8:7::25",
        "arc=none smtp.remote-ip=::1 arc.chain=a.example:b.example",
        'spf=none smtp.helo=a"b',
        "spf=none smtp.helo=a(b",
        "spf=none smtp.helo=a)b smtp.mailfrom=",
        "dkim=neutral reason=no key for signature header.b=/+==",
        "x-custom",
        "none",
        "",
        "; ".join(["dkim=permerror header.d=mallory.example"] * 200),
    ],
    ids=lambda value: value[:40],
)
@pytest.mark.parametrize(("clause", "expected"), [(PASS, Check.PASSED), (DMARC_FAIL, Check.FAILED)])
def test_irregular_clause_does_not_affect_others(irregular_clause, clause, expected):
    assert get_check(results(f"{irregular_clause}; {clause}") + received(HOME)) is expected
    assert get_check(results(f"{clause}; {irregular_clause}") + received(HOME)) is expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("mx.example.org; none", Check.NONE),
        ("mx.example.org", Check.NONE),
        ("", Check.NONE),
        (f'(x) "mx.example.org" 1; {PASS}', Check.PASSED),
        ("mx.example.org; dkim / 1 = pass (a (b;) \\)) header . d = partner.example", Check.PASSED),
        ("mx.example.org; dkim=pass header.b= header.d=partner.example.", Check.PASSED),
        ('mx.example.org; spf=pass smtp.mailfrom="kim@partner.example"', Check.PASSED),
        (f'mx.example.org; spf=none smtp.mailfrom="a; {PASS} "@mallory.example', Check.NONE),
        (f"mx.example.org; spf=none (a (b); {PASS} )", Check.NONE),
        ('mx.example.org; dkim=pass reason="a header.d=partner.example "', Check.NONE),
        (f"mx.example.org; {SPF_PASS}.mallory.example smtp.mailfrom={KIM}", Check.NONE),
    ],
)
def test_header_syntax(value, expected):
    assert get_check(f"Authentication-Results: {value}\r\n{received(HOME)}") is expected


@given(st.lists(st.sampled_from([*'();"\\= ä', PASS]), max_size=20).map("".join))
def test_quoted_text_and_comments_add_no_result(text):
    escaped = "".join(f"\\{char}" if char in '\\"()' else char for char in " ".join(text.split()))
    value = f'mx; dkim=none ({escaped}) reason="{escaped}" header.d=a.example; {SPF_PASS}'
    assert parse_authentication_results(value.encode(), "mx") == [
        ("dkim", "none", "a.example"),
        ("spf", "pass", "partner.example"),
    ]


@pytest.mark.parametrize(
    ("signing_domain", "from_domain", "expected"),
    [
        ("anyone.eu.org", "eu.org", Check.NONE),
        ("eu.org", "anyone.eu.org", Check.NONE),
        ("evil.co.uk", "co.uk", Check.NONE),
        ("mail.anyone.eu.org", "anyone.eu.org", Check.PASSED),
        ("gmx.de", "mout.gmx.de", Check.PASSED),
        ("straße.example", "xn--strae-oqa.example", Check.PASSED),
        ("xn--strae-oqa.example", "straße.example", Check.PASSED),
        ("strasse.example", "straße.example", Check.NONE),
    ],
)
def test_alignment_stops_at_a_public_suffix(signing_domain, from_domain, expected):
    headers = results(f"dkim=pass header.d={signing_domain}") + received(HOME)
    assert get_check(headers, f"kim@{from_domain}") is expected


def test_allow_entry_covers_a_broken_signature_but_not_a_dmarc_failure(site):
    site = Site(site.url, tables=VERIFIER)
    site.edit_list("", [KIM], "allow", remove=False)
    broken_signature = "dkim=fail header.d=partner.example; dkim=pass header.d=lists.example"
    assert outcome(site, arrived(HAM, result=broken_signature)) == ("ham", "allowed")
    assert outcome(site, arrived(HAM, result=f"{broken_signature}; {DMARC_FAIL}"))[1] == "words"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (format_received_spf(), Check.PASSED),
        (format_received_spf(receiver="anna@example.org"), Check.PASSED),
        (format_received_spf("Fail"), Check.FAILED),
        (format_received_spf("Softfail"), Check.NONE),
        (format_received_spf(identity="helo"), Check.NONE),
        (format_received_spf(sender="kim@mallory.example"), Check.NONE),
        (format_received_spf(sender=f"{KIM}; a@mallory.example"), Check.NONE),
        (format_received_spf(sender=f"{KIM}; receiver=a@mallory.example"), Check.NONE),
        (format_received_spf(sender="a@b.example", receiver=f"{KIM}; receiver=@c"), Check.NONE),
    ],
)
def test_received_spf_counts_only_above_the_trust_boundary(header, expected):
    assert get_check(header + received(HOME)) is expected
    assert get_check(header, client=HOME, border=len(header)) is expected
    assert get_check(received(AWAY) + header) is Check.NONE
    assert get_check(header, client=AWAY, border=0) is Check.NONE


@pytest.mark.parametrize("header", [format_received_spf(), results(SPF_PASS)])
def test_spf_pass_for_the_sites_relay_does_not_authenticate_its_client(header):
    assert get_check(header + received(RELAY) + received(AWAY)) is Check.NONE
    assert get_check(header + received(AWAY), client=RELAY, border=len(header)) is Check.NONE
    assert get_check(received(RELAY) + header + received(HOME)) is Check.PASSED
