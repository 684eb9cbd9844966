"""Someone with a mailbox in a real Dovecot."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import partial

from bayesmilter.daemon.vote_log import log_votes
from bayesmilter.imap.account import Account
from bayesmilter.imap.session import ImapSession
from bayesmilter.learner import Learner
from bayesmilter.meters import Meters
from bayesmilter.settings import ImapSettings
from tests.servers.basics import HOST

SEEN, DELETED = b"\\Seen", b"\\Deleted"
FILED = b"X-Spam: Yes\r\nX-Spam-Status: Yes, score=9.0 required=2.2 verdict=spam probability=1\r\n"


class Person:
    """A mail client, and a watcher of its account that looks only when told to."""

    def __init__(self, dovecot, site):
        self.user = dovecot.new_user()
        self.client = dovecot.client(self.user)
        self.site = site
        self.dovecot = dovecot
        self.port = dovecot.port  # that the watcher uses
        self.meters = Meters()

    def watcher(self, **settings):
        """One that has just been started."""
        password_file = self.dovecot.folder / "password"
        settings = ImapSettings(
            host=HOST, port=self.port, tls="none", password_file=password_file, **settings
        )
        learner = Learner(
            self.site.writer, self.site.learner.people, partial(log_votes, self.meters)
        )
        return Account(settings, self.user, self.site.store, learner), ImapSession(
            settings, self.user
        )

    def look(self, **settings):
        account, session = self.watcher(**settings)
        try:
            while account.work(session):
                pass
        finally:
            session.log_out()
        return self.site.totals()

    def deliver(self, raw, *details):
        self.dovecot.deliver(raw, *(self.user.replace("@", f"{each}@") for each in details or [""]))

    def append_as_delivered(self, mailbox, raw, age_seconds=10):
        """Store `raw` with the Received field and INTERNALDATE of a delivery `age_seconds` ago."""
        received_at = datetime.now(UTC) - timedelta(seconds=age_seconds)
        received = f"Received: by mx.example.org; {format_datetime(received_at)}\r\n"
        self.client.append(mailbox, received.encode() + raw, msg_time=received_at)

    @property
    def lessons_taught(self):
        return self.meters.total("lessons", "spam") + self.meters.total("lessons", "ham")

    def put(self, folder, *messages, flags=()):
        self.client.multiappend(folder, [{"msg": raw, "flags": flags} for raw in messages])

    def all_in(self, folder):
        self.client.select_folder(folder)
        return self.client.search("ALL")

    def move(self, source, target):
        self.client.move(self.all_in(source), target)

    def expunge(self, folder):
        self.client.add_flags(self.all_in(folder), [DELETED])
        self.client.expunge()
