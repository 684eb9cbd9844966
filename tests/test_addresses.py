"""Address and domain normalization, and the list entries that depend on it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.errors import UsageError
from bayesmilter.message import addresses
from bayesmilter.people import lists
from tests.kit import Site
from tests.senders import BY_WORDS, arrived, outcome

BLOCKED = ("spam", "blocked")
SHOP = "shop@deals.example"


def block_sender(site, entry):
    site.learner.people.edit_list("", [lists.parse_entry(entry)], lists.BLOCK, remove=False)


@pytest.mark.parametrize(
    "from_value",
    [
        f"Shop <{SHOP}.>",
        '"shop"@deals.example',
        'Shop <"Sh\\op+x"@Deals.Example.>',
        f"Shop :( <{SHOP}>",
        f'"Shop <{SHOP}>',
        f'Shop" <{SHOP}>',
        f'"Shop\\" <{SHOP}>',
        f'"other@else.example <{SHOP}>',
        f"other@else.example ( <{SHOP}>",
        f"{'(' * 300} <{SHOP}>",
        f"{'x ' * 9000}<{SHOP}>",
        f"<{SHOP}> ({'x ' * 9000})",
    ],
    ids=lambda value: value[-40:],
)
@pytest.mark.parametrize("entry", [SHOP, "@deals.example"])
def test_block_entry_matches_irregular_from_header(site, from_value, entry):
    block_sender(site, entry)
    assert outcome(site, arrived(sender=from_value)) == BLOCKED


@pytest.mark.parametrize(
    ("from_value", "expected"),
    [
        (f"kim@partner.example (was <{SHOP}>)", "kim@partner.example"),
        (f'"<{SHOP}>" <kim@partner.example>', "kim@partner.example"),
        (f'"<{SHOP}>"@partner.example', f'"<{SHOP}>"@partner.example'),
    ],
)
def test_address_in_comment_or_quoted_string_is_not_a_mailbox(from_value, expected):
    assert [address for _, address in addresses.mailboxes_in(from_value.encode())] == [expected]


def test_oversized_field_yields_only_complete_mailboxes():
    recipients = [f"user{index}@partner.example" for index in range(5000)]
    mailboxes = addresses.mailboxes_in(f"Team: {', '.join(recipients)};".encode())
    assert 100 < len(mailboxes) < 1000
    assert [address for _, address in mailboxes] == recipients[: len(mailboxes)]


@pytest.mark.parametrize(
    ("domain", "expected"),
    [
        ("Straße.example", "xn--strae-oqa.example"),
        ("größe.example.", "xn--gre-6ka8i.example"),
        ("BÜCHER.example", "xn--bcher-kva.example"),
        ("bu\u0308cher\u3002example", "xn--bcher-kva.example"),
        ("βόλος.example", "xn--nxasmm1c.example"),
        ("نامه\u200cای.example", "xn--mgba3gch31f060k.example"),
        ("mail_1.☃.example", "mail_1.xn--n3h.example"),
        ("ｐartner.example", "ｐartner.example"),
    ],
)
def test_domain_is_normalized_by_idna_2008(domain, expected):
    assert lists.parse_entry(f"kim@{domain}") == f"kim@{expected}"
    assert addresses.folded(f"Kim+x@{domain}") == addresses.folded(f"kim@{expected}")


@pytest.mark.parametrize(
    ("domain", "expected"),
    [
        ("mout.gmx.de", "gmx.de"),
        ("mail.evil.co.uk", "evil.co.uk"),
        ("a.anyone.eu.org", "anyone.eu.org"),
        ("eu.org", "eu.org"),
        ("a.b.xn--55qx5d.cn", "b.xn--55qx5d.cn"),
        ("a.xn--.partner.example", "partner.example"),
        ("a..example", "a..example"),
        ("", ""),
    ],
)
def test_organizational_domain_follows_public_suffix_list(domain, expected):
    assert addresses.get_organizational_domain(domain) == expected


@pytest.mark.parametrize(
    "local_part",
    [
        "prvs=1234abcd56=shop",
        "PRVS=1234ABCD56=shop+x",
        "prvs=shop=1234abcd56",
        "prvs=shop/1234abcd56",
        "msprvs1=19876aBcD_eF=shop",
        "btv1==123abc456de==shop",
    ],
)
def test_block_entry_matches_envelope_sender_with_batv_tag(site, local_part):
    block_sender(site, SHOP)
    assert outcome(site, arrived(), sender=f"{local_part}@deals.example".encode()) == BLOCKED
    assert outcome(site, arrived(), sender=f"{local_part}@else.example".encode()) == BY_WORDS


@pytest.mark.parametrize(
    ("local_part", "expected"),
    [
        ("SRS0=Ab1+=XY=deals.example=shop", SHOP),
        ("srs0+ab1c=xy=deals.example=prvs=1234=shop", f"prvs=1234={SHOP}"),
        ("SRS1=Cd2e=first.example==Ab1c=XY=deals.example=shop", SHOP),
        ("shop", ""),
    ],
)
def test_srs_address_is_decoded(local_part, expected):
    assert addresses.decode_srs_address(f"{local_part}@forwarder.example") == expected


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{SHOP}\r",
        "shop@\u200bdeals.example\u200b",
        f"\u202a{SHOP}\u202c\xa0",
        f"mailto:{SHOP}",
        f"<MAILTO:{SHOP}>",
        '"shop"@deals.example.',
    ],
)
def test_pasted_list_entry_is_normalized(text):
    assert lists.parse_entry(text) == SHOP


@pytest.mark.parametrize(
    "text", [f"smtp:{SHOP}", f"mailto:{SHOP}?subject=x", f"\x1b{SHOP}", f"\u200d{SHOP}", f"({SHOP}"]
)
def test_list_entry_that_cannot_match_is_refused(text):
    with pytest.raises(UsageError, match=SHOP):
        lists.parse_entry(text)


@pytest.mark.parametrize(
    "pattern", ["straße.example", ".Straße.example", "\ufeffmailto:anna@xn--strae-oqa.example"]
)
def test_recipient_pattern_matches_as_typed(site, pattern):
    site = Site(site.url, tables=f'[[recipients]]\nmatch = ["{pattern}"]\nexempt = true\n')
    assert outcome(site, arrived(), "anna@xn--strae-oqa.example")[1] == "recipient"
    assert outcome(site, arrived(), "anna@strasse.example") == BY_WORDS


def test_stored_list_entries_are_normalized_on_load():
    stored_entries = {
        "@straße.example": "allow",
        SHOP: "block",
        f"mailto:{SHOP}": "allow",
        "mailto:kim@partner.example": "allow",
        "smtp:lee@partner.example": "allow",
    }
    assert lists.decode(json.dumps({"user": "", "entries": stored_entries}).encode()) == {
        "@xn--strae-oqa.example": "allow",
        SHOP: "block",
        "kim@partner.example": "allow",
    }


@given(st.lists(st.sampled_from('aZß.ü@"\\+<>( \u200c\ud800'), max_size=20).map("".join))
def test_normalized_address_is_printable_and_has_a_domain_pattern(text):
    normalized = addresses.lowered(text)
    assert normalized.isprintable()
    if domain := addresses.domain_of(normalized):
        assert f"@{domain}" in addresses.patterns_for(text)
        assert domain.endswith(addresses.get_organizational_domain(domain))
