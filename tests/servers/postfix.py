"""A private Postfix, set up with the very lines that config/postfix ships."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from tests import mail
from tests.servers.basics import (
    CONFIG,
    HOST,
    Server,
    children_of,
    free_port,
    is_listening,
    program,
    rewritten,
)
from tests.servers.daemon import proxy_table

MODES = ["before-queue", "after-queue", "milter"]

_POSTFIX_RECEIVED = re.compile(
    rb"Received: from [^\n]*\n\tby mx\.example\.org [^\n]*\n(?:\t[^\n]*\n)*"
)
_OVERRIDDEN_SETTING = re.compile(r"(?m)^(\w+) *=.*\n(?=(?:.*\n)*?\1 *=)")
_MAIN = """
compatibility_level = 3.6
queue_directory = {folder}/queue
data_directory = {folder}/data
maillog_file = {folder}/log
maillog_file_prefixes = {folder}
myhostname = mx.example.org
inet_interfaces = 127.0.0.1
inet_protocols = ipv4
mynetworks = 127.0.0.0/8
mydestination =
relay_domains = example.org
relay_transport = {transport}
default_transport = {transport}
alias_maps =
recipient_delimiter = +
smtpd_peername_lookup = no
smtp_dns_support_level = disabled
smtpd_authorized_xclient_hosts = 127.0.0.1
local_header_rewrite_clients =
message_size_limit = 40000000
notify_classes =
in_flow_delay = 0
service_throttle_time = 1s
queue_run_delay = 1s
minimal_backoff_time = 1s
maximal_backoff_time = 2s
"""
_SERVICES = """
pickup unix n - y 60 1 pickup
cleanup unix n - y - 0 cleanup
# An smtpd that is killed can leave mail queued with no word to qmgr, so it looks every second.
qmgr unix n - n 1 1 qmgr
rewrite unix - - y - - trivial-rewrite
bounce unix - - y - 0 bounce
defer unix - - y - 0 bounce
trace unix - - y - 0 bounce
flush unix n - y 1000? 0 flush
proxymap unix - - n - - proxymap
error unix - - y - - error
retry unix - - y - - error
discard unix - - y - - discard
anvil unix - - y - 1 anvil
scache unix - - y - 1 scache
showq unix n - y - - showq
lmtp unix - - y - - lmtp
local unix - n n - - local
postlog unix-dgram n - n - 1 postlogd
smtp unix - - y - - smtp
  -o smtp_line_length_limit=0
"""


def age(folder):
    """Postfix waits for a file that has only just changed."""
    for path in folder.iterdir():
        os.utime(path, (0, 0))


def as_sent(delivered):
    return _POSTFIX_RECEIVED.sub(b"", mail.without_our_headers(delivered))


class Postfix(Server):
    """`port` leads through the filter, and `plain_port` past it.

    The filter is to listen on `proxy_port` or `milter_path`, and relay to `return_port`. With no
    mode, Postfix has none of our lines.
    """

    def __init__(self, mode, transport, main=""):
        super().__init__()
        self.port, self.plain_port, self.proxy_port, self.return_port = (
            free_port() for _ in range(4)
        )
        self.milter_path = self.folder / "queue/bayesmilter/milter.sock"
        self.milter_path.parent.mkdir(parents=True)
        self.etc = self.folder / "etc"
        self.etc.mkdir()
        paths = (CONFIG / "postfix" / mode).iterdir() if mode else ()
        shipped = {path.name: path.read_text() for path in paths}
        main_cf = (
            _MAIN.format(folder=self.folder, transport=transport)
            + shipped.get("main.cf", "")
            + main
        )
        # Each process warns of a repeated setting, and postlogd can deadlock on its own warnings.
        main_cf = _OVERRIDDEN_SETTING.sub("", main_cf)
        master_cf = rewritten(
            shipped.get("master.cf", "smtp inet n - y - - smtpd\n"),
            {
                ":10025": f":{self.proxy_port}",
                ":10026": f":{self.return_port}",
                "smtp inet": f"{HOST}:{self.port} inet",
            },
        )
        plain = f"{HOST}:{self.plain_port} inet n - y - - smtpd\n"
        plain += "  -o smtpd_milters=\n  -o content_filter=\n"
        for name, text in (("main.cf", main_cf), ("master.cf", _SERVICES + plain + master_cf)):
            (self.etc / name).write_text(text)
        age(self.etc)
        (self.folder / "log").touch()
        self.run("postfix", "check")
        master = self.run("postconf", "-h", "daemon_directory").strip() + "/master"
        self.launch([master, "-c", self.etc])
        self.wait_until(lambda: is_listening(self.port))

    def run(self, name, *arguments, **options):
        done = subprocess.run(
            [program(name), "-c", self.etc, *arguments], capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stderr + self.log
        return done.stdout

    def queued(self):
        queues = (self.folder / "queue" / name for name in ("incoming", "active", "deferred"))
        return sum(len(names) for queue in queues for _, _, names in os.walk(queue))

    def processes_of(self, port):
        found = []
        for pid in children_of(self.process.pid):
            with contextlib.suppress(OSError):
                found += [pid] * (f":{port}\0-t" in Path(f"/proc/{pid}/cmdline").read_text())
        return found

    def site_settings(self):
        return f'\n[site]\npostfix = "{self.etc}"\n'

    def filter_settings(self, mode):
        if mode == "milter":
            return f'[milter]\nlisten = "unix:{self.milter_path}"\n'
        return proxy_table(self.proxy_port, self.return_port)
