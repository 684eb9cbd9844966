"""Only a person's own act is a vote. All this mail is really delivered, by LMTP."""

import time

import pytest

from bayesmilter.lesson import HAM, SPAM
from tests import mail
from tests.person import FILED, SEEN
from tests.servers.dovecot import Dovecot
from tests.servers.scripted_imap import EXCHANGE

pytestmark = pytest.mark.needs("dovecot")

NOTHING, ONE_SPAM = {"spam": 0, "ham": 0}, {"spam": 1, "ham": 0}
REQUIRE = 'require ["fileinto", "imap4flags", "copy"];'


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot("junk-header.conf", extra="lmtp_save_to_detail_mailbox = yes\n") as server:
        yield server


@pytest.fixture(params=["Dovecot", "Exchange"])
def newcomer(relayed_user, request):
    if request.param == "Exchange":
        relayed_user.relay.capabilities = EXCHANGE
    return relayed_user


def days_later(monkeypatch, days):
    later = time.time() + days * 86400
    monkeypatch.setattr("time.time", lambda: later)


@pytest.mark.parametrize("details", [["+Junk"], ["", "+Junk"]])
def test_a_sender_who_writes_to_junk_casts_no_vote(person, monkeypatch, details):
    person.deliver(mail.ham(), *details)
    assert len(person.all_in("Junk")) == 1
    assert person.look() == NOTHING
    days_later(monkeypatch, 1)
    person.expunge("INBOX")
    assert person.look() == NOTHING


def test_nor_when_the_person_reads_it_or_deletes_other_mail_just_then(person, monkeypatch):
    person.deliver(mail.ham("unwanted"))
    person.expunge("INBOX")
    person.deliver(mail.ham(), "+Junk")
    assert person.look() == NOTHING
    person.client.add_flags(person.all_in("Junk"), [SEEN])
    person.look()
    days_later(monkeypatch, 4)
    assert person.look() == NOTHING


@pytest.mark.parametrize(
    "rule",
    [
        'fileinto "Junk";',
        'fileinto :copy "Junk";',
        'fileinto :flags ["$Junk", "\\\\Seen"] "Junk";',
        'addflag ["$NotJunk", "\\\\Seen"];',
    ],
)
def test_a_sieve_rule_casts_no_vote(person, dovecot, monkeypatch, rule):
    person.deliver(mail.ham("deleted at once"))
    person.move("INBOX", "Trash")
    dovecot.give_rules(person.user, REQUIRE + rule)
    person.deliver(mail.ham())
    assert person.look() == NOTHING
    days_later(monkeypatch, 4)
    assert person.look() == NOTHING


def test_a_copy_that_a_rule_keeps_of_marked_mail_is_no_rescue(person, dovecot):
    dovecot.give_rules(person.user, REQUIRE + 'fileinto :copy "Archive";')
    person.deliver(FILED + mail.spam())
    assert [len(person.all_in(name)) for name in ("Archive", "Junk")] == [1, 1]
    assert person.look() == NOTHING


def test_first_contact_passes_over_what_the_server_filed_and_nobody_read(newcomer, dovecot):
    dovecot.give_rules(newcomer.user, REQUIRE + 'fileinto "Junk";')
    newcomer.deliver(mail.spam("read"))
    newcomer.client.add_flags(newcomer.all_in("Junk"), [SEEN])
    newcomer.deliver(mail.ham())
    newcomer.put("Junk", b"X-Spam-Flag: YES\r\n" + mail.ham("another filter's mistake"))
    assert newcomer.look() == ONE_SPAM
    assert newcomer.site.label_of(mail.spam("read")) == SPAM


def test_what_the_server_filed_can_be_rescued(person):
    person.deliver(mail.ham(), "+Junk")
    person.look()
    person.move("Junk", "INBOX")
    assert person.look() == {"spam": 0, "ham": 1}


@pytest.mark.parametrize("how", ["move", "copy", "append"])
@pytest.mark.parametrize("look_first", [True, False])
@pytest.mark.parametrize(
    ("source", "target", "marks", "label"),
    [("INBOX", "Junk", b"", SPAM), ("Junk", "INBOX", FILED, HAM)],
)
def test_each_way_of_moving_new_mail_is_one_vote(
    person, how, look_first, source, target, marks, label
):
    person.deliver(marks + mail.ham())
    if look_first:
        person.look()
    uids = person.all_in(source)
    if how == "append":
        person.put(target, person.client.fetch(uids, "BODY.PEEK[]")[uids[0]][b"BODY[]"])
    else:
        getattr(person.client, how)(uids, target)
    person.look()
    person.expunge(source)
    person.look()
    # Without CONDSTORE and SAVEDATE, this move looks like an expunge beside a filed delivery.
    is_ambiguous = person.relay.capabilities and (how, look_first, label) == ("move", False, SPAM)
    expected = (None, 0) if is_ambiguous else (label, 1)
    assert (person.site.label_of(mail.ham()), person.lessons_taught) == expected


@pytest.mark.parametrize("newcomer", ["Dovecot"], indirect=True)
def test_deleting_older_mail_in_the_same_minute_loses_no_vote(person):
    person.deliver(mail.ham())
    person.look()
    person.move("INBOX", "Trash")
    person.deliver(mail.spam())
    person.move("INBOX", "Junk")
    assert person.look() == ONE_SPAM


@pytest.mark.parametrize("forged", ["X-Bogosity: Spam", "X-MS-Exchange-Organization-SCL: 9"])
def test_a_senders_copy_of_another_filters_mark_makes_no_rescue_and_stops_no_report(
    person, monkeypatch, forged
):
    person.deliver(FILED + mail.spam("deleted unseen"))
    person.expunge("Junk")
    person.deliver(mail.spam(headers=f"{forged}\r\n"))
    assert person.look() == NOTHING
    person.site.store.put_note(*next(iter(person.site.notes().items())), b"")
    days_later(monkeypatch, 1)
    person.look()
    person.move("INBOX", "Junk")
    assert person.look() == ONE_SPAM


def test_old_mail_is_known_by_its_date(newcomer, monkeypatch):
    newcomer.deliver(mail.spam())
    days_later(monkeypatch, 1)
    newcomer.look()
    newcomer.move("INBOX", "Junk")
    assert newcomer.look() == ONE_SPAM
