"""Postfix, bayesmilter, Dovecot and Redis together, on the shipped configuration."""

import pytest

from bayesmilter.config import SYSTEM_FILE
from bayesmilter.installer.shipped import configuration
from bayesmilter.lesson import HAM, SPAM
from tests import mail
from tests.kit import Site, send
from tests.servers.basics import HOST, rewritten, wait_for
from tests.servers.daemon import Daemon
from tests.servers.dovecot import Dovecot
from tests.servers.postfix import Postfix

pytestmark = pytest.mark.needs("postfix", "dovecot")

USER = "anna@example.org"


@pytest.mark.parametrize(
    ("mode", "action", "learning", "version"),
    [
        ("milter", "header", "watch", "2.3"),
        ("milter", "folder", "push", "2.3"),
        ("before-queue", "folder", "watch", "2.3"),
        ("after-queue", "header", "push", "2.3"),
        pytest.param("milter", "header", "push", "2.4", marks=pytest.mark.needs("dovecot root")),
        pytest.param("milter", "folder", "watch", "2.4", marks=pytest.mark.needs("dovecot root")),
    ],
)
def test_a_move_decides_where_the_next_copy_lands(redis, mode, action, learning, version):
    site = Site(redis.url).train()
    shipped = [f"junk-{action}.conf", *["push.conf"] * (learning == "push")]
    with (
        Dovecot(*shipped, version=version) as dovecot,
        Postfix(mode, f"lmtp:inet:[{HOST}]:{dovecot.lmtp_port}") as postfix,
    ):
        settings = rewritten(
            configuration(mode, SYSTEM_FILE),
            {
                "/var/spool/postfix": postfix.folder / "queue",
                "/var/spool/bayesmilter": dovecot.spool,
                ":10025": f":{postfix.proxy_port}",
                ":10026": f":{postfix.return_port}",
                'action = "header"': f'action = "{action}"',
            },
        )
        settings += postfix.site_settings()
        settings += dovecot.watch_settings(USER) * (learning == "watch")
        with Daemon(settings, redis.url) as daemon, dovecot.client(USER) as client:
            wait_for(lambda: learning == "push" or site.notes())

            def find(raw):
                identifier = raw.partition(b"Message-ID: ")[2].split()[0]
                for folder in ("INBOX", "Junk"):
                    client.select_folder(folder)
                    if uids := client.search(["HEADER", "Message-ID", identifier]):
                        return folder, uids
                return None

            def deliver(raw):
                assert send(postfix.port, raw).startswith(b"250")
                return wait_for(lambda: find(raw))

            for label, wrong, right in ((SPAM, "INBOX", "Junk"), (HAM, "Junk", "INBOX")):
                missed = mail.disguised(label, label)
                folder, uids = deliver(missed)
                assert folder == wrong
                client.move(uids, right)
                wait_for(lambda: site.label_of(missed) == label)  # noqa: B023
                copies = (mail.disguised(label, label, copy) for copy in range(1, 100))
                wait_for(lambda: deliver(next(copies))[0] == right, pause=0.3)  # noqa: B023

            client.create_folder("Oubliette")
            for trash in ("Trash", "Oubliette"):
                client.move(deliver(mail.spam(trash))[1], trash)
            last = mail.ham("last")
            client.move(deliver(last)[1], "Junk")
            wait_for(lambda: site.label_of(last) == SPAM)
            assert site.totals() == {"spam": 62, "ham": 61}
            assert len(site.votes(USER)) == 3
            assert "error" not in daemon.log
