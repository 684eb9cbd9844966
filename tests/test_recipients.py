"""Who is one person, the administrator's word, and one header for several people."""

import json
from itertools import permutations

import pytest

from bayesmilter.errors import ConfigError
from bayesmilter.lesson import HAM, SPAM
from tests import mail
from tests.kit import Site, exchange, folder_of, send
from tests.senders import (
    ANNA,
    BEN,
    BY_WORDS,
    CARLA,
    KIM,
    MODERATE_SCORE,
    VERIFIER,
    arrived,
    compose_spam,
    letter,
    outcome,
    write,
    written,
)
from tests.servers.basics import wait_for
from tests.servers.daemon import run
from tests.servers.postfix import Postfix, age
from tests.servers.running import Running

ALLOWED, BLOCKED = ("ham", "allowed"), ("spam", "blocked")
ALIASES = """\
A.Smith@example.org: anna@example.org
# a comment

sales@example.org anna@example.org,
  ben@example.org
pipe@example.org anna@example.org "|/bin/archive all"
loop@example.org loop2@example.org
loop2@example.org loop@example.org
carla@example.org carla@example.org, ben@example.org
@old.example @example.org
"""


@pytest.fixture
def with_tables(site, tmp_path):
    (tmp_path / "aliases").write_bytes(ALIASES.replace("\n", "\r\n").encode("utf-8-sig"))
    start = f'{VERIFIER}aliases_file = "{tmp_path}/aliases"\n'
    return lambda more="": Site(site.url, tables=start + more)


def put(site, ruling, *entries, user=""):
    site.learner.people.edit_list(user, entries, ruling, remove=False)


@pytest.mark.parametrize(
    "user", ["anna", "ANNA@Example.org", "anna+phone@example.org", "a.smith@example.org"]
)
def test_one_person_has_many_names(with_tables, user):
    site = with_tables('login_domains = ["example.org"]')
    write(site, user=user)
    names = "anna", "Anna+shop@EXAMPLE.org", "a.smith+x@example.org", "anna@old.example"
    assert {outcome(site, arrived(), name)[1] for name in names} == {"correspondent"}
    for other in ("anna@other.example", BEN, "loop@example.org"):
        assert outcome(site, arrived(), other) == BY_WORDS
    assert outcome(site, arrived(), "pipe@example.org") == ("unsure", "words")


def test_mail_that_is_forwarded_to_a_colleague_does_not_bring_its_owners_junkings(
    site, with_tables
):
    site.learn(SPAM, arrived(), arrived(), user="a.smith@example.org")
    later = Site(site.url, tables=with_tables().settings.text.replace("authserv_id", "#"))
    assert outcome(later, arrived(HAM), "a.smith@example.org") == ("spam", "junked")
    assert outcome(later, arrived(HAM), ANNA) == ("ham", "words")


def test_a_login_counts_for_its_address_with_no_settings(with_tables):
    site = with_tables()
    write(site, user="anna")
    write(site, user="ben@other.example")
    assert [outcome(site, arrived(), to)[1] for to in (ANNA, BEN)] == ["correspondent", "words"]


def test_one_person_has_one_vote(with_tables):
    site, raw = with_tables('login_domains = ["example.org"]'), arrived()
    site.learn(HAM, raw, user="anna")
    assert site.learn(SPAM, raw, user="A.Smith@example.org") == ["relabelled"]
    assert [vote.label for vote in site.votes(ANNA)] == [SPAM]
    assert site.learner.undo("Anna+x@example.org") == ["forgotten"]
    assert site.records() == {}


