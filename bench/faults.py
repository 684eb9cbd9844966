"""Send numbered mail through Postfix while everything around it fails, and account for it."""

import argparse
import contextlib
import os
import random
import re
import signal
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from bayesmilter.errors import StoreError
from bayesmilter.lesson import Lesson
from bench import common
from tests import mail
from tests.kit import Site, Smtp
from tests.servers import postfix
from tests.servers.basics import HOST, free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.postfix import Postfix, as_sent
from tests.servers.redis import Redis
from tests.servers.sink import Sink

CLIENTS = 6
MODES = [*postfix.MODES, "lmtp"]
# In that mode the last has a verdict of his own, so each message goes to the store twice.
MAILBOXES = [b"RCPT TO:<anna@example.org>", b"RCPT TO:<ben@example.org>"]

_QUEUE_ID = re.compile(rb"\tby mx\.example\.org [^\n]* id (\w+)")

# Postfix's file logger can die under this load, and then all of Postfix waits for it.
_NO_LOG_FILE = "maillog_file =\n"


def numbered(number):
    filler = b".%d " % number + b"x" * 70 + b"\r\n"
    return mail.message(number % 2, number, f"X-Number: {number}\r\n") + filler * (number % 50)


def kill(*pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


class Trial:
    """In the proxy modes, mail passes the filter to Postfix's return port, and then to the sink."""

    def __init__(self, mode, count, seed):
        self.mode, self.count = mode, count
        self.recipients = MAILBOXES if mode == "lmtp" else MAILBOXES[:1]
        self._lmtp_port = free_port()
        self.chance = random.Random(seed)
        self.faults = Counter()
        self.accepted = set()
        self.retries = Counter()
        self.taught = {}
        self._numbers = iter(range(count))
        self._has_ended = threading.Event()

    def run(self):
        with (
            Sink() as self.sink,
            Redis("appendonly yes") as self.redis,
            self._postfix() as self.postfix,
            Daemon(self._settings(), self.redis.url, start=False) as self.daemon,
            ThreadPoolExecutor(CLIENTS + 1) as pool,
        ):
            self.site = Site(self.redis.url, timeout_seconds=0.5).train()
            self.site.learner.people.edit_list("ben", ["@sender.example"], "block", remove=False)
            self.daemon.start()
            wait_for(lambda: list(self.daemon.folder.glob("counts-*")))
            learning = pool.submit(self._learn)
            sending = [pool.submit(self._send) for _ in range(CLIENTS)]
            try:
                self._wreak_havoc(
                    until=lambda: all(each.done() for each in sending) and not self.postfix.queued()
                )
            finally:
                self._has_ended.set()
            for each in (*sending, learning):
                each.result()
            wait_for(lambda: not self.postfix.queued(), 120)
            return self._account()

    def _postfix(self):
        if self.mode == "lmtp":
            return Postfix(None, f"lmtp:inet:{HOST}:{self._lmtp_port}", _NO_LOG_FILE)
        return Postfix(self.mode, f"smtp:[{HOST}]:{self.sink.port}", _NO_LOG_FILE)

    def _settings(self):
        if self.mode == "lmtp":
            return proxy_table(self._lmtp_port, self.sink.port, "lmtp") + "[history]\n"
        return self.postfix.filter_settings(self.mode) + "[history]\n"

    def _send(self):
        """As a mail server does: try again after a 4xx or a lost connection."""
        for number in self._numbers:
            while not self._has_ended.is_set():
                with contextlib.suppress(OSError), Smtp(self.postfix.port) as client:
                    reply = client.send(
                        numbered(number), b"MAIL FROM:<kim@sender.example>", self.recipients
                    )
                    assert not reply.startswith(b"5"), reply
                    if reply.startswith(b"250"):
                        self.accepted.add(number)
                        break
                self.retries[number] += 1
                time.sleep(0.1)

    def _learn(self):
        chance = random.Random(0)
        while not self._has_ended.wait(0.02):
            number = chance.randrange(2000)
            label = chance.choice([number % 2] * 20 + [None, None, 1 - number % 2])
            while self.taught.get(number, "untaught") != label:
                with contextlib.suppress(StoreError):
                    self.site.learn(label, numbered(number))
                    self.taught[number] = label
                time.sleep(0.01)

    def _wreak_havoc(self, until):
        faults = [
            self._kill_a_worker,
            self._kill_the_daemon,
            self._freeze_redis,
            self._restart_redis,
            self._fill_redis,
            self._drop_the_next_hop,
        ]
        deadline = time.monotonic() + 300 + self.count / 20
        while True:
            assert time.monotonic() < deadline, "mail has stopped moving"
            for fault in self.chance.sample(faults, len(faults)):
                fault()
                self.faults[fault.__name__] += 1
                time.sleep(self.chance.uniform(0.2, 0.6))
            if until():
                return

    def _kill_a_worker(self):
        kill(self.chance.choice(wait_for(self.daemon.children)))

    def _kill_the_daemon(self):
        self.daemon.process.send_signal(signal.SIGSTOP)  # or it would replace them meanwhile
        kill(*self.daemon.children())
        self.daemon.kill()
        self.daemon.start()

    def _freeze_redis(self):
        with self.redis.frozen():
            time.sleep(1)

    def _restart_redis(self):
        self.redis.kill()
        self.redis.start()
        wait_for(lambda: not self.redis.client.info()["loading"])

    def _fill_redis(self):
        self.redis.client.config_set("maxmemory", 1)
        time.sleep(0.5)
        self.redis.client.config_set("maxmemory", 0)

    def _drop_the_next_hop(self):
        """The sink hangs up in the middle of DATA, and so do the proxy's own next hops."""
        self.sink.drops_data = lambda: True
        kill(*self.postfix.processes_of(self.postfix.return_port))
        time.sleep(0.1)
        self.sink.drops_data = lambda: False

    def _account(self):
        queue_ids, damaged, unmarked = defaultdict(list), 0, 0
        mails = [each for each in self.sink.deliveries if b"FROM:<>" not in each.commands[0]]
        for delivery in mails:
            number = int(re.search(rb"X-Number: (\d+)", delivery.raw)[1])
            for recipient in filter(b"".join(delivery.commands).__contains__, self.recipients):
                queue_ids[number, recipient].append(_QUEUE_ID.findall(delivery.raw)[-1])
                damaged += (b"reason=blocked" in delivery.raw) != (recipient == MAILBOXES[1])
            damaged += as_sent(delivery.raw) != numbered(number)
            unmarked += not re.search(rb"verdict=(spam|ham|unsure)", delivery.raw)
        labels = {identity: lesson.label for identity, lesson in self.site.lessons().items()}
        self.site.assert_sound()
        return {
            "accepted": len(self.accepted),
            "faults": self.faults.total(),
            "lost": len(set(product(self.accepted, self.recipients)) - queue_ids.keys()),
            "damaged": damaged,
            "bounced": len(self.sink.deliveries) - len(mails),
            **self._duplicates(queue_ids),
            "unscanned": unmarked,
            "lessons": len(self.taught),
            "false alarms": self.daemon.log.count("has lost lessons"),
            "lessons wrong": sum(
                labels.get(Lesson.of(numbered(n)).identity) != label
                for n, label in self.taught.items()
            ),
        }

    def _duplicates(self, queue_ids):
        """Postfix retried the copies that share their first queue id, and a client the others."""
        by_postfix = sum(len(ids) - len(set(ids)) for ids in queue_ids.values())
        by_client = sum(
            min(len(set(ids)) - 1, self.retries[n]) for (n, _), ids in queue_ids.items()
        )
        duplicates = sum(len(ids) - 1 for ids in queue_ids.values())
        return {
            "duplicates: client retried": by_client,
            "Postfix retried": by_postfix,
            "unexplained": duplicates - by_client - by_postfix,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=MODES, default=MODES)
    arguments = parser.parse_args()
    for mode in arguments.only:
        account = Trial(mode, arguments.messages, arguments.seed).run()
        if mode == arguments.only[0]:
            common.heading("mode", *account)
        common.row(mode, *account.values())


if __name__ == "__main__":
    main()
