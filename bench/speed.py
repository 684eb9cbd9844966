"""Our speed beside Rspamd's and Bogofilter's, on the same mail and training. Needs root."""

import compileall
import shutil
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from bayesmilter.lesson import LABEL_NAMES
from bench import common, correspondents, load, peers
from tests import senders
from tests.kit import Site
from tests.servers.basics import HOST, ROOT, Server, free_port, is_listening, program, wait_for
from tests.servers.daemon import COMMAND, Daemon, proxy_table
from tests.servers.postfix import Postfix
from tests.servers.redis import Redis

LEARNED, CHECKED, SENT = 8000, 12000, 2000


class Bench(ExitStack):
    def __init__(self, index, runs):
        super().__init__()
        self.runs = runs
        self.corpus = common.load(index)
        self.examples = common.stretched(self.corpus, CHECKED)
        self.messages = [example.raw for example in self.examples[-SENT:]]
        self.folder = self.enter_context(Server()).folder
        for number, example in enumerate(self.examples):
            path = (
                self.folder
                / "mail"
                / ("learned" if number < LEARNED else "new")
                / LABEL_NAMES[example.label]
            )
            path.mkdir(parents=True, exist_ok=True)
            (path / f"{number:05}").write_bytes(example.raw)
        self.redis = self.enter_context(Redis())
        self.stores = {"Redis": self.redis.url, "SQLite": f"sqlite:///{self.folder}/store/s"}
        self.bogofilter = self.enter_context(peers.Bogofilter())

    def compare(self, job, unit, peer, theirs, ours, less_is_better=False):
        """Runs take turns, so that a slow minute falls on every side alike."""
        taken = zip(
            *([measure() for measure in (theirs, *ours.values())] for _ in range(self.runs)),
            strict=True,
        )
        their_median, *our_medians = map(median, taken)
        for name, value in zip(ours, our_medians, strict=True):
            ratio = their_median / value if less_is_better else value / their_median
            common.row(
                f"{job}, {name}",
                f"{value:,.{2 * (value < 100)}f} {unit}",
                f"{peer} {their_median:,.{2 * (their_median < 100)}f}",
                f"{ratio:.2f}",
            )

    def on_each_store(self, measure):
        return {name: partial(measure, url) for name, url in self.stores.items()}

    def time_alone(self, job, measure):
        common.row(job, f"{1000 * median(measure() for _ in range(self.runs)):,.0f} ms", "", "")

    def listing(self, folder):
        return "".join(
            f"{path}\n" for path in sorted((self.folder / folder).rglob("[0-9]*"))
        ).encode()

    def commands(self):
        learned, everything = self.folder / "mail/learned", self.folder / "mail"
        lists = {
            option: self.listing(f"mail/learned/{name}")
            for option, name in (("-s", "spam"), ("-n", "ham"))
        }
        all_listed = self.listing("mail")

        def they_learn():
            (self.bogofilter.folder / "wordlist.db").unlink(missing_ok=True)
            return LEARNED / sum(
                seconds(self.bogofilter.command(option, "-b"), listed)
                for option, listed in lists.items()
            )

        def we_learn(url):
            self.redis.client.flushall() if url == self.redis.url else shutil.rmtree(
                self.folder / "store", True
            )
            return LEARNED / ours(
                url, "learn", "--spam", learned / "spam", "--ham", learned / "ham"
            )

        def in_two_runs():
            url = f"sqlite:///{self.folder}/two/s"
            shutil.rmtree(self.folder / "two", True)
            return LEARNED / sum(
                ours(url, "learn", f"--{n}", learned / n) for n in LABEL_NAMES[::-1]
            )

        learning = self.on_each_store(we_learn) | {"SQLite, a run for each label": in_two_runs}
        self.compare("`learn`", "a second", "Bogofilter", they_learn, learning)
        self.compare(
            "`check`",
            "a second",
            "Bogofilter",
            lambda: CHECKED / seconds(self.bogofilter.command("-T", "-b"), all_listed),
            self.on_each_store(lambda url: CHECKED / ours(url, "check", "--json", everything)),
        )
        for name, url in self.stores.items():
            self.time_alone(
                f"`check` one message, {name}",
                partial(ours, url, "check", "-", stdin=self.messages[0]),
            )
            self.time_alone(
                f"`filter` one message, {name}",
                partial(ours, url, "filter", stdin=self.messages[0]),
            )

    def chores(self):
        url, dump = self.redis.url, self.folder / "dump"
        self.time_alone("`dump`", partial(ours, url, "dump", dump))
        self.time_alone("`restore`", partial(ours, url, "restore", "--force", dump))
        mbox = b"".join(common.in_an_mbox(each.raw) for each in self.examples)
        (self.folder / "mbox").write_bytes(mbox)
        self.time_alone(
            f"`check` an mbox of {CHECKED:,}", partial(ours, url, "check", self.folder / "mbox")
        )
        new = self.folder / "mail/new"
        self.time_alone(
            f"`evaluate` {CHECKED - LEARNED:,}, online",
            partial(ours, url, "evaluate", "--spam", new / "spam", "--ham", new / "ham"),
        )

    def gateways(self):
        rspamd = self.enter_context(peers.Rspamd(workers=common.cores()))
        self.memory(rspamd)
        sink_port = sink(self.enter_context(Server()))
        store_port = sink(self.enter_context(Server()), "-L")
        daemons = {
            url: self.enter_context(serving(url, sink_port, store_port))
            for url in self.stores.values()
        }

        def per_cpu_second(protocol, port, *servers, **pattern):
            return rate_per_cpu_second(protocol, port, self.messages, *servers, **pattern)

        def we_serve(protocol, url, **pattern):
            redis = self.redis if url == self.redis.url else None
            return per_cpu_second(
                protocol, daemons[url].ports[protocol], daemons[url], redis, **pattern
            )

        def p99(port):
            return load.drive(load.Milter, port, self.messages[:1000], connections=1).p99_ms

        they_serve = partial(per_cpu_second, load.Milter, rspamd.milter_port, rspamd, rspamd.redis)
        reconnecting = partial(we_serve, url=self.redis.url, per_connection=1)
        served = {
            **{
                f"milter, {name}": partial(we_serve, load.Milter, url)
                for name, url in self.stores.items()
            },
            **{
                f"proxy, {name}": partial(we_serve, load.Smtp, url)
                for name, url in self.stores.items()
            },
            "LMTP, Redis": partial(we_serve, load.Lmtp, self.redis.url),
            "proxy, a connection each": partial(reconnecting, load.Smtp),
            "spamd": partial(reconnecting, load.Spamd),
        }
        self.compare("Per CPU second", "messages", "Rspamd's milter", they_serve, served)
        self.with_senders_and_history(rspamd)
        latencies = self.on_each_store(lambda url: p99(daemons[url].ports[load.Milter]))
        self.compare(
            "Milter p99",
            "ms",
            "Rspamd",
            partial(p99, rspamd.milter_port),
            latencies,
            less_is_better=True,
        )
        self.postfix("Postfix, discarding", rspamd.milter_port, "discard:")
        relay = f"smtp:[{HOST}]:{sink_port}"
        self.postfix("Postfix, relaying", rspamd.milter_port, relay, per_connection=1)

    def with_senders_and_history(self, trained):
        messages = [correspondents.signed(*each) for each in enumerate(self.messages)]
        port = free_port()
        tables = f'{senders.VERIFIER}[history]\n[milter]\nlisten = "{HOST}:{port}"\n'
        with Redis() as redis:
            site = Site(redis.url)
            site.restore(Site(self.redis.url).dump())
            correspondents.populate(site)
            rspamd = peers.Rspamd(common.cores(), beside=trained)
            with Daemon(tables, redis.url) as daemon:
                time.sleep(5)  # for the trainer's first look at the store
                rate = partial(rate_per_cpu_second, load.Milter)
                theirs = partial(rate, rspamd.milter_port, messages, rspamd, rspamd.redis)
                ours = {
                    "milter with senders and history": partial(rate, port, messages, daemon, redis)
                }
                self.compare("Per CPU second", "messages", "Rspamd with its modules", theirs, ours)
            Server.__exit__(rspamd)  # its Redis is still in use
        assert trained.redis.client.keys("rs_history*")

    def memory(self, rspamd):
        """Trains Rspamd. Repeats cost it nothing, so a short corpus is also measured without."""

        def compare(name, redis):
            theirs, ours = partial(used, rspamd.redis), {name: partial(used, redis)}
            self.compare("Memory", "MB", "Rspamd", theirs, ours, less_is_better=True)

        distinct = self.corpus[:LEARNED]
        rspamd.learn(distinct)
        if repeats := self.examples[len(distinct) : LEARNED]:
            with Redis() as redis:
                common.teach(Site(redis.url), distinct)
                compare("without repeats", redis)
            rspamd.learn(repeats)
        compare("Redis", self.redis)

    def postfix(self, job, their_port, transport, **pattern):
        def through(postfix, port):
            started = time.perf_counter()
            load.drive(load.Smtp, port, self.messages, **pattern)
            wait_for(lambda: not postfix.queued(), 120)
            return SENT / (time.perf_counter() - started)

        filtered = {}
        with ExitStack() as servers:
            # An untrained filter does not read the mail, so it shows what any milter costs Postfix.
            for name, url in (*self.stores.items(), ("untrained", None)):
                postfix = servers.enter_context(Postfix("milter", transport))
                servers.enter_context(Daemon(postfix.filter_settings("milter"), url))
                filtered[name] = partial(through, postfix, postfix.port)
            theirs = Postfix("milter", transport, f"smtpd_milters = inet:{HOST}:{their_port}\n")
            filtered["Rspamd"] = partial(through, servers.enter_context(theirs), theirs.port)
            unfiltered = partial(through, postfix, postfix.plain_port)
            self.compare(job, "a second", "no filter", unfiltered, filtered)


