"""`setup` on servers that have settings of their own, and what `doctor` then says."""

import itertools
import re
import subprocess
from contextlib import contextmanager

import pytest

from bayesmilter import config
from bayesmilter.lesson import HAM, SPAM, Lesson
from tests import mail
from tests.kit import send
from tests.servers.basics import HOST, free_port, program, wait_for
from tests.servers.daemon import Daemon, proxy_table, run
from tests.servers.dovecot import FOLDERS, Dovecot
from tests.servers.postfix import MODES, Postfix, age
from tests.servers.redis import Redis

pytestmark = pytest.mark.needs("postfix", "dovecot")

USER = "anna@example.org"
VERSIONS = ["2.3", pytest.param("2.4", marks=pytest.mark.needs("dovecot root"))]

COURIER_STYLE = """
namespace own {
  inbox = yes
  prefix = INBOX.
  separator = .
  mailbox "Sin bin" {
    special_use = \\Junk
    auto = create
  }
}
"""
THEIR_RULES = {
    "2.3": """
mail_access_groups = 12345
protocol lmtp {
  mail_plugins = quota sieve
}
protocol imap {
  mail_plugins = quota imap_quota imap_sieve
}
plugin {
  quota = maildir
  sieve_before = FOLDER/sieve/before.sieve
  sieve_after = FOLDER/sieve/after.sieve
  sieve_plugins = sieve_imapsieve sieve_extprograms
  sieve_global_extensions = +vnd.dovecot.pipe +vnd.dovecot.debug
  sieve_pipe_bin_dir = FOLDER/sieve
  imapsieve_mailbox1_name = *
  imapsieve_mailbox1_causes = COPY
  imapsieve_mailbox1_before = file:FOLDER/sieve/moved.sieve
}
""",
    "2.4": """
mail_access_groups = 12345
mail_plugins {
  quota = yes
}
protocol imap {
  mail_plugins {
    imap_quota = yes
    imap_sieve = yes
  }
}
sieve_plugins = sieve_imapsieve sieve_extprograms
sieve_global_extensions = vnd.dovecot.pipe vnd.dovecot.debug
sieve_pipe_bin_dir = FOLDER/sieve
sieve_script first {
  type = before
  path = FOLDER/sieve/before.sieve
}
sieve_script last {
  type = after
  path = FOLDER/sieve/after.sieve
}
sieve_script moved {
  type = before
  cause = copy
  path = FOLDER/sieve/moved.sieve
}
""",
}


class Host:
    """A mail server that has not heard of us, and our configuration file with its private ports."""

    def __init__(self, postfix, dovecot, daemon):
        self.postfix, self.dovecot, self.daemon = postfix, dovecot, daemon
        self.options = ["--postfix", postfix.etc, "--dovecot-config", dovecot.file, "--no-systemd"]
        self._numbers = itertools.count()
        self.lmtp_port = free_port()

    def configure(self, mode, more=""):
        daemon = f'[daemon]\nworkers = 1\nspool = "{self.dovecot.spool}"\n'
        gateway = "" if mode == "lmtp" else self.postfix.filter_settings(mode)
        self.daemon.config.write_text(gateway + daemon + more)

    def setup(self, *arguments, status=0, uses_private_port=True):
        """With `uses_private_port`, the `[lmtp]` table that `setup` would add gets `lmtp_port`.

        Parallel tests would otherwise compete for the default port.
        """
        text = self.daemon.config.read_bytes()
        adds_lmtp = "--apply" in arguments and "--trial" not in arguments and not status
        if uses_private_port and adds_lmtp and b"[lmtp]" not in text:
            table = proxy_table(self.lmtp_port, self.dovecot.lmtp_port, "lmtp")
            self.daemon.config.write_bytes(text + table.encode())
        done = self.daemon.run("setup", *arguments, *self.options, status=status)
        age(self.postfix.etc)
        return (done.stdout + done.stderr).decode()

    def install(self, mode, *options, more=""):
        self.daemon.stop()
        self.configure(mode, more)
        self.setup(mode, "--apply", *options)
        self.daemon.start()

    def doctor(self, *arguments, status=0):
        done = self.daemon.run("doctor", *arguments, status=None)
        assert done.returncode == status, done.stdout.decode() + done.stderr.decode()
        return done.stdout.decode()

    def files(self):
        paths = self.postfix.etc / "main.cf", self.postfix.etc / "master.cf", self.dovecot.file
        return [path.read_text() for path in paths]

    def deliver(self, raw, to=USER, port=None):
        """Returns the folder that it lands in, and the message there."""
        saved = self.postfix.log.count(" Saved)")
        mark = f"probe-{next(self._numbers)}"
        recipients = [f"RCPT TO:<{to}>".encode()]
        sent = f"X-Probe: {mark}.\r\n".encode() + raw
        sender_line = b"MAIL FROM:<kim@sender.example>"
        assert send(port or self.postfix.port, sent, sender_line, recipients).startswith(b"250")
        # Dovecot can deadlock if doveadm looks while a first delivery makes the mailbox.
        wait_for(lambda: self.postfix.log.count(" Saved)") > saved)
        query = "fetch", "-u", USER, "mailbox text", "header", "X-Probe", f"{mark}."
        first, _, text = wait_for(lambda: self.dovecot.doveadm(*query), pause=0.1).partition("\n")
        return first.removeprefix("mailbox: "), text


