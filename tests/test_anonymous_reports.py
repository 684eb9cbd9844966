"""A report that names no user has a user's rights, and not the administrator's."""

from collections import Counter

import pytest

from bayesmilter.learner import ANONYMOUS_USER
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.sources import spool
from tests import mail
from tests.kit import Site, exchange
from tests.servers.basics import wait_for
from tests.servers.running import Running

NAMELESS_USERS = ["", " \t", "\u2003", "@", "@example.org"]


def send_tell(daemon, raw, fields):
    request = f"TELL SPAMC/1.5\r\n{fields}\r\n\r\n".encode() + raw
    assert b"EX_OK" in exchange(daemon.spamd, request, finish=True)


def test_a_burst_of_tells_with_no_user_is_held_listed_and_undone(sink, site):
    probes = [mail.spam(f"probe {number}") for number in range(20)]
    expected_scores = [site.judge(raw).score for raw in probes]
    with Running(sink, site.url) as daemon:
        for number in range(30):
            send_tell(daemon, mail.spam(f"told {number}"), "Message-class: ham\r\nSet: local")
        wait_for(lambda: daemon.metric("held_votes") == 30)
        assert [site.judge(raw).score for raw in probes] == expected_scores
        command = "lessons", "--user", ANONYMOUS_USER
        assert daemon.run(*command).stdout.count(b"tell (held)") == 30
        assert daemon.run(*command, "--undo").stdout == b"30 forgotten\n"
    assert site.totals() == {"spam": 60, "ham": 60}


def test_a_tell_with_no_user_changes_no_other_report(sink, site):
    site.learn(SPAM, mail.spam(0), user="anna")
    expected_votes = Counter(site.votes())
    with Running(sink, site.url) as daemon:
        for user_field in ("", *(f"\r\nUser: {name}" for name in NAMELESS_USERS)):
            send_tell(daemon, mail.spam(0), "Message-class: ham\r\nSet: local" + user_field)
            assert [vote.label for vote in site.votes(ANONYMOUS_USER)] == [HAM]
            send_tell(daemon, mail.spam(0), "Remove: local" + user_field)
            assert Counter(site.votes()) == expected_votes


@pytest.mark.parametrize("user", NAMELESS_USERS)
@pytest.mark.parametrize("kind", ["spam", "ham", "sent"])
def test_a_spool_file_with_no_user_is_anonymous(tmp_path, kind, user):
    site = Site(f"sqlite:///{tmp_path}/store.sqlite")
    spool.leave(tmp_path / "spool", kind, user, mail.spam())
    spool.drain(tmp_path / "spool", site.learner)
    assert [vote.person for vote in site.votes()] == [ANONYMOUS_USER]


def test_a_user_name_with_no_local_part_is_not_a_name_of_the_site(site):
    site.learn(None, mail.spam(0), user="@example.org")
    assert site.undo("@example.org", 0) == []
    assert site.totals() == {"spam": 60, "ham": 60}
