"""Exim by spamd, Sendmail by the milter, and Cyrus by the watcher. They run in Debian 13 roots."""

import contextlib
import json
import os
import re
import smtplib
import subprocess

import pytest
from imapclient import IMAPClient

from bayesmilter.lesson import HAM, SPAM
from tests import mail
from tests.kit import send
from tests.servers.basics import HOST, Server, free_port, is_listening, wait_for
from tests.servers.daemon import Daemon
from tests.servers.opendkim import OpenDkim
from tests.servers.roots import inside

EXIM = """
spool_directory = {folder}/spool
log_file_path = {folder}/spool/%slog
keep_environment =
local_interfaces = {host}.{port}
spamd_address = {host} {spamd}
acl_smtp_rcpt = accept
acl_smtp_data = scan
begin acl
scan:
  warn spam = nobody
       add_header = X-Exim-Verdict: spam
  warn spam = nobody:true
       add_header = X-Exim-Score: $spam_score
  accept
begin routers
onward:
  driver = manualroute
  route_list = * {host}::{sink}
  self = send
  transport = smtp
begin transports
smtp:
  driver = smtp
"""
SENDMAIL = """\
include(`/usr/share/sendmail/cf/m4/cf.m4')
OSTYPE(`linux')
define(`QUEUE_DIR', `{folder}/queue')
define(`confPID_FILE', `{folder}/pid')
define(`confSERVICE_SWITCH_FILE', `{folder}/switch')
define(`confTO_IDENT', `0')
define(`confREFUSE_LA', `1000')
define(`confQUEUE_LA', `1000')
define(`confDONT_PROBE_INTERFACES', `True')
define(`SMART_HOST', `relay:[sink.example]')
define(`RELAY_MAILER_ARGS', `TCP [{host}] {sink}')
FEATURE(`no_default_msa')
FEATURE(`nocanonify')
FEATURE(`accept_unresolvable_domains')
DAEMON_OPTIONS(`Addr={host}, Port={port}')
{extra}INPUT_MAIL_FILTER(`bayesmilter', `S=inet:{milter}@{host}, F=T')
MAILER(`smtp')
"""
CYRUS = """\
configdirectory: {folder}/state
partition-default: {folder}/mail
proc_path: {folder}/state/proc
mboxname_lockpath: {folder}/state/lock
idlesocket: {folder}/state/idle
admins: watcher
allowplaintext: yes
altnamespace: no
unixhierarchysep: no
sasl_mech_list: PLAIN LOGIN
sasl_pwcheck_method: auxprop
sasl_sasldb_path: {folder}/sasldb
"""
CYRUS_SERVICES = """\
START {{
  recover cmd="ctl_cyrusdb -C {folder}/imapd.conf -r"
}}
SERVICES {{
  imap cmd="imapd -C {folder}/imapd.conf" listen="{host}:{port}"
  lmtp cmd="lmtpd -C {folder}/imapd.conf -a" listen="{host}:{lmtp}"
}}
"""