@contextmanager
def host(store, main="", **dovecot_options):
    with (
        Dovecot(**dovecot_options) as dovecot,
        Postfix(None, f"lmtp:inet:[{HOST}]:{dovecot.lmtp_port}", main) as postfix,
        Daemon("", store, environment={"PATH": dovecot.path}, start=False) as daemon,
    ):
        yield Host(postfix, dovecot, daemon)


def test_each_mode_in_turn_and_then_the_way_back(trained_url):
    with host(trained_url) as server:
        before = server.files()
        server.configure("milter")
        preview = server.setup("milter", "--preview")
        assert "+smtpd_milters = $bayesmilter_milter" in preview
        assert "+  sieve_after = " in preview
        assert server.files() == before
        assert [path.name for path in server.daemon.folder.iterdir()] == ["bayesmilter.toml"]
        for mode in ("milter", *MODES):
            server.install(mode)
            report = server.doctor("--send", USER)
            assert f"ok       test message: it landed in Junk of {USER}, marked as spam" in report
            assert "skipped" not in report
            installed = server.files()
            assert "change " not in server.setup(mode, "--apply")
            assert server.files() == installed
        server.setup("--undo")
        assert server.files() == before
        assert not list(server.daemon.folder.glob("sieve/*"))
        folder, text = server.deliver(mail.spam())
        assert (folder, "X-Spam" in text) == ("INBOX", False)


@pytest.mark.parametrize("mode", MODES)
def test_undo_keeps_what_was_edited_since_and_what_was_there_before(trained_url, mode):
    theirs = "# Ours.\nsmtpd_milters = { inet:127.0.0.1:9, default_action=accept }\n"
    with host(trained_url, theirs) as server:
        expected = {option: server.postfix.run("postconf", option) for option in ("-n", "-M")}
        server.install(mode)
        assert "inet:127.0.0.1:9, default_action" in server.postfix.run(
            "postconf", "-x", "smtpd_milters"
        )
        for path in (*server.postfix.etc.iterdir(), server.dovecot.file):
            path.write_text(path.read_text() + "# Edited since.\n")
        server.setup("--undo")
        assert {option: server.postfix.run("postconf", option) for option in expected} == expected
        assert all(
            "# Edited since." in text and "bayesmilter" not in text for text in server.files()
        )


def test_mail_that_waits_for_the_proxy_is_delivered_after_undo(trained_url):
    with host(trained_url) as server:
        server.install("after-queue")
        server.daemon.stop()
        assert send(server.postfix.port, mail.ham()).startswith(b"250")
        wait_for(lambda: "status=deferred" in server.postfix.log)
        server.setup("--undo")
        wait_for(lambda: " Saved)" in server.postfix.log)
        wait_for(lambda: server.dovecot.doveadm("search", "-u", USER, "all"), pause=0.2)


def test_a_step_that_fails_leaves_every_file_as_it_was(trained_url):
    with host(trained_url, extra="plugin {\n  sieve_extensions = -regex\n}\n") as server:
        server.configure("milter")
        before = server.files(), server.daemon.config.read_text()
        assert "sievec failed" in server.setup("milter", "--apply", status=78)
        assert (server.files(), server.daemon.config.read_text()) == before


@pytest.mark.parametrize(
    ("main", "takes_over"),
    [
        ("home_mailbox = Maildir/", True),
        ("home_mailbox = Elsewhere/", False),
        ("home_mailbox = Mail/", False),
        ("home_mailbox = Maildir", False),
        ("home_mailbox = Maildir/\nmailbox_command = procmail", False),
    ],
)
def test_local_mail_goes_to_dovecot_only_if_that_stores_it_in_the_same_place(
    trained_url, main, takes_over
):
    with host(trained_url, f"mydestination = example.net\n{main}\n") as server:
        text = re.sub(r"(?s)userdb \{.*?\n\}\n", "", server.dovecot.file.read_text())
        server.dovecot.file.write_text(text + "userdb {\n  driver = passwd\n}\n")
        server.configure("milter")
        assert ("+mailbox_transport_maps" in server.setup("milter", "--preview")) == takes_over


