"""Have an installed release write the fixtures of its format. Run it once a release, as root.

    python -m tests.formats.create_fixtures SOURCE_DIRECTORY VENV_DIRECTORY

The release runs only as a command and a daemon. README.md in this directory describes the files.
"""

import argparse
import base64
import json
import lzma
import os
import shutil
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

from bayesmilter.lesson import HAM, SPAM
from tests import mail, senders
from tests.formats.fixtures import FORMATS_DIRECTORY, IMAP_USER, connect_to_redis, get_cache_suffix
from tests.kit import folder_of, send
from tests.senders import ANNA, BEN, CARLA, DEV, KIM
from tests.servers.basics import HOST, free_port, rewritten, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.dovecot import Dovecot
from tests.servers.redis import Redis, cluster
from tests.servers.sink import Sink
from tests.test_formats import PAGES

RECIPIENTS = (ANNA, BEN, CARLA, DEV)
LIST_COMMANDS = (
    "allow @supplier.example",
    "block @deals.example",
    f"allow --user {CARLA} news@shop.example",
    f"block --user {BEN} sales@supplier.example",
)


def create_html_message(label, seed):
    return mail.html(f'<p style="display:none">preview {seed}</p><b>{mail.text(label, seed)}</b>')


def create_signed_message(label, sender):
    result = f"dkim=pass header.d={sender.partition('@')[2]}"
    return senders.arrived(label, sender=sender, result=result)


def create_messages(format_version):
    """Return the release's input, as lists of raw messages by group name."""
    messages = {
        name: [
            *(mail.message(label, seed) for seed in range(60)),
            *(create_html_message(label, seed) for seed in range(60, 99)),
        ]
        for name, label in (("spam", SPAM), ("ham", HAM))
    }
    messages |= {
        "conflicting": [mail.ham("conflicting")],
        "junk_mailbox": [create_html_message(HAM, "in Junk"), mail.spam("in Junk")],
        "spooled": [mail.spam("spooled")],
        "probes": [mail.message(label, f"probe {n}") for n in range(5) for label in (SPAM, HAM)],
    }
    if format_version == 1:
        return messages | {"html_pages": [mail.html(page) for page in PAGES]}
    probe_senders = (
        (SPAM, KIM),
        (SPAM, "billing@utility.example"),
        (HAM, "news@shop.example"),
        (SPAM, "sales@supplier.example"),
        (HAM, "offers@deals.example"),
    )
    return messages | {
        "sent": [senders.letter()],
        "false_positives": [create_signed_message(SPAM, "billing@utility.example")],
        "false_negatives": [create_signed_message(HAM, "news@shop.example") for _ in range(2)],
        "sender_probes": [
            *(create_signed_message(label, sender) for label, sender in probe_senders),
            senders.arrived(headers=senders.REPLY),
        ],
    }


def export_redis_keys(store_url):
    """Return the base64 DUMP payload of every key at `store_url`, by key name."""
    with connect_to_redis(store_url) as client:
        return {
            key.decode(): base64.b64encode(client.dump(key)).decode()
            for key in sorted(client.scan_iter())
        }


