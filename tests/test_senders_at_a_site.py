"""Senders and people, through real Postfix, OpenDKIM and Dovecot."""

import itertools
from contextlib import contextmanager

import pytest

from bayesmilter.lesson import HAM, SPAM
from tests import mail
from tests.kit import Site, Smtp
from tests.person import Person
from tests.senders import (
    ANNA,
    AWAY,
    BEN,
    BY_WORDS,
    HOME,
    KIM,
    PASS,
    REPLY,
    VERIFIER,
    arrived,
    letter,
    outcome,
    received,
    results,
    write,
    written,
)
from tests.servers.basics import HOST, free_port, wait_for
from tests.servers.dovecot import Dovecot
from tests.servers.opendkim import OpenDkim
from tests.test_setup import VERSIONS, host

pytestmark = pytest.mark.needs("postfix", "dovecot", "opendkim")

RELAY = "198.51.100.25"
_numbers = itertools.count()


def post(server, raw, *recipients, client=HOME, login="", sender=KIM):
    """Returns the folder and the message, for each mailbox that Postfix says it reached."""
    mark = f"probe-{next(_numbers)}."
    saved = server.postfix.log.count(" Saved)")
    with Smtp(server.postfix.port) as smtp:
        smtp.say(f"XCLIENT ADDR={client}{f' LOGIN={login}' * bool(login)}".encode())
        smtp.say(b"EHLO out.example")
        lines = [f"RCPT TO:<{to}>".encode() for to in recipients]
        raw = raw.replace(b"\r\nTo: ", f"\r\nX-Probe: {mark}\r\nTo: ".encode(), 1)
        assert smtp.send(raw, f"MAIL FROM:<{sender}>".encode(), lines).startswith(b"250")
    wait_for(lambda: server.postfix.log.count(" Saved)") >= saved + len(recipients))

    def find(to):
        query = "fetch", "-u", to, "mailbox text", "header", "X-Probe", mark
        first, _, text = server.dovecot.doveadm(*query).partition("\n")
        return first.removeprefix("mailbox: "), text

    return list(map(find, recipients))


def folders(server, raw, *recipients, **how):
    return [folder for folder, _ in post(server, raw, *(recipients or [ANNA]), **how)]


def move(dovecot, user, source, target):
    with dovecot.client(user) as client:
        client.select_folder(source)
        client.move(client.search("ALL"), target)


def settle(server, site):
    """Until the votes are in the store, and then until the worker has a later change too."""
    wait_for(lambda: not list(server.dovecot.spool.iterdir()))
    marker = f"marker{next(_numbers)}@sender.example"
    site.learner.people.edit_list("", [marker], "block", remove=False)
    wait_for(lambda: folders(server, written(HAM, marker), "zoe@example.org") == ["Junk"])


@contextmanager
def verifying_host(site, key, opendkim_settings="", **options):
    with OpenDkim(key, opendkim_settings) as opendkim:
        main = f"smtpd_milters = {opendkim.address}\nmilter_default_action = accept\n"
        main += "mynetworks = 0.0.0.0/0\n"
        with host(site.url, main, **options) as server:
            server.opendkim = opendkim
            yield server


def install(server, *modes):
    lmtp = f'[lmtp]\nlisten = "{HOST}:{free_port()}"\n' * ("lmtp" in modes)
    tables = f'{lmtp}{VERIFIER}relays = ["{RELAY}"]\n'
    server.configure(modes[0], tables)
    server.setup(modes[-1], "--apply")
    if not lmtp:  # `setup` adds the table once, and its verdict would hide that of `modes[0]`
        server.configure(modes[0], tables)
        server.setup(modes[0], "--apply", uses_private_port=False)
    server.daemon.start()


@pytest.mark.parametrize("version", VERSIONS)
def test_one_newsletter_two_folders_and_a_reply_but_not_its_forgery(site, dkim_key, version):
    def newsletter():
        return dkim_key.sign(written(HAM, "news@partner.example"))

    # Only a sender with a record of ham is protected from another user's reports.
    Site(site.url, tables=VERIFIER).learn(HAM, arrived(HAM, "news@partner.example"))
    with verifying_host(site, dkim_key, version=version) as server:
        install(server, "milter", "lmtp")
        assert "PROBLEM" not in server.doctor()
        for _ in range(2):
            assert folders(server, newsletter(), ANNA) == ["INBOX"]
        move(server.dovecot, ANNA, "INBOX", "Junk")
        [(_, sent)] = post(server, letter(), KIM, client=AWAY, login="Anna", sender=ANNA)
        assert "X-Spam" not in sent
        assert "Border" not in sent
        wait_for(lambda: len(site.votes(ANNA)) == 2)
        settle(server, site)

        (hers, her_copy), (his, his_copy) = post(server, newsletter(), ANNA, BEN)
        assert (hers, his) == ("Junk", "INBOX")
        assert "reason=junked" in her_copy
        assert not any(trace in his_copy for trace in ("junked", "X-Spam: Yes"))
        assert BEN not in her_copy

        reply = written(SPAM, headers=REPLY)
        [(folder, copy)] = post(server, dkim_key.sign(reply), ANNA)
        assert (folder, copy.count("reason=reply")) == ("INBOX", 1)
        assert folders(server, reply) == ["Junk"]
        assert folders(server, dkim_key.sign(reply) + b"casino\r\n") == ["Junk"]

        move(server.dovecot, ANNA, "Junk", "INBOX")
        settle(server, site)
        assert folders(server, newsletter(), ANNA, BEN) == ["INBOX", "INBOX"]