def test_only_a_new_site_gets_a_history_and_is_told_so(trained_url):
    with host(trained_url) as server:
        preview = server.setup("milter", "--preview")
        assert ("+[history]" in preview, "Remove that table to keep none" in preview) == (
            True,
            True,
        )
        server.configure("milter", '[console]\npassword_file = "secrets/console"\n')
        told = server.setup("milter", "--apply")
        password = server.daemon.folder / "secrets/console"
        assert (config.load(server.daemon.config).history, "history" in told) == (None, False)
        assert (password.stat().st_mode & 0o777, password.read_text().strip() in told) == (
            0o600,
            False,
        )


def test_a_configuration_file_as_people_save_it_keeps_its_comments(trained_url):
    with host(trained_url) as server:
        server.configure("after-queue", '# Ours.\n[Junk]\nAction = "reject"\n')
        path = server.daemon.config
        path.write_bytes(
            b"\xef\xbb\xbf"
            + path.read_bytes().replace(b"\n", b"\r\n").replace(b"[proxy]", b"[Proxy]")
        )
        server.setup("before-queue", "--trial", "--apply")
        settings = config.load(path)
        assert (settings.junk.action, settings.junk.header) == ("header", "X-Bayesmilter")
        assert (settings.proxy.listen.port, "# Ours." in settings.text) == (
            server.postfix.proxy_port,
            True,
        )


@pytest.mark.parametrize(
    ("theirs", "mode", "cause"),
    [
        ("content_filter = smtp:[127.0.0.1]:9", "after-queue", "use `setup milter`"),
        ("smtpd_proxy_filter = 127.0.0.1:10025", "milter", "milters there see no mail"),
    ],
)
def test_another_filter_is_never_displaced(trained_url, theirs, mode, cause):
    with host(trained_url, theirs + "\n") as server:
        before = server.files()
        server.configure(mode)
        assert cause in server.setup(mode, "--apply", status=78)
        server.setup("--undo")
        assert server.files() == before


def test_master_cf_options_with_whitespace_are_edited_and_restored(trained_url):
    other_milter = "{ inet:127.0.0.1:9, default_action=accept }"
    with host(trained_url) as server:
        with open(server.postfix.etc / "master.cf", "a") as master:
            master.write(f"  -o {{ smtpd_milters = {other_milter} }}\n")
            master.write(
                "  -o { smtpd_data_restrictions = check_client_access static:{OK then} }\n"
            )
        age(server.postfix.etc)
        expected_options = server.postfix.run("postconf", "-P")
        server.install("milter", "--authserv-id", "mx.example.org")
        assert f"= {other_milter},$bayesmilter_milter\n" in server.postfix.run("postconf", "-P")
        assert server.deliver(mail.spam())[0] == "Junk"
        with open(server.postfix.etc / "master.cf", "a") as master:
            master.write("# Edited since.\n")
        server.setup("--undo")
        assert server.postfix.run("postconf", "-P") == expected_options.replace(
            "check_client_access ", "check_client_access,"
        )


def test_a_service_without_our_milter_gets_no_border_header(trained_url):
    with host(trained_url) as server:
        server.configure("milter")
        server.setup("milter", "--apply", "--authserv-id", "mx.example.org")
        # The daemon, which would remove the header, is not running.
        assert "X-Bayesmilter-Border: 1" in server.deliver(mail.ham())[1]
        assert "Border" not in server.deliver(mail.ham(), port=server.postfix.plain_port)[1]


def test_options_extend_the_configuration_in_any_order(trained_url):
    options = ["--console"], ["--authserv-id", "mx.example.org"], ["--console"]
    with host(trained_url) as server:
        server.configure("milter")
        for each in options:
            server.setup("milter", "--apply", *each)
        settings = config.load(server.daemon.config)
        assert settings.site.authserv_id == "mx.example.org"
        assert settings.site.postfix == server.postfix.etc
        assert settings.console.password_file.exists()


def test_setup_reads_the_configuration_path_from_the_environment(trained_url, monkeypatch):
    with host(trained_url) as server:
        server.configure("milter")
        monkeypatch.setenv("BAYESMILTER_CONFIG", str(server.daemon.config))
        preview = run("setup", "milter", "--preview", *server.options).stdout.decode()
        assert f"change {server.daemon.config}" in preview


