"""Follow the manual on a stock Debian mail server, under a booted systemd. It needs root.

    python -m tests.boot [bookworm | trixie]

The commands are read from the manual's own pages, so a page that is wrong fails here.
"""

import base64
import json
import re
import sys

from bayesmilter.lesson import HAM, SPAM
from tests import mail
from tests.formats.fixtures import FormatFixture
from tests.kit import folder_of
from tests.servers.basics import ROOT, create_certificates, wait_for
from tests.servers.container import CLONE_DIRECTORY, PASSWORD, Container
from tests.test_seeing import attaching, pdf_saying

CONFIG = "/etc/bayesmilter/bayesmilter.toml"
PROGRAM = "/opt/bayesmilter/bin/bayesmilter"
SERVERS_FILES = "cat /etc/postfix/main.cf /etc/postfix/master.cf /etc/dovecot/dovecot.conf"
SEND = """python3 -c 'import smtplib, sys
smtplib.SMTP("127.0.0.1").sendmail("kim@sender.example", sys.argv[1:], sys.stdin.buffer.read())'"""
MOVE = f"""python3 -c 'import imaplib, sys
client = imaplib.IMAP4("127.0.0.1")
client.login("anna", "{PASSWORD}")
client.select(sys.argv[1])
assert client.uid("MOVE", "*", sys.argv[2])[0] == "OK"'"""
BROWSE = """python3 -c 'from urllib.request import HTTPCookieProcessor, build_opener
form = b"password=" + open("/etc/bayesmilter/secrets/console", "rb").read().strip()
page = "http://127.0.0.1:10030/login?next=/messages%3Ffrom%3Dsender.example"
print(build_opener(HTTPCookieProcessor()).open(page, form).read().decode())'"""
# The steps of release 1.0's manual, with the files that its `setup` wrote. The program itself is
# absent, so the service is enabled and not started.
INSTALL_RELEASE_1 = """
apt-get install python3-venv redis-server dovecot-lmtpd dovecot-sieve
python3 -m venv /opt/bayesmilter
ln -s /opt/bayesmilter/bin/bayesmilter /usr/local/bin/
cp -r release-1/$(dovecot --version | cut -c 1-3) /etc/bayesmilter
cd /etc/bayesmilter
install -D -m 644 systemd/sysusers.conf /etc/sysusers.d/bayesmilter.conf
install -D -m 644 systemd/tmpfiles.conf /etc/tmpfiles.d/bayesmilter.conf
cp systemd/bayesmilter* /etc/systemd/system/
systemd-sysusers
systemd-tmpfiles --create bayesmilter.conf
systemctl enable bayesmilter
systemctl start bayesmilter-milter.socket
cat postfix/main.cf >> /etc/postfix/main.cf
postfix reload
cp dovecot/junk-header.conf /etc/dovecot/conf.d/95-bayesmilter-junk.conf
cp dovecot/push.conf /etc/dovecot/conf.d/95-bayesmilter-push.conf
systemctl restart dovecot
for name in junk report-spam report-ham; do sievec sieve/$name.sieve; done
"""


class Server(Container):
    def follow(self, page, heading, **options):
        """Run the shell commands under `heading` in the manual's `page`."""
        text = (ROOT / "docs" / page).read_text()
        section = re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^#+ |\Z)", text)[1]
        script = "".join(re.findall(r"(?s)```sh\n(.*?)```", section))
        assert script, heading
        return self.run(script.replace("/path/to", "/root"), folder=CLONE_DIRECTORY, **options)

    def install_python(self):
        self.follow("postfix.md", "Install Python", uses_host_network=True)

    def deliver(self, raw, to="anna"):
        """Returns the folder that it lands in, and its header there."""
        (self.root / "root/message").write_bytes(raw)
        self.run(f"{SEND} {to}@example.org < message")
        return self.find_message(raw, to)

    def find_message(self, raw, user):
        """Return the mailbox of `user` that `raw` was delivered to, and its header there."""
        wait_for(lambda: not self.run("postqueue -j"), pause=0.2)  # or doveadm races the delivery
        identifier = re.search(rb"Message-ID: <(.*)>", raw)[1].decode()
        fetch = f"doveadm fetch -u {user} 'mailbox hdr' header Message-ID '<{identifier}>'"
        first, _, header = wait_for(lambda: self.run(fetch), pause=0.3).partition("\n")
        return first.removeprefix("mailbox: "), header

    def doctor(self):
        report = self.follow("postfix.md", "Check")
        assert "it landed in Junk" in report, report
        assert "skipped" not in report, report
        return report

    def learned(self):
        status = json.loads(self.run("bayesmilter status --json"))
        return status["spam_messages"], status["ham_messages"]

    def wait_to_learn(self, expected):
        wait_for(lambda: self.learned() == expected, 90, pause=0.5)