@pytest.mark.parametrize("mode", ["milter", "before-queue", "after-queue", "lmtp"])
def test_a_senders_own_results_and_received_gain_nothing(site, dkim_key, mode):
    site = Site(site.url, tables=VERIFIER)
    write(site)
    site.learn(HAM, arrived(HAM, result="dkim=none"))
    claims = results(PASS) + received(HOME)
    forgeries = [
        claims,
        results(PASS) * 3 + "X-Bayesmilter-Border: 1\r\n" + received(HOME),
        "X-Spam: No\r\n" + claims,
        received(RELAY) + claims,
    ]
    with verifying_host(site, dkim_key) as server:
        install(server, mode)
        signed = folders(server, dkim_key.sign(written()), client=AWAY)
        assert signed == ["Junk" if mode == "before-queue" else "INBOX"]
        assert folders(server, written()) == ["INBOX"]
        assert folders(server, received(HOME).encode() + written(), client=RELAY) == ["INBOX"]
        relayed = (received(AWAY) + claims).encode() + written()
        assert folders(server, relayed, client=RELAY) == ["Junk"]
        for _ in ("with the verifier", "while it is down"):
            for top, client in itertools.product(forgeries, (AWAY, HOST)):
                [(folder, copy)] = post(server, top.encode() + written(), ANNA, client=client)
                assert folder == "Junk", copy
                if "X-Spam: No" not in top:
                    assert outcome(site, copy.partition("\n")[2].encode()) == BY_WORDS
            server.opendkim.kill()


def test_a_real_bounce_of_a_spammy_letter_arrives(site):
    main = "transport_maps = inline:{partner.example=error:gone}\n"
    main += "smtpd_reject_unlisted_recipient = no\n"
    with host(site.url, main) as server:
        install(server, "lmtp")
        with Smtp(server.postfix.port) as smtp:
            smtp.send(
                letter() + mail.text(SPAM, 1, 200).encode() + b"\r\n",
                f"MAIL FROM:<{ANNA}>".encode(),
                [f"RCPT TO:<{KIM}>".encode()],
            )
        wait_for(lambda: " Saved)" in server.postfix.log)
        stored = server.dovecot.doveadm("fetch", "-u", ANNA, "text", "mailbox", "INBOX")
    assert "X-Spam" not in stored
    from_afar = received(AWAY).encode() + stored[stored.index("Date: ") :].encode()
    assert outcome(site, from_afar)[1] == "words"
    write(site)
    assert outcome(site, from_afar) == ("ham", "bounce")


@pytest.mark.parametrize("version", VERSIONS)
def test_push_notes_what_is_saved_in_sent(site, version):
    site = Site(site.url, tables=VERIFIER)
    with host(site.url, version=version) as server:
        server.install("milter")
        with server.dovecot.client(ANNA) as client:
            for folder, to in (("Projects", "lee@partner.example"), ("Gesendet", KIM)):
                client.create_folder(folder)
                client.append(folder, letter(to) + b"text\r\n" * 100_000)
        wait_for(lambda: outcome(site, arrived())[1] == "correspondent")
        assert "rror" not in server.dovecot.log
    assert outcome(site, arrived(sender="lee@partner.example")) == BY_WORDS


def test_the_watcher_notes_what_is_in_sent_and_what_comes_later(site):
    site = Site(site.url, tables=VERIFIER)
    with Dovecot() as dovecot:
        person = Person(dovecot, site)

        def reasons():
            senders = (f"{name}@partner.example" for name in ("old", "new", "draft"))
            return [outcome(site, arrived(sender=each), person.user)[1] for each in senders]

        for folder, name in (("Sent Items", "old"), ("Drafts", "draft")):
            person.client.create_folder(folder)
            person.put(folder, letter(f"{name}@partner.example"))
        person.look()
        assert reasons() == ["correspondent", "words", "words"]
        person.put("Sent Items", letter(headers="Bcc: new@partner.example\r\n"))
        person.look()
        assert reasons() == ["correspondent", "correspondent", "words"]


def test_setup_and_doctor_for_lmtp_and_the_way_back(site):
    main = "smtpd_data_restrictions = reject_unauth_pipelining\n"
    with host(site.url, main) as server:
        postfix, port = server.postfix, free_port()
        # As most sites have it, where the daemon cannot follow.
        socket = postfix.folder / "queue/private/dovecot"
        with open(server.dovecot.file, "a") as file:
            file.write(f"service lmtp {{\n unix_listener {socket} {{\n mode = 0666\n }}\n}}\n")
        postfix.run("postconf", "-e", "relay_transport = lmtp:unix:private/dovecot")
        before = server.files()
        lmtp = f'[lmtp]\nlisten = "{HOST}:{free_port()}"\nnext_hop = "{HOST}:{port}"\n'
        server.install("milter", more=VERIFIER + lmtp)
        assert "none runs ahead of us" in server.doctor(status=78)
        assert server.deliver(mail.spam())[0] == "Junk"
        assert "gateway=lmtp verdict=spam" in server.daemon.log

        server.configure("milter", lmtp.replace("listen", "#") + postfix.site_settings())
        assert "no transport leads to the LMTP proxy" in server.doctor(status=78)
        server.configure("milter", postfix.site_settings())
        assert "which is not configured" in server.doctor(status=78)

        postfix.run("postconf", "-e", "biff = no")
        server.setup("--undo")
        postfix.run("postconf", "-X", "biff")
        assert server.files() == before
