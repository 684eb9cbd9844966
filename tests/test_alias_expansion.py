"""Alias tables are parsed and expanded as Postfix does it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.lesson import HAM
from bayesmilter.people.directory import Directory
from tests import mail
from tests.kit import Site, send
from tests.senders import ANNA, BEN, KIM, outcome, written
from tests.servers.basics import wait_for
from tests.servers.postfix import Postfix

UNKNOWN = [""]
VIRTUAL_TABLE = """\
  indented@example.org lost@example.org
continued@example.org
    anna@example.org,
  # an indented comment

# a comment
\tben@example.org
Duplicate@example.org first@example.org
duplicate@example.org second@example.org
no-value@example.org
named@example.org Anna Berg <anna@example.org>, ben@example.org (Ben, sales); "carla"@example.org
spaced@example.org anna@example.org ben@example.org
all@example.org east@example.org, west@example.org
east@example.org sales@example.org
west@example.org sales@example.org
sales@example.org anna@example.org
copied@example.org copied@example.org, returning@example.org
returning@example.org copied@example.org
moved@example.org @new.example
"""


def load_aliases(site, tmp_path, content):
    (tmp_path / "aliases").write_bytes(content)
    return Site(site.url, tables=f'[site]\naliases_file = "{tmp_path}/aliases"')


def create_chain(length):
    return {f"a{index}@example.org": [f"a{index + 1}@example.org"] for index in range(length)}


def expand_by_reference(aliases, address):
    """Rewrite a list of addresses, one at a time, up to a step limit that only a loop reaches."""
    pending, mailboxes = [address], set()
    for _ in range(5000):
        if not pending:
            return sorted(mailboxes)
        name = pending.pop()
        if name not in mailboxes:
            targets = aliases.get(name, [name])
            pending += targets
            if name in targets:
                mailboxes.add(name)
    return UNKNOWN


_NAMES = st.sampled_from([f"{letter}@example.org" for letter in "abcdefg"])


@given(st.dictionaries(_NAMES, st.lists(_NAMES, min_size=1, max_size=3), max_size=6))
def test_expansion_and_the_owner_index_match_a_reference(aliases):
    directory = Directory(aliases)
    for alias in aliases:
        expected = expand_by_reference(aliases, alias)
        assert directory.expand_alias(alias) == expected
        if expected != UNKNOWN:
            owners = [name for name in expected if alias in directory.person(name).aliases]
            assert owners == (expected if len(expected) == 1 and expected != [alias] else [])


def test_a_block_entry_applies_behind_diamond_shaped_aliases(site, tmp_path):
    site = load_aliases(site, tmp_path, VIRTUAL_TABLE.encode())
    site.edit_list(ANNA, [KIM], "block", remove=False)
    assert outcome(site, written(HAM), "all@example.org") == ("spam", "blocked")


def test_the_size_limit_counts_mailboxes_and_not_the_aliases_on_the_way():
    def expand_group(size):
        aliases = {f"alias{index}": [f"user{index}"] for index in range(size)}
        return Directory(aliases | {"all": list(aliases)}).expand_alias("all")

    assert len(expand_group(1000)) == 1000
    assert expand_group(1001) == UNKNOWN


@pytest.mark.parametrize("layer_count", [40, 400])
def test_stacked_diamonds_need_a_linear_number_of_lookups(layer_count, monkeypatch):
    aliases = {
        f"{side}{layer}": [f"left{layer + 1}", f"right{layer + 1}"]
        for layer in range(layer_count)
        for side in ("left", "right")
    } | {f"left{layer_count}": ["anna"], f"right{layer_count}": ["anna"]}
    lookups, get_targets = [], Directory._get_targets
    monkeypatch.setattr(
        Directory, "_get_targets", lambda *args: lookups.append(1) or get_targets(*args)
    )
    [user] = Directory(aliases).reached_by("left0", False)
    assert (user.names[0], len(user.all_names)) == ("anna", len(aliases) + 1)
    assert len(lookups) < 3 * len(aliases)


@pytest.mark.needs("postfix")
def test_expansion_matches_postfixs_deliveries(site, tmp_path):
    chain = "".join(f"{alias} {target}\n" for alias, [target] in create_chain(1000).items())
    loop = (
        "loop@example.org anna@example.org, pool@example.org\npool@example.org loop@example.org\n"
    )
    directory = load_aliases(site, tmp_path, (VIRTUAL_TABLE + chain + loop).encode()).directory()
    addresses = set(re.findall(r"(?m)^ *([a-z-]+@example.org)", VIRTUAL_TABLE))
    # smtpd opens its tables once, so the table has to exist before the first one starts.
    with Postfix(None, "discard") as postfix:
        postfix.run("postmap", tmp_path / "aliases")
    with Postfix(None, "discard", f"virtual_alias_maps = hash:{tmp_path}/aliases\n") as postfix:
        for address in sorted({*addresses, "a0@example.org", "a1@example.org", "loop@example.org"}):
            envelope = f"MAIL FROM:<{KIM}>".encode(), [f"RCPT TO:<{address}>".encode()]
            reply = send(postfix.port, mail.ham(), *envelope).decode()
            expected = UNKNOWN
            if not reply.startswith("451 4.6.0"):
                queue_id = reply.split()[-1]
                wait_for(lambda queue_id=queue_id: f"{queue_id}: removed" in postfix.log)
                expected = sorted(set(re.findall(f"{queue_id}: to=<(.*?)>", postfix.log)))
            assert directory.expand_alias(address) == expected, address


@pytest.mark.parametrize(
    "text",
    [
        f"info@example.org\n    {ANNA}\n    {BEN}",
        f"\ufeffInfo@Example.org {ANNA},\r\n\r\n  # away\r\n {BEN}\r\n",
        f"info@example.org:{ANNA},{BEN}\n",
        f'"info@example.org" : \\{ANNA}, "{BEN}"\n',
    ],
)
def test_both_table_formats_are_read(site, tmp_path, text):
    directory = load_aliases(site, tmp_path, text.encode()).directory()
    assert directory.expand_alias("info@example.org") == [ANNA, BEN]


@pytest.mark.parametrize(
    "target", ['"|/bin/archive a, b"', '"/var/mail/a b"', ":include:/etc/list"]
)
def test_a_program_or_a_file_is_an_unknown_mailbox(site, tmp_path, target):
    directory = load_aliases(site, tmp_path, f"info: {target}, anna\n".encode()).directory()
    assert directory.expand_alias("info") == ["", "anna"]


def test_a_utf_16_file_is_reported_as_unread(site, tmp_path):
    site = load_aliases(site, tmp_path, f"info@example.org {ANNA}\n".encode("utf-16"))
    site.directory()
    assert site.aliases.unread == [f"{tmp_path}/aliases"]
