"""Three daemons, one Redis and a real Dovecot, for a site of many mailboxes. Needs root.

People's senders and their votes are written straight into the store. Every mailbox is really read,
and one in a hundred has mail in it.
"""

import itertools
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from json import loads
from pathlib import Path
from statistics import median

from bayesmilter.frames import split_frames
from bayesmilter.imap.sharing import watched_accounts
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.message.authentication import Check
from bayesmilter.model.writing import batches
from bayesmilter.people import facts
from bayesmilter.people.facts import DAY, Fact, Kind, Record
from bench import common, load
from bench.correspondents import CORRESPONDENTS, address, signed
from tests import senders
from tests.kit import Site, exchange
from tests.servers.basics import HOST, free_port, wait_for
from tests.servers.daemon import Daemon
from tests.servers.dovecot import Dovecot
from tests.servers.redis import Redis

VOTES_EACH, LESSONS, SENT = 100, 20_000, 3000
CAP_MEGABYTES = 160
IN_A_FULL_FOLDER = 100
_senders = (f"new{number}@partner.example" for number in itertools.count())


def mailbox(number):
    return f"p{number}@example.org"


def populate(site, lessons, people):
    """Each person has written to 200 people, and has cast 100 votes."""
    chance, now = random.Random(0), int(time.time())
    votes = [[] for _ in lessons]
    for batch in batches(range(people)):
        records = {}
        for name in map(mailbox, batch):
            record, fact = Record(b"", now // DAY), Fact(b"", time=now - DAY, noted=now // DAY)
            for number in range(CORRESPONDENTS):
                record.add(fact._replace(key=facts.key_of(address(number))))
                record.add(fact._replace(key=chance.randbytes(8), kind=Kind.SENT))
            for at in chance.sample(range(len(lessons)), VOTES_EACH):
                label = lessons[at].label
                votes[at].append(
                    Vote(name, label, Basis.STATED, "move", now - chance.randrange(90 * DAY))
                )
                kind = Kind.JUNKED if label == SPAM else Kind.RESCUED
                record.add(fact._replace(key=chance.randbytes(8), kind=kind, check=Check.PASSED))
            records[facts.person_record(name)] = b"", record.encode()
        site.store.put_people(records)
    for batch in batches(range(len(lessons))):
        loaded = (Vote("", lessons[at].label, Basis.BULK, "command", now) for at in batch)
        voted = {
            lessons[at].identity: replace(lessons[at], votes=(first, *votes[at]))
            for at, first in zip(batch, loaded, strict=True)
        }
        site.writer.update(list(voted), lambda stored, voted=voted: stored.update(voted))
    started = time.perf_counter()
    site.upkeep.refit()
    return time.perf_counter() - started


class Host(Daemon):
    def __init__(self, url, tables=""):
        self.milter, self.spamd = free_port(), free_port()
        listeners = (
            f'[milter]\nlisten = "{HOST}:{self.milter}"\n[spamd]\nlisten = "{HOST}:{self.spamd}"\n'
        )
        super().__init__(f"{senders.VERIFIER}[history]\n{listeners}{tables}", url)

    def microseconds_each(self, messages, people):
        def once():
            before = load.cpu_seconds(self)
            recipients = (mailbox(random.randrange(people)).encode() for _ in itertools.count())
            load.drive(load.Milter, self.milter, messages, recipients=recipients)
            return 1e6 * (load.cpu_seconds(self) - before) / len(messages)

        return median(once() for _ in range(3))

    def worker_megabytes(self, kind):
        return max(load.megabytes(pid, kind) for pid in self.children()[: common.cores()])

    def seconds_to_heed_a_rescue(self, dovecot, user):
        """From a move out of Junk to a changed verdict on that sender's next message."""
        sender = next(_senders)
        with dovecot.client(user) as client:
            client.append("Junk", b"X-Spam: Yes\r\n" + senders.arrived(sender=sender))
            time.sleep(1)
            client.select_folder("Junk")
            client.move(client.search("ALL")[-1:], "INBOX")
        started = time.perf_counter()
        request = f"HEADERS SPAMC/1.5\r\nUser: {user}\r\n\r\n".encode() + senders.arrived(
            sender=sender
        )
        wait_for(lambda: b"reason=rescued" in exchange(self.spamd, request, finish=True), 120)
        return time.perf_counter() - started


def fill_mailboxes(dovecot, examples, people):
    mail = {label: iter(itertools.cycle(common.having(label, examples))) for label in (HAM, SPAM)}
    for number in range(0, people, 100):
        with dovecot.client(mailbox(number)) as client:
            for folder, label in (("INBOX", HAM), ("Junk", SPAM)):
                raws = (each.raw for each in itertools.islice(mail[label], IN_A_FULL_FOLDER))
                old = {"flags": [b"\\Seen"], "date": common.LONG_AGO}
                wire = (common.on_the_wire(raw).replace(b"\0", b"") for raw in raws)
                client.multiappend(folder, [{"msg": raw, **old} for raw in wire])
    return len(range(0, people, 100))


def owners(site):
    """How many daemons watch each account."""
    told = (loads([*split_frames(each)][1]) for each in site.store.announcements().values())
    return Counter(user for own in told for user in own)


def seconds_until(condition, limit=1800):
    started = time.perf_counter()
    wait_for(condition, limit, pause=0.5)
    return time.perf_counter() - started


def watch(redis, site, examples, people):
    with Dovecot() as dovecot, Dovecot("push.conf") as pushing, ExitStack() as stack:
        full = fill_mailboxes(dovecot, examples, people)
        (dovecot.folder / "users").write_text("\n".join(map(mailbox, range(people))))
        tables = dovecot.watch_settings("", 600) + f'users_file = "{dovecot.folder}/users"\n'
        spools = [f'[daemon]\nspool = "{pushing.spool}"\n', "", ""]
        started = time.perf_counter()
        hosts = [stack.enter_context(Host(redis.url, tables + spool)) for spool in spools]

        def idling():
            return [user for user, how in watched_accounts(site.store).items() if how[0] == "idle"]

        def moves(when):
            by_idle = [
                hosts[1].seconds_to_heed_a_rescue(dovecot, user) for user in idling()[::4][:5]
            ]
            by_push = [hosts[1].seconds_to_heed_a_rescue(pushing, mailbox(n)) for n in range(1, 6)]
            for how, delays in (("IDLE", by_idle), ("push", by_push)):
                figures = f"{median(delays):.1f} s, {max(delays):.1f} s"
                common.row(f"A move by {how} to a changed verdict, {when}: median, worst", figures)

        wait_for(lambda: len(idling()) >= 20, 120)
        time.sleep(10)
        moves("during first contact")
        wait_for(lambda: redis.client.hlen("{bayesmilter}:notes") >= people, 1800, pause=1)
        common.row("First contact with every mailbox", f"{time.perf_counter() - started:.0f} s")
        time.sleep(3)
        fetched = sum(map(int, re.findall(r"body_count=(\d+)", dovecot.log)))
        common.row(
            f"Bodies fetched, of {2 * IN_A_FULL_FOLDER * full:,} in {full} mailboxes", fetched
        )
        watchers = Counter(owners(site).values())
        common.row(
            "Accounts watched once, twice, never",
            f"{watchers[1]:,}, {watchers[2]}, {people - watchers.total()}",
        )
        with ThreadPoolExecutor(1) as pool:
            generation = site.head.generation
            site.writer.update_head(lambda head: head._replace(fitted_messages=(0, 0)))
            refit = pool.submit(seconds_until, lambda: site.head.generation != generation)
            moves("while all three refit")
        common.row("That refit", f"{refit.result():.0f} s")
        hosts[2].kill()
        seconds = seconds_until(
            lambda: len(site.store.announcements()) == 2 and len(owners(site)) == people
        )
        common.row("From a daemon's death until others have all its accounts", f"{seconds:.0f} s")
        trainer = hosts[0].children()[-1]
        common.row("A trainer's memory", f"{load.megabytes(trainer):.0f} MB")


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--mailboxes", type=int, default=10_000)
    arguments = parser.parse_args()
    corpora = list(map(common.load, arguments.indexes))
    messages = [signed(n, each.raw) for n, each in enumerate(corpora[0][-SENT:])]
    examples = [each for corpus in (corpora[0][:-SENT], *corpora[1:]) for each in corpus]
    random.Random(0).shuffle(examples)
    read = (replace(Lesson.of(each.raw), label=each.label) for each in examples[:LESSONS])
    lessons = list({lesson.identity: lesson for lesson in read}.values())
    people = arguments.mailboxes
    common.heading(f"{people:,} mailboxes, {people * VOTES_EACH:,} votes", "Measured")
    with Redis() as small, Redis("slowlog-log-slower-than 1000", "slowlog-max-len 100000") as redis:
        populate(Site(small.url, max_megabytes=CAP_MEGABYTES), lessons, 10)
        site = Site(redis.url, max_megabytes=CAP_MEGABYTES)
        common.row(
            f"A refit of {len(lessons):,} lessons", f"{populate(site, lessons, people):.0f} s"
        )
        redis.client.slowlog_reset()  # the filling is not the product's
        with Host(small.url) as of_ten, Host(redis.url) as host:
            time.sleep(10)  # for the trainers' first look at their stores
            costs = [
                (of_ten.microseconds_each(messages, 10), host.microseconds_each(messages, people))
                for _ in range(2)
            ]
            few, many = map(min, zip(*costs, strict=True))
            common.row(
                "CPU a message, with history: a site of ten, this site",
                f"{few:.0f} µs, {many:.0f} µs",
            )
            memory = (f"{host.worker_megabytes(kind):.0f} MB" for kind in ("VmHWM", "RssAnon"))
            common.row("A worker's memory: peak, and its own part now", ", ".join(memory))
            files = sum(
                path.stat().st_size for path in Path(host.folder).glob("*-*") if path.is_file()
            )
            common.row("The state folder", f"{files / 1e6:.0f} MB")
        watch(redis, site, examples[LESSONS:], people)
        slowest = max(redis.client.slowlog_get(-1), key=lambda each: each["duration"])
        words = slowest["command"].split()
        key = next((word for word in words if word.startswith(b"{bayes")), b"")
        name = b" ".join([words[0], key]).decode()
        common.row(f"Redis's longest command (`{name}`)", f"{slowest['duration'] / 1000:.0f} ms")
        common.row("Redis's memory", f"{redis.client.info()['used_memory'] / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