@pytest.mark.needs("postfix")
def test_aliases_and_domains_are_read_from_postfix(site, tmp_path):
    (tmp_path / "virtual").write_text("boss@b.example anna@home.example\n")
    (tmp_path / "local").write_text("root: anna\n")
    main = (
        f"mydestination = home.example\nalias_maps = hash:{tmp_path}/local\n"
        f"virtual_alias_maps = hash:{tmp_path}/virtual, regexp:/dev/null\n"
        "virtual_mailbox_domains = a.example, b.example\nrecipient_delimiter = -\n"
    )
    with Postfix(None, "discard", main) as postfix:
        postfix.run("postmap", tmp_path / "virtual")
        postfix.run("postalias", tmp_path / "local")
        age(postfix.etc)
        site = Site(site.url, tables=VERIFIER + f'postfix = "{postfix.etc}"')
        write(site, user="anna")
        hers = "boss@b.example", "root@home.example", "anna-shop@home.example"
        assert [outcome(site, arrived(), to)[1] for to in hers] == ["correspondent"] * 3
        assert outcome(site, arrived(), "anna@a.example") == BY_WORDS


@pytest.mark.parametrize(
    ("local", "hosted", "expected"),
    [
        ("localhost", "example.org", [True, True, True]),
        ("", "example.org, b.example", [True, False, False]),
        ("example.org", "b.example", [True, True, False]),
        ("", "hash:/domains", [True, False, False]),
    ],
)
@pytest.mark.needs("postfix")
def test_the_same_name_at_two_domains_may_be_two_people(site, tmp_path, local, hosted, expected):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/master.cf").touch()
    (tmp_path / "etc/main.cf").write_text(
        f"myhostname = mx.example.org\nmydestination = {local}\nrelay_domains =\n"
        f"virtual_mailbox_domains = {hosted}\nalias_maps = inline:{{news=anna}}\n"
    )
    age(tmp_path / "etc")
    site = Site(site.url, tables=VERIFIER + f'postfix = "{tmp_path}/etc"')
    write(site)
    names = ANNA, "anna", "anna@b.example", "news@example.org"
    is_hers = [outcome(site, arrived(), name)[1] == "correspondent" for name in names]
    assert is_hers == [*expected, local == "example.org"]


def test_case_26_an_alias_and_two_who_disagree_in_any_order(with_tables):
    site = with_tables()
    site.learn(SPAM, arrived(), arrived(), user="a.smith@example.org")
    site.learn(HAM, arrived(HAM), user=BEN)
    for label in (HAM, SPAM):
        raw = arrived(label)
        recipients = "a.smith@example.org", BEN, "sales@example.org"
        decisions = [site.decide(raw, *order) for order in permutations(recipients)]
        assert all(decision[:2] == decisions[0][:2] for decision in decisions)
        junked = [to for to, verdict in decisions[0].by_recipient.items() if verdict.is_spam]
        assert junked == [b"a.smith@example.org"]
        assert not decisions[0].shared.is_spam


def test_a_mailbox_that_also_forwards_is_one_person_at_its_last_hop(with_tables):
    site = with_tables()
    site.learn(SPAM, arrived(), arrived(), user=CARLA)
    assert outcome(site, arrived(HAM), CARLA)[0] == "ham"
    assert outcome(site, arrived(HAM), CARLA, is_final=True) == ("spam", "junked")


def test_a_shared_header_shows_nothing_of_a_bcc(with_tables):
    site = with_tables(f'[[recipients]]\nmatch = ["{BEN}"]\nodds = 77')
    spam, ham = arrived(), arrived(HAM)

    def header(raw, *recipients):
        return site.judge(raw, *recipients)._replace(words=()).header_fields("X-Spam")

    put(site, "allow", KIM, user=BEN)
    assert header(ham, ANNA, BEN) == header(ham, ANNA)
    assert header(spam, ANNA, BEN)[1][1] == (
        "No, score=2.1 required=2.2 verdict=unsure probability=0.8906 reason=words"
    )
    write(site)
    put(site, "block", KIM, user=BEN)
    for raw in (spam, ham):
        assert header(raw, ANNA, BEN) == header(raw, ANNA)