@pytest.mark.needs("redis-server")
def test_setup_makes_a_local_redis_durable():
    with Redis("save 3600 1", "appendonly no") as redis, host(redis.url) as server:
        server.configure("milter", f'[store]\nurl = "{redis.url}"\n')
        assert "appendonly yes" in server.setup("milter", "--preview")
        assert "appendonly" in server.doctor(status=78)
        server.setup("milter", "--apply")
        assert "appendonly" not in server.setup("milter", "--preview")
        server.daemon.run("block", "@deals.example")
        redis.kill()
        redis.start()
        assert b"@deals.example" in server.daemon.run("block").stdout
        assert "appendonly" not in server.doctor(status=78)  # the store is untrained


def test_a_milter_that_was_connected_by_hand_is_not_connected_twice(trained_url):
    address = f"{HOST}:{free_port()}"
    with host(trained_url, f"smtpd_milters = inet:{address}\n") as server:
        server.daemon.config.write_text(f'[milter]\nlisten = "{address}"\n')
        server.setup("milter", "--apply")
        assert server.postfix.run("postconf", "-x", "smtpd_milters").count(address) == 1


@pytest.mark.parametrize("version", VERSIONS)
def test_the_sites_own_dovecot_rules_all_go_on_working(site, version):
    options = {"extra": THEIR_RULES[version], "folders": COURIER_STYLE, "version": version}
    with host(site.url, **options) as server:
        sieve = server.dovecot.folder / "sieve"
        for name in ("before", "after"):
            (sieve / f"{name}.sieve").write_text(
                f'require "vnd.dovecot.debug"; debug_log "{name} ran";'
            )
        (sieve / "moved.sieve").write_text(
            'require ["vnd.dovecot.pipe", "copy"]; pipe :copy "theirs";'
        )
        (sieve / "theirs").write_text(f"#!/bin/sh\n/usr/bin/id -G > {sieve}/groups\n")
        (sieve / "theirs").chmod(0o755)
        server.install("milter")
        folder, _ = server.deliver(mail.spam())
        assert folder == "INBOX.Sin bin"
        wait_for(lambda: "before ran" in server.dovecot.log and "after ran" in server.dovecot.log)
        with server.dovecot.client(USER) as client:
            assert client.has_capability("QUOTA")
            client.select_folder(folder)
            client.move(client.search(), "INBOX")
        wait_for(lambda: site.label_of(mail.spam()) == HAM)
        assert "12345" in (sieve / "groups").read_text()
        assert "landed in INBOX.Sin bin" in server.doctor("--send", USER)


@pytest.mark.parametrize("version", VERSIONS)
def test_push_knows_junk_by_any_of_its_names_and_no_other_folder(site, version):
    with host(site.url, version=version) as server:
        server.install("milter")
        moves = [
            ("INBOX", "Clients/junk.com", None),
            ("junk.com", "INBOX", None),
            ("Junk", "Papierkorb", None),
            ("Junk", "Oubliette", None),
            ("Junk", "Spam", SPAM),
            ("INBOX", "Спам", SPAM),
            ("INBOX", "Quarantine", SPAM),
            ("INBOX", "Junk/Old", SPAM),
            ("Courrier indésirable", "trash.org", HAM),
        ]
        with server.dovecot.client(USER) as client:
            for number, (source, target, _) in enumerate(moves):
                for name in (source, target):
                    if not client.folder_exists(name):
                        client.create_folder(name)
                server.dovecot.doveadm(
                    "save", "-u", USER, "-m", source, stdin=mail.ham(f"m{number}").decode()
                )
                client.select_folder(source)
                client.move(client.search()[-1:], target)
        wait_for(lambda: HAM in [vote.label for vote in site.votes(USER)])
        voted = {lesson.identity: vote.label for lesson, vote in site.learner.votes(USER)}
        for number, (*folders, label) in enumerate(moves):
            assert voted.get(Lesson.of(mail.ham(f"m{number}")).identity) == label, folders


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("action", ["header", "folder"])
def test_a_persons_rule_comes_first_and_a_sender_chooses_no_folder(trained_url, version, action):
    with host(trained_url, version=version) as server:
        server.install("milter", more=f'[junk]\naction = "{action}"\n')
        rule = (
            'require "fileinto"; if address :is "from" "pal@sender.example" { fileinto "INBOX"; }'
        )
        server.dovecot.give_rules(USER, rule)
        assert server.deliver(mail.spam().replace(b"kim@", b"pal@"))[0] == "INBOX"
        assert server.deliver(mail.spam())[0] == "Junk"
        assert server.deliver(mail.spam(), "anna+news@example.org")[0] == "Junk"
        for detail in ("Junk", "Trash"):
            assert server.deliver(mail.ham(), f"anna+{detail}@example.org")[0] == "INBOX"
        server.doctor()