def a_release_1_site_on_debians_python_is_upgraded_and_uninstalled(server):
    before = server.run(SERVERS_FILES)
    fixture = FormatFixture(1)
    fixture.extract_archive("setup.tar.xz", server.root / "root/release-1")
    server.run(INSTALL_RELEASE_1)
    for key, payload in fixture.read_json("redis_keys").items():
        (server.root / "root/payload").write_bytes(base64.b64decode(payload))
        assert server.run(f"redis-cli -x restore '{key}' 0 < payload") == "OK\n"
    server.install_python()
    server.follow("upgrading.md", "Upgrade")
    assert server.learned() == (102, 99)
    server.doctor()
    server.follow("uninstalling.md", "Uninstalling")
    assert server.run(SERVERS_FILES) == before
    assert not server.run("find /etc /var/spool /opt /usr/local -name '*bayesmilter*'")
    folder, header = server.deliver(mail.spam("uninstalled"))
    assert (folder, "X-Spam" in header) == ("INBOX", False)


def the_manual_gives_a_filter_that_outlasts_a_reboot(server):
    server.install_python()
    for heading in ("Install", "Train"):
        server.follow("postfix.md", heading)
    server.doctor()
    server.reboot()
    assert server.run("redis-cli config get appendonly").split() == ["appendonly", "yes"]
    utf8_message = mail.compose(mail.text(HAM, "utf8"), "Grüße", message_id="utf8")
    (server.root / "root/message").write_bytes(utf8_message.replace(b"\r\n", b"\n"))
    server.run("sendmail anna+shop < message")
    folder, header = server.find_message(utf8_message, "anna")
    assert (folder, "X-Original-To: anna+shop" in header) == ("INBOX", True), header
    assert server.deliver(mail.spam("rebooted"))[0] == "Junk"
    assert server.deliver(mail.ham("rebooted"))[0] == "INBOX"
    assert server.deliver(mail.spam("first"), "bob")[0] == "Junk"
    # The PDF reader has to start, and set its limits, within the sandbox.
    pitch = attaching("application/pdf", pdf_saying(mail.text(SPAM, "file", 60)))
    assert server.deliver(b"Message-ID: <pdf@sender.example>\r\n" + pitch, "bob")[0] == "Junk"
    server.run(f"{MOVE} Junk INBOX")
    server.wait_to_learn((60, 61))
    server.run("bayesmilter lessons --user anna --undo")
    assert "verdict=spam" in server.run("journalctl --boot --identifier bayesmilter")
    postfix = server.run(
        "systemctl list-units --plain --state=running 'postfix*' | grep -o '^post[^ ]*'"
    )
    assert "bayesmilter.service" in server.run(f"systemctl show -p After {postfix}")