def rate_per_cpu_second(protocol, port, messages, *servers, **pattern):
    before = load.cpu_seconds(*servers)
    load.drive(protocol, port, messages, **pattern)
    time.sleep(0.25)  # for what is written after the reply
    return len(messages) / (load.cpu_seconds(*servers) - before)


def sink(server, *options):
    port = free_port()
    command = [program("smtp-sink"), *options, "-u", "nobody", "-m", "2000"]
    server.launch([*command, f"{HOST}:{port}", "1024"])
    server.wait_until(lambda: is_listening(port))
    return port


def serving(url, next_hop, mail_store=None):
    ports = {protocol: free_port() for protocol in (load.Milter, load.Smtp, load.Spamd, load.Lmtp)}
    settings = (
        f'[milter]\nlisten = "{HOST}:{ports[load.Milter]}"\n'
        f'[spamd]\nlisten = "{HOST}:{ports[load.Spamd]}"\n'
        + proxy_table(ports[load.Smtp], next_hop)
        + (proxy_table(ports[load.Lmtp], mail_store, "lmtp") if mail_store else "")
    )
    daemon = Daemon(settings, url)
    daemon.ports = ports
    return daemon


def used(redis):
    return redis.client.info()["used_memory"] / 1e6


def seconds(command, stdin=b""):
    started = time.perf_counter()
    status = subprocess.run(command, input=stdin, stdout=subprocess.DEVNULL).returncode
    assert status <= 2, command  # Bogofilter's status is its verdict
    return time.perf_counter() - started


def ours(url, *arguments, stdin=b""):
    return seconds([*COMMAND, "--store", url, *arguments], stdin)


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--also", nargs="*", choices=("gateways", "chores"), default=["gateways", "chores"]
    )
    arguments = parser.parse_args()
    compileall.compile_dir(ROOT / "bayesmilter", quiet=1)  # as installing it would
    for index in arguments.indexes:
        common.heading(common.name_of(index), "Ours", "Against", "Times better")
        with Bench(index, arguments.runs) as bench:
            for part in ("commands", *arguments.also):
                getattr(bench, part)()


if __name__ == "__main__":
    main()