def test_a_trial_leaves_the_other_filters_headers_and_files_nothing(trained_url):
    theirs = "X-Spam: No\r\nX-Spam-Status: No, hits=1\r\n"
    with host(trained_url) as server:
        for mode in MODES:
            server.install(mode, "--trial")
            folder, text = server.deliver(mail.spam(headers=theirs + "X-Bayesmilter: No\r\n"))
            assert (folder, theirs.replace("\r", "") in text) == ("INBOX", True)
            assert [line for line in text.splitlines() if "X-Bayesmilter:" in line] == [
                "X-Bayesmilter: Yes"
            ]
        assert "it landed in INBOX" in server.doctor("--send", USER)
        server.setup(mode, "--apply")
        assert "configuration has changed" in server.doctor(status=78)
        server.daemon.run("reload")
        assert server.deliver(mail.spam())[0] == "Junk"


def test_watch_reads_every_mailbox_though_dovecot_has_acls_and_userdb_prefetch(site):
    acl = "mail_plugins = acl\nplugin {\n  acl = vfile\n}\n"
    with host(site.url, extra=acl) as server:
        text = server.dovecot.file.read_text()
        static = text[text.index("userdb {\n  driver = static") : text.index("base_dir")]
        server.dovecot.file.write_text(
            "userdb {\n  driver = prefetch\n}\n" + text.replace(static, "")
        )
        server.dovecot.doveadm("reload")
        server.install("milter", "--watch")
        report = server.doctor("--send", USER)
        assert "it reads 1 IMAP accounts" in report
        with server.dovecot.client(USER) as client:
            client.append("Junk", mail.ham())
            client.select_folder("Junk")
            client.move(client.search(["SUBJECT", "test of the spam filter"]), "INBOX")
        wait_for(lambda: site.label_of(mail.ham()) == SPAM)
        assert len(site.votes(USER)) == 1


def test_doctor_says_what_is_broken(trained_url):
    with host(trained_url) as server:
        server.install("milter")
        server.daemon.stop()
        report = server.doctor("--send", USER, status=78)
        for problem in (
            "daemon: it is not running",
            "milter: nothing answers",
            "INBOX of anna@example.org unmarked",
        ):
            assert problem in report
        server.daemon.start()

        settings = server.daemon.config.read_text()
        changed = settings.replace(
            server.postfix.filter_settings("milter"), server.postfix.filter_settings("after-queue")
        )
        server.daemon.config.write_text(changed)
        report = server.doctor(status=78)
        for problem in (
            "configuration has changed",
            "proxy: nothing answers",
            "sends no mail to the proxy",
        ):
            assert problem in report
        server.daemon.config.write_text(settings)

        ours = server.dovecot.file.read_text()
        later = "plugin {\n  sieve_after = /nowhere\n}\n!include_try"
        server.dovecot.file.write_text(ours.replace("!include_try", later))
        assert "dovecot-bayesmilter.conf no longer fits" in server.doctor(status=78)

        server.dovecot.file.write_text(ours.rpartition("!include_try")[0])
        server.dovecot.doveadm("reload")
        report = server.doctor("--send", USER, status=78)
        assert "Junk rule: no Sieve rule" in report
        assert "marked as spam, but no rule filed it" in report


def test_the_files_to_copy_by_hand_are_fitted_too(trained_url, tmp_path):
    main = f"smtpd_milters = inet:{HOST}:{(theirs := free_port())}\n"
    with host(trained_url, main, extra=THEIR_RULES["2.3"], folders=FOLDERS) as server:
        server.setup("milter", "--write", tmp_path / "out")
        written = "".join(path.read_text() for path in sorted(tmp_path.glob("out/dovecot/[jp]*")))
        server.dovecot.file.write_text(server.dovecot.file.read_text() + written)
        shown = subprocess.check_output(
            [program("doveconf"), "-nc", server.dovecot.file], text=True
        )
    for line in ("/after.sieve", "/moved.sieve", "sieve_after2 =", "imapsieve_mailbox3_before ="):
        assert line in shown
    assert f":{theirs}, {{ unix:bayesmilter" in (tmp_path / "out/postfix/main.cf").read_text()