def opendkim_and_lmtp_give_each_mailbox_its_verdict(server):
    server.follow("senders.md", "OpenDKIM")
    server.run("bayesmilter block --user bob kim@sender.example")
    server.reboot()
    assert "no Authentication-Results from mx.example.org seen yet" in server.run(
        "bayesmilter doctor"
    )
    folder, header = server.deliver(mail.spam("verified"))
    assert (folder, "Authentication-Results: mx.example.org;" in header) == ("Junk", True), header
    assert "Border" not in header, header
    (server.root / "root/message").write_bytes(mail.ham("shared"))
    server.run(f"{SEND} anna@example.org bob@example.org < message")
    assert server.find_message(mail.ham("shared"), "anna")[0] == "INBOX"
    assert server.find_message(mail.ham("shared"), "bob")[0] == "Junk"
    report = server.doctor()
    assert "ok       verifier" in report, report
    assert "ok       lmtp" in report, report
    server.run("bayesmilter block --user bob --remove kim@sender.example")


def the_console_shows_a_delivery_from_within_the_sandbox(server):
    server.follow("console.md", "The console")
    assert server.deliver(mail.spam("shown"))[0] == "Junk"
    assert "ok       console" in server.doctor()
    assert "badge junked" in server.run(BROWSE)
    assert "-> anna" in server.run("bayesmilter history --to anna@example.org --only junked")


def a_typo_fails_the_reload_and_its_cure_needs_no_start(server):
    server.run(f"sed -i 's/^odds/ods/' {CONFIG}")
    server.run("systemctl reload bayesmilter", status=1)
    assert server.deliver(mail.spam("old"))[0] == "Junk"
    server.run("systemctl restart bayesmilter", status=1)
    for number in range(8):
        assert server.deliver(mail.spam(f"typo{number}"))[0] == "INBOX"
    server.run(f"sed -i 's/^ods/odds/' {CONFIG}")
    assert server.deliver(mail.spam("cured"))[0] == "Junk"
    server.run("systemctl reload bayesmilter")


def the_sandbox_reaches_redis_doveadm_a_new_token_and_postfixs_tables(server):
    socket = "/run/redis/redis-server.sock"
    server.run(f"""
        printf 'unixsocket {socket}\\nunixsocketperm 770\\n' >> /etc/redis/redis.conf
        systemctl restart redis-server
        sed -i 's|^url = .*|url = "unix://{socket}"|; s/^action = .*/action = "folder"/' {CONFIG}
        systemctl reload bayesmilter
    """)
    server.run(f"sed -i -E 's/^# (.spamd.|listen.*spamd.*)$/\\1/' {CONFIG}")
    server.follow("junk-and-imap.md", "Watch")
    assert "ok       spamd" in server.doctor()
    assert "it reads 2 IMAP accounts" in server.doctor()
    assert "anna+Junk@" in server.deliver(mail.spam("extended"))[1]
    # Tokens are fetched as passwords are, and stock Dovecot takes no token.
    server.run("mv /etc/bayesmilter/secrets/imap right; echo stale > /etc/bayesmilter/secrets/imap")
    server.run("systemctl restart bayesmilter")
    wait_for(lambda: "login failed" in server.run("journalctl -t bayesmilter -n 5"), 60, pause=1)
    server.run("mv right /etc/bayesmilter/secrets/imap")
    server.deliver(mail.ham("reported"))
    spam, ham = server.learned()
    server.run(f"{MOVE} INBOX Junk")
    server.wait_to_learn((spam + 1, ham))
    # The helper reads the file too, but a typo there must not stop the daemon's logins.
    server.run(f"sed -i 's/^odds/ods/' {CONFIG}; sleep 31; doveadm kick anna; sleep 3")
    server.run(f"{MOVE} Junk INBOX")
    wait_for(lambda: "relabelled as=ham" in server.run("journalctl -t bayesmilter"), 90, pause=1)
    server.run(f"sed -i 's/^ods/odds/' {CONFIG}")


