"""How soon a move counts, how long a huge one takes, and what idle accounts cost. Needs root."""

import os
import time
from statistics import median

from bayesmilter.lesson import SPAM, Lesson
from bench import common, load
from tests import mail
from tests.kit import Site, send
from tests.servers.basics import free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.dovecot import Dovecot
from tests.servers.redis import Redis
from tests.servers.sink import Sink

MOVED, ACCOUNTS, IDLE_SECONDS = 5000, 500, 120


def moves(dovecot, spam):
    user, port = dovecot.new_user(), free_port()
    with Redis() as redis, Sink() as sink, dovecot.client(user) as client:
        site = Site(redis.url).train()
        proxy = proxy_table(port, sink.port)

        def verdict(raw):
            send(port, raw)
            return mail.verdict_of(sink.take().raw)

        def seconds_from_move(messages, has_counted):
            client.multiappend("INBOX", messages)
            client.select_folder("INBOX")
            time.sleep(1)
            client.move(client.search("ALL"), "Junk")
            started = time.monotonic()
            wait_for(has_counted, 300)
            return time.monotonic() - started

        with Daemon(proxy + dovecot.watch_settings(user, poll_seconds=60), redis.url):
            wait_for(site.notes)
            delays = []
            for n in range(5):
                near_copy = mail.disguised(SPAM, n, 1)
                delays.append(
                    seconds_from_move(
                        [mail.disguised(SPAM, n)], lambda raw=near_copy: verdict(raw) == "spam"
                    )
                )
                site.undo(user, 0)  # three such reports in a minute would be held as a burst
            common.row(
                "From a move to a changed verdict: median, worst",
                f"{median(delays):.1f} s, {max(delays):.1f} s",
            )
            wanted = site.totals()["spam"] + len({Lesson.of(raw).identity for raw in spam})
            passages = []

            def is_learned():
                started = time.monotonic()
                verdict(mail.ham())
                passages.append(time.monotonic() - started)
                return site.totals()["spam"] >= wanted

            common.row(
                f"{MOVED:,} messages moved at once", f"{seconds_from_move(spam, is_learned):.1f} s"
            )
            common.row("The slowest delivery meanwhile", f"{1000 * max(passages):.0f} ms")


def idle_accounts(dovecot):
    (dovecot.folder / "users").write_text("\n".join(dovecot.new_user() for _ in range(ACCOUNTS)))
    settings = (
        dovecot.watch_settings("", poll_seconds=60) + f'users_file = "{dovecot.folder}/users"\n'
    )
    with Redis() as redis, Daemon(settings, redis.url) as daemon:
        site = Site(redis.url)
        wait_for(lambda: len(site.notes()) == ACCOUNTS, 300, pause=1)
        before = load.cpu_seconds(daemon)
        time.sleep(IDLE_SECONDS)
        share = 100 * (load.cpu_seconds(daemon) - before) / IDLE_SECONDS
        [trainer] = daemon.children()
        memory = sum(map(load.megabytes, load.family(daemon.process.pid)))
        threads, files = (len(os.listdir(f"/proc/{trainer}/{what}")) for what in ("task", "fd"))
        common.row(
            f"{ACCOUNTS} idle accounts, over TLS",
            f"{share:.1f}% of a core, {memory:.0f} MB, {threads} threads, {files} open files",
        )


def main():
    [index] = common.parser(__doc__).parse_args().indexes
    spam = common.stretched(common.having(SPAM, common.load(index)), MOVED)
    common.heading("IMAP", "Measured")
    with Dovecot() as dovecot:
        moves(dovecot, [common.on_the_wire(each.raw).replace(b"\0", b"") for each in spam])
        idle_accounts(dovecot)


if __name__ == "__main__":
    main()