def test_nobodys_ham_is_refused(with_tables):
    site = with_tables('[junk]\naction = "reject"\nreject_odds = 10')
    write(site, user=BEN)
    put(site, "block", KIM, user=CARLA)
    for raw, recipients, action in (
        (arrived(), [ANNA], "reject"),
        (arrived(), [ANNA, BEN], "header"),
        (arrived(), ["sales@example.org"], "header"),
        (arrived(HAM), [CARLA], "header"),
    ):
        assert site.judge(raw, *recipients, may_reject=True).action == action


def test_the_most_exact_entry_decides_and_a_persons_list_comes_first(site):
    put(site, "block", "@partner.example")
    put(site, "allow", KIM)
    put(site, "block", "@partner.example", user=BEN)
    assert outcome(site, written()) == ALLOWED
    assert outcome(site, written(sender="Kim+x@PARTNER.example")) == ALLOWED
    assert outcome(site, written(HAM, "lee@news.partner.example")) == BLOCKED
    assert outcome(site, written(HAM, "a@b.example"), sender=b"x@partner.example") == BLOCKED
    assert outcome(site, written(HAM, "lee@notpartner.example")) == ("ham", "words")
    assert outcome(site, written(HAM), BEN) == BLOCKED
    assert outcome(site, written(sender=f"{KIM}, m@mallory.example")) == BY_WORDS


@pytest.mark.parametrize(
    "sender",
    [
        "kim@partner.example+.mallory.example",
        "kim@\uff50artner.example",
        f"{'k' * 304}@partner.example.mallory.example",
        '"kim@partner.example"@mallory.example',
    ],
    ids=["tag", "wide letter", "cut short", "quoted"],
)
def test_an_address_that_only_resembles_an_allowed_one_is_not(site, sender):
    put(site, "allow", "@partner.example")
    assert outcome(site, written(sender=sender)) == BY_WORDS


def test_an_allow_does_not_cover_mail_that_shows_itself_forged(with_tables):
    site = with_tables()
    put(site, "allow", "@partner.example")
    unsigned_spam = compose_spam(MODERATE_SCORE, result="dkim=none")
    assert outcome(site, unsigned_spam) == ALLOWED
    assert outcome(site, arrived(result="dmarc=fail header.from=partner.example")) == BY_WORDS
    site.learn(HAM, arrived(HAM))
    assert [outcome(site, raw) for raw in (arrived(), unsigned_spam)] == [ALLOWED, BY_WORDS]


def test_a_client_that_compares_the_score_gets_the_verdict(site):
    put(site, "allow", KIM)
    put(site, "block", KIM, user=BEN)
    assert site.judge(written(), ANNA).shown_score == "2.1"
    assert site.judge(written(HAM), BEN).shown_score == "2.3"


def test_terms_for_a_domain_and_a_recipient(with_tables):
    site = with_tables(
        'exempt_networks = ["192.0.2.128/25"]\n'
        '[[recipients]]\nmatch = ["@Example.org"]\nodds = 1e30\naction = "folder"\n'
        f'[[recipients]]\nmatch = ["{ANNA}"]\nodds = 5\n'
        '[[recipients]]\nmatch = ["abuse@example.org"]\nexempt = true\n'
    )
    recipients = "a.smith+x@example.org", ANNA, BEN, "abuse@example.org", "x@other.example"
    decision = site.decide(arrived(), *recipients, may_redirect=True)
    assert [(each.kind, each.action) for each in decision.by_recipient.values()] == [
        ("spam", "header"),
        ("spam", "folder"),
        ("unsure", "header"),
        ("exempt", "header"),
        ("spam", "header"),
    ]
    assert outcome(site, arrived(client="192.0.2.200")) == ("exempt", "network")
    assert outcome(site, arrived(forged="Received: from a (a [192.0.2.200])\r\n")) == BY_WORDS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[recipients]", "two brackets"),
        ("[[recipients]]\nodds = 3", "needs match"),
        ('[[recipients]]\nmatch = ["*@example.org"]', "write an address or @DOMAIN"),
        ('[[recipients]]\nmatch = ["a", "A"]', "twice"),
        ('[site]\nrelays = ["mx2.example.org"]', "networks like"),
    ],
)
def test_a_mistake_in_them_is_named(site, text, cause):
    with pytest.raises(ConfigError, match=cause):
        Site(site.url, tables=text)