def an_upgrade_restarts_the_daemon_which_trusts_the_systems_cas(server):
    message_counts = server.learned()
    get_daemon_pid = "systemctl show --property MainPID bayesmilter"
    old_daemon_pid = server.run(get_daemon_pid)
    server.follow("upgrading.md", "Back up")
    server.install_python()
    server.follow("upgrading.md", "Upgrade")
    assert server.run(get_daemon_pid) != old_daemon_pid
    assert server.learned() == message_counts

    create_certificates(server.root / "root")
    server.run(f"""
        cp --remove-destination cert.pem /etc/dovecot/private/dovecot.pem
        cp --remove-destination key.pem /etc/dovecot/private/dovecot.key
        sed -i 's/^tls = "none"/tls = "starttls"/' {CONFIG}
        systemctl restart dovecot bayesmilter
    """)
    assert "CERTIFICATE_VERIFY_FAILED" in server.run("bayesmilter doctor", status=78)
    server.run("""
        cp ca.pem /usr/local/share/ca-certificates/site.crt
        update-ca-certificates
        systemctl restart bayesmilter
    """)
    assert "it reads 2 IMAP accounts" in server.doctor()


def a_change_of_mode_or_a_first_start_that_fails_is_taken_back(server):
    server.run("""python3 -c 'import socket, time
taken = socket.create_server(("127.0.0.1", 10025))
time.sleep(600)' > /dev/null 2>&1 & echo $! > taken; sleep 1""")
    assert "every file is as it was" in server.run(
        "bayesmilter setup before-queue --apply", status=78
    )
    server.run("kill $(cat taken)")
    assert server.deliver(mail.spam("back"))[0] == "Junk"
    server.run("bayesmilter setup --undo")
    server.run(f"printf '[metrics]\\nlisten = \"127.0.0.1:25\"\\n' >> {CONFIG}")
    before = server.run(SERVERS_FILES)
    assert "every file is as it was" in server.run(f"{PROGRAM} setup milter --apply", status=78)
    assert server.run(SERVERS_FILES) == before
    assert not server.run(
        "find /etc/systemd -name 'bayesmilter*'; systemctl list-sockets | grep bayes || :"
    )


def each_mode_works_and_on_sqlite_root_teaches_the_daemons_store(server):
    server.run("rm -r /etc/bayesmilter /var/lib/bayesmilter; systemctl disable --now redis-server")
    for number, mode in enumerate(("before-queue", "after-queue", "milter")):
        server.run(f"{PROGRAM} setup {mode} --apply")
        server.follow("postfix.md", "Train")
        assert "/var/lib/bayesmilter/store.sqlite" in server.doctor()
        assert server.deliver(mail.spam(f"sqlite{number}"))[0] == "Junk"
    server.run(f"""sed -i 's|^# url = .*|url = "sqlite:////srv/spam/store.sqlite"|' {CONFIG}""")
    server.follow("postfix.md", "Train")
    server.follow("moving.md", "A trial")
    folder, header = server.deliver(mail.spam("trial"))
    assert (folder, "X-Bayesmilter: Yes" in header) == ("INBOX", True)


STAGES = [
    a_release_1_site_on_debians_python_is_upgraded_and_uninstalled,
    the_manual_gives_a_filter_that_outlasts_a_reboot,
    opendkim_and_lmtp_give_each_mailbox_its_verdict,
    the_console_shows_a_delivery_from_within_the_sandbox,
    a_typo_fails_the_reload_and_its_cure_needs_no_start,
    the_sandbox_reaches_redis_doveadm_a_new_token_and_postfixs_tables,
    an_upgrade_restarts_the_daemon_which_trusts_the_systems_cas,
    a_change_of_mode_or_a_first_start_that_fails_is_taken_back,
    each_mode_works_and_on_sqlite_root_teaches_the_daemons_store,
]


def main(release="bookworm"):
    with Server(release) as server:
        server.build()
        server.copy_working_tree()
        folder_of(server.root / "root/spam", map(mail.spam, range(60)))
        folder_of(server.root / "root/ham", map(mail.ham, range(60)))
        server.boot()
        for stage in STAGES:
            print(stage.__name__.replace("_", " "), flush=True)
            try:
                stage(server)
            except AssertionError:
                print(server.run("journalctl --no-pager -n 60", status=None))
                raise
    print(f"{len(STAGES)} passed, 0 failed")


if __name__ == "__main__":
    main(*sys.argv[1:])