class FixtureWriter:
    """Runs the release in `work_directory`, and saves what it stores."""

    def __init__(self, source_directory, venv_directory, work_directory):
        self.source_directory = source_directory
        self.venv_directory = venv_directory
        self.work_directory = work_directory
        self.command = [venv_directory / "bin/bayesmilter"]
        status = self.run_command(f"sqlite:///{work_directory}/empty", "status --json")
        self.format_version = json.loads(status)["format"]
        self.messages = create_messages(self.format_version)
        for group_name, messages in self.messages.items():
            folder_of(work_directory / group_name, messages)
        self.config = "" if self.format_version == 1 else f"[history]\n{senders.VERIFIER}"
        self.output_directory = FORMATS_DIRECTORY / str(self.format_version)
        self.output_directory.mkdir()  # fails for a format that has its fixtures

    def run_command(self, store_url, arguments, config=""):
        (self.work_directory / "command.toml").write_text(config)
        options = "--config", "command.toml", "--store", store_url
        command = [*self.command, *options, *arguments.split()]
        return subprocess.check_output(command, cwd=self.work_directory, text=True)

    def write_json(self, name, value):
        with lzma.open(self.output_directory / f"{name}.json.xz", "wt") as file:
            json.dump(value, file, indent=1)

    def write_archive(self, name, directory):
        with tarfile.open(self.output_directory / name, "w:xz") as archive:
            archive.add(directory, ".")

    def write_dump(self, store_url, name):
        self.run_command(store_url, f"dump {name}")
        shutil.copyfile(self.work_directory / name, self.output_directory / name)

    def write_fixtures(self):
        decoded = {name: [raw.decode() for raw in group] for name, group in self.messages.items()}
        self.write_json("messages", decoded)
        (self.output_directory / "bayesmilter.toml").write_text(self.config)
        with Dovecot() as dovecot, Redis() as redis, cluster() as (cluster_url, _):
            with dovecot.client(IMAP_USER) as client:
                client.multiappend("Junk", self.messages["junk_mailbox"])
            sqlite_url = f"sqlite:///{self.work_directory}/sqlite/store.sqlite"
            urls = {"sqlite": sqlite_url, "redis": redis.url, "cluster": cluster_url}
            for backend, store_url in urls.items():
                self.populate_store(backend, store_url, dovecot)
                self.record_output(backend, store_url)
                if backend != "sqlite":
                    self.write_json(f"{backend}_keys", export_redis_keys(store_url))
            self.write_dump(sqlite_url, "store.dump")
            self.write_archive("sqlite.tar.xz", self.work_directory / "sqlite")
            dovecot.stop()
            self.write_archive("maildir.tar.xz", dovecot.folder / "homes")
        if self.format_version == 1:
            self.write_format_1_fixtures()

    def populate_store(self, backend, store_url, dovecot):
        def run_command(arguments):
            return self.run_command(store_url, arguments, self.config)

        run_command("learn --spam spam")
        run_command("learn --ham --user carla ham")
        proxy_port = free_port()
        with Sink() as sink:
            config = (
                f'{proxy_table(proxy_port, sink.port)}[[imap]]\nhost = "{HOST}"\n'
                f'port = {dovecot.port}\ntls = "none"\nuser = "{IMAP_USER}"\n'
                f'password_file = "{dovecot.folder}/password"\n'
            )
            with Daemon(config + self.config, store_url, command=self.command) as daemon:
                wait_for(lambda: run_command("lessons").count(IMAP_USER) == 2)
                if self.format_version > 1:
                    self.add_user_data(run_command, proxy_port)
                time.sleep(3)  # no log line reports that the disk cache is saved
                daemon.stop()
                if backend != "cluster":
                    self.write_state_directory(backend, daemon)
        if self.format_version == 1:
            run_command("rebuild")  # otherwise the second report below triggers a retraining
        # No daemon runs and no retraining is due, so these two commits stay in the journal.
        run_command("learn --ham --user anna conflicting")
        run_command("learn --spam --user bob conflicting")

    def add_user_data(self, run_command, proxy_port):
        """Add history entries, reports on some of them, sender records and lists."""
        deliveries = {"false_positives": BEN, "false_negatives": DEV, "probes": ANNA}
        for group_name, recipient in deliveries.items():
            envelope = b"MAIL FROM:<bounces@sender.example>", [f"RCPT TO:<{recipient}>".encode()]
            for raw in self.messages[group_name]:
                assert send(proxy_port, raw, *envelope).startswith(b"250")
        delivery_count = sum(len(self.messages[group_name]) for group_name in deliveries)
        wait_for(lambda: run_command("history --json").count("\n") == delivery_count)
        run_command(f"learn --ham --user {BEN} false_positives")
        run_command(f"learn --spam --user {DEV} false_negatives")
        run_command(f"learn --sent --user {ANNA} sent")
        for arguments in LIST_COMMANDS:
            run_command(arguments)

    def write_state_directory(self, backend, daemon):
        """Save the stopped daemon's disk cache, and one report that Dovecot spooled afterwards."""
        spool_directory = daemon.folder / "spool"
        spool_directory.mkdir(exist_ok=True)
        script = (self.source_directory / "config/sieve/bayesmilter-spool").read_text()
        script = rewritten(script, {"/var/spool/bayesmilter": spool_directory})
        command = ["sh", "-c", script, "-", "spam", "anna", "Junk"]
        subprocess.run(command, input=self.messages["spooled"][0], check=True)
        state_directory = self.work_directory / f"{backend}_state"
        excluded = shutil.ignore_patterns("log", "*.toml", "*.sock")
        shutil.copytree(daemon.folder, state_directory, ignore=excluded)
        assert list(state_directory.glob(f"*-{get_cache_suffix(daemon.store)}"))
        self.write_archive(f"{backend}_state.tar.xz", state_directory)

    def record_output(self, backend, store_url):
        commands = ["lessons", "check --json probes"]
        if self.format_version > 1:
            commands += ["lessons --json", "history --json", "report --json", "allow", "block"]
            for user in RECIPIENTS:
                commands += f"allow --user {user}", f"block --user {user}"
                commands += f"history --json --to {user}", f"check --json --to {user} sender_probes"
        output = {
            arguments: self.run_command(store_url, arguments, self.config).splitlines()
            for arguments in commands
        }
        self.write_json(f"{backend}_output", {"time": int(time.time()), "stdout": output})

    def write_format_1_fixtures(self):
        """Write what only the upgrade from format 1 needs."""
        html_url = f"sqlite:///{self.work_directory}/html.sqlite"
        self.run_command(html_url, "learn --spam html_pages")
        self.write_dump(html_url, "html_pages.dump")
        with Redis() as redis:
            config = "[store]\nmax_megabytes = 500\n[scoring]\nwords = 6\n"
            self.run_command(redis.url, "learn --spam spam", config)
            self.write_json("custom_settings_keys", export_redis_keys(redis.url))
        setup_directory = self.work_directory / "setup"
        for dovecot_version in ("2.3", "2.4"):
            directory = setup_directory / dovecot_version
            self.run_command(
                html_url, f"setup milter --write {directory} --dovecot {dovecot_version}"
            )
            [interpreter] = self.venv_directory.glob("bin/python3.*")
            paths = {
                str(directory): "/etc/bayesmilter",
                str(interpreter): "/opt/bayesmilter/bin/python3",
            }
            for path in filter(Path.is_file, directory.rglob("*")):
                path.write_text(rewritten(path.read_text(), paths))
        self.write_archive("setup.tar.xz", setup_directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source_directory", type=Path, help="a checkout of the release")
    parser.add_argument("venv_directory", type=Path, help="a venv that has it installed")
    arguments = parser.parse_args()
    os.environ["TZ"] = "UTC"  # the history's counters are by local date
    with tempfile.TemporaryDirectory() as work_directory:
        directories = arguments.source_directory, arguments.venv_directory, Path(work_directory)
        FixtureWriter(*(directory.absolute() for directory in directories)).write_fixtures()


if __name__ == "__main__":
    main()