def test_the_commands(site, tmp_path):
    (tmp_path / "toml").write_text(VERIFIER)

    def say(*words, **options):
        done = run("--config", tmp_path / "toml", "--store", site.url, *words, **options)
        return (done.stdout + done.stderr).decode()

    def reason(*to):
        return json.loads(say("check", "--json", *to, "-", stdin=arrived()))["reason"]

    sent = folder_of(tmp_path / "Sent", [letter(), letter(headers="Auto-Submitted: yes\r\n")])
    assert "add --user" in say("learn", "--sent", sent, status=64)
    assert say("learn", "--sent", sent, "--user", "Anna@example.org").startswith(
        "1 noted as sent, to 1 addresses, 1 skipped"
    )
    assert [reason("--to", ANNA), reason("--to", BEN), reason()] == [
        "correspondent",
        *["words"] * 2,
    ]
    assert " reason=correspondent\r\n" in say("filter", "--to", ANNA, stdin=arrived())
    assert "added" in say("block", "@Partner.Example", "@bücher.example")
    assert say("block") == "@partner.example\n@xn--bcher-kva.example\n"
    assert [reason("--to", ANNA), reason()] == ["blocked"] * 2
    assert "moved" in say("allow", "@partner.example")
    assert "was not on" in say("block", "--remove", "@partner.example")
    assert reason() == "allowed"
    say("block", "--user", BEN, KIM)
    assert (say("block", "--user", BEN.upper()), reason("--to", BEN)) == (f"{KIM}\n", "blocked")
    assert "removed" in say("block", "--user", BEN, "--remove", KIM)
    assert "neither an address" in say("allow", "a@b.example", "partner.example", status=64)
    assert say("allow") == "@partner.example\n"


def test_lists_reach_every_host_and_outlast_the_store(redis, sink):
    site = Site(redis.url).train()
    with Running(sink, redis.url) as first, Running(sink, redis.url) as second:
        first.run("allow", "--user", ANNA, "kim@sender.example")
        wait_for(lambda: {second.verdict(mail.spam()) for _ in range(10)} == {"ham"})
        request = b"CHECK SPAMC/1.5\r\nUser: Anna@example.org\r\n\r\n" + mail.spam()
        assert b"Spam: False ; 2.1 / 2.2" in exchange(second.spamd, request, finish=True)
        # The daemon first writes this file at start-up, before the entry exists.
        [cache_file] = second.folder.glob("people-*")
        wait_for(lambda: b"kim@sender.example" in cache_file.read_bytes())
        wait_for(lambda: [*second.folder.glob("counts-*")])
        site.store.close()
        redis.kill()
        second.stop()
        second.start()
        send(second.port, mail.spam())
        assert b"reason=allowed" in sink.take().raw


def test_evaluate_simulates_a_site_and_says_so(tmp_path):
    def some(label, senders):
        return [written(label, f"{label}.{n % senders}@s{n % senders}.example") for n in range(120)]

    spam, ham = folder_of(tmp_path / "s", some(SPAM, 120)), folder_of(tmp_path / "h", some(HAM, 10))
    options = "evaluate", "--regime", "people", "--spam", spam, "--ham", ham
    done = run(*options, "--json", "--report", tmp_path / "report.html")
    alone, personal = map(json.loads, done.stdout.splitlines())
    for name in ("unwanted bulk missed", "forgeries passed"):
        assert alone[name]["of"] == personal[name]["of"] > 0
    assert personal["unwanted bulk missed"]["count"] < alone["unwanted bulk missed"]["count"]
    assert personal["forgeries passed"]["count"] <= alone["forgeries passed"]["count"]
    assert "Simulated: 5 people" in (tmp_path / "report.html").read_text()