def output(root, *command, stdin=""):
    done = subprocess.run(inside(root, *command), input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.needs("exim-cyrus root")
def test_exim_gets_verdicts_from_spamd(sink, site):
    port, spamd = free_port(), free_port()
    with Server() as exim, Daemon(f'[spamd]\nlisten = "{HOST}:{spamd}"', site.url):
        names = {"folder": exim.folder, "host": HOST, "port": port, "sink": sink.port}
        (exim.folder / "conf").write_text(EXIM.format(**names, spamd=spamd))
        output("exim-cyrus", "install", "-d", "-o", "Debian-exim", exim.folder / "spool")
        # Exim trusts a configuration file only in its own place. The mount is private.
        start = f"mount --bind {exim.folder} /etc/exim4 && exec exim4 -bdf"
        os.link(exim.folder / "conf", exim.folder / "exim4.conf")
        exim.launch(inside("exim-cyrus", "sh", "-c", start))
        exim.wait_until(lambda: is_listening(port))
        for raw in (mail.spam(), mail.ham()):
            assert send(port, raw).startswith(b"250")
            delivered, verdict = sink.take().raw, site.judge(raw)
            assert (b"X-Exim-Verdict: spam" in delivered) == verdict.is_spam
            score = float(re.search(rb"X-Exim-Score: (\S+)", delivered)[1])
            assert score == pytest.approx(verdict.score, abs=1)


@contextlib.contextmanager
def start_sendmail(sink, milter_port, extra_config=""):
    """Yield the SMTP port of a Sendmail that relays to `sink`."""
    port = free_port()
    with Server() as sendmail:
        folder = sendmail.folder
        (folder / "queue").mkdir(mode=0o700)
        (folder / "switch").write_text("hosts files\naliases files\n")
        source = SENDMAIL.format(
            folder=folder,
            host=HOST,
            port=port,
            sink=sink.port,
            milter=milter_port,
            extra=extra_config,
        )
        (folder / "cf").write_text(output("sendmail", "m4", stdin=source))
        sendmail.launch(inside("sendmail", "sendmail-mta", "-C", folder / "cf", "-bD"))
        sendmail.wait_until(lambda: is_listening(port))
        yield port


@pytest.mark.needs("sendmail root", "opendkim")
def test_sendmail_passes_the_topmost_authentication_results(sink, site, dkim_key):
    milter_port = free_port()
    settings = f'[milter]\nlisten = "{HOST}:{milter_port}"\n[history]\n'
    settings += '[site]\nauthserv_id = "mx.example.org"\n'
    forged_result = "Authentication-Results: mx.example.org; dkim=pass header.d=partner.example\r\n"
    with OpenDkim(dkim_key) as opendkim, Daemon(settings, site.url) as daemon:
        opendkim_port = opendkim.address.rpartition(":")[2]
        extra_config = (
            f"INPUT_MAIL_FILTER(`opendkim', `S=inet:{opendkim_port}@{HOST}, F=T')\n"
            "LOCAL_CONFIG\nD{bayesmilter_border}top\ndivert(0)\n"
        )
        with start_sendmail(sink, milter_port, extra_config) as port:
            signed = mail.compose("Minutes", "signed", sender="kim@partner.example")
            unsigned = mail.compose("Minutes", "forged", sender="kim@partner.example")
            for raw in (dkim_key.sign(signed), forged_result.encode() + unsigned):
                assert send(port, raw).startswith(b"250")
                sink.take()
        daemon.stop()
        entries = map(json.loads, daemon.run("history", "--json").stdout.splitlines())
        results = {entry["subject"]: entry["proof"] for entry in entries}
        assert results == {"signed": "passed", "forged": "none"}


@pytest.mark.needs("sendmail root")
def test_sendmail_marks_and_refuses_through_the_milter(sink, trained_url):
    milter_port = free_port()
    settings = f'[milter]\nlisten = "{HOST}:{milter_port}"\n'
    with Daemon(settings, trained_url) as daemon, start_sendmail(sink, milter_port) as port:
        for make, verdict in ((mail.spam, "spam"), (mail.ham, "ham")):
            assert send(port, make(headers="X-Spam: Maybe\r\nx-spam: Maybe\r\n")).startswith(b"250")
            delivered = sink.take().raw
            assert (mail.verdict_of(delivered), b"Maybe" in delivered) == (verdict, False)
            assert delivered.endswith(make().partition(b"\r\n\r\n")[2])
        daemon.reload(settings + '[junk]\naction = "reject"\nreject_odds = 10')
        assert send(port, mail.spam()).startswith(b"550 5.7.1")


@pytest.mark.needs("exim-cyrus root")
def test_the_watcher_learns_from_moves_in_cyrus(site):
    port, lmtp = free_port(), free_port()
    with Server() as cyrus:
        folder = cyrus.folder
        names = {"folder": folder, "host": HOST, "port": port, "lmtp": lmtp}
        (folder / "imapd.conf").write_text(CYRUS.format(**names))
        (folder / "cyrus.conf").write_text(CYRUS_SERVICES.format(**names))
        (folder / "password").write_text("key")
        for name in ("state/db", "state/socket", "state/proc", "mail"):
            (folder / name).mkdir(parents=True)
        for user in ("watcher", "anna"):
            output("exim-cyrus", "saslpasswd2", "-p", "-f", folder / "sasldb", user, stdin="key")
        output("exim-cyrus", "chown", "-R", "cyrus", folder)
        files = "-C", folder / "imapd.conf", "-M", folder / "cyrus.conf", "-p", folder / "pid"
        cyrus.launch(inside("exim-cyrus", "cyrmaster", "-D", *files))
        cyrus.wait_until(lambda: is_listening(port))
        with IMAPClient(HOST, port, ssl=False, timeout=30) as admin:
            admin.login("watcher", "key")
            for name in ("user.anna", "user.anna.Junk"):
                admin.create_folder(name)
        settings = (
            f'[[imap]]\nhost = "{HOST}"\nport = {port}\ntls = "none"\nmaster_user = "watcher"\n'
            f'users = ["anna"]\npassword_file = "{folder}/password"\npoll_seconds = 0.2\n'
        )
        with Daemon(settings, site.url) as daemon, IMAPClient(HOST, port, ssl=False) as client:
            wait_for(site.notes)
            with smtplib.LMTP(HOST, lmtp, "mx.example.org") as postman:
                postman.sendmail("kim@sender.example", ["anna"], mail.spam())
            client.login("anna", "key")
            for source, target, label in (
                ("INBOX", "INBOX.Junk", SPAM),
                ("INBOX.Junk", "INBOX", HAM),
            ):
                client.select_folder(source)
                client.move(client.search(), target)
                wait_for(lambda: site.label_of(mail.spam()) == label)  # noqa: B023
            assert b"it reads 1 IMAP accounts" in daemon.run("doctor").stdout
