"""A private Dovecot with IMAP, LMTP and Sieve, which includes the files that config/ ships.

Its limits on connections and processes are Dovecot's own.
"""

import contextlib
import itertools
import os
import shutil
import smtplib
import subprocess

from imapclient import IMAPClient

from bayesmilter.tls import create_client_context
from tests.servers import roots
from tests.servers.basics import (
    CONFIG,
    HOST,
    Server,
    create_certificates,
    free_port,
    is_listening,
    rewritten,
)

PASSWORD = "open sesame"
MASTER_PASSWORD = "master key"

_MAIL_USER, _TEACHING_GROUP = 65534, 65533
_BY_VERSION = {
    "2.3": """
ssl_cert = <{folder}/cert.pem
ssl_key = <{folder}/key.pem
mail_location = maildir:~/Maildir:LAYOUT=fs
auth_mechanisms = plain login xoauth2
passdb {{
  driver = static
  args = password={{PLAIN.HEX}}{password}
}}
""",
    "2.4": """\
dovecot_config_version = 2.4.0
dovecot_storage_version = 2.4.0
ssl_server_cert_file = {folder}/cert.pem
ssl_server_key_file = {folder}/key.pem
mail_driver = maildir
mail_path = ~/Maildir
mailbox_list_layout = fs
passdb static {{
  password = {{PLAIN.HEX}}{password}
}}
""",
}
_USERDBS = {
    ("static", "2.3"): """\
userdb {{
  driver = passwd-file
  args = {folder}/listed-users
  default_fields = uid={uid} gid={uid} home={folder}/homes/%u
}}
userdb {{
  driver = static
  args = uid={uid} gid={uid} home={folder}/homes/%u allow_all_users=yes
}}
""",
    ("static", "2.4"): """\
mail_home = {folder}/homes/%{{user}}
mail_uid = {uid}
mail_gid = {uid}
userdb static {{
  allow_all_users = yes
}}
""",
    ("passwd", "2.3"): "userdb {{\n  driver = passwd\n}}\n",
    ("passwd", "2.4"): "userdb passwd {{\n}}\n",
}
_MAIN = """
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
listen = 127.0.0.1
protocols = imap lmtp
auth_failure_delay = 0s
mail_fsync = never
service anvil {{
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
"""
FOLDERS = """
namespace inbox {
  inbox = yes
  separator = /
  mailbox Junk {
    special_use = \\Junk
    auto = create
  }
  mailbox Trash {
    auto = create
  }
  mailbox Archive {
    auto = create
  }
  mailbox Oubliette {
    special_use = \\Trash
  }
  mailbox Quarantine {
    special_use = \\Junk
  }
}
"""


class Dovecot(Server):
    """Every user exists, with the one password. In `extra`, FOLDER stands for its own."""

    def __init__(self, *shipped, extra="", version="2.3", folders=FOLDERS, userdb="static"):
        super().__init__()
        self.port, self.tls_port, self.lmtp_port = (free_port() for _ in range(3))
        self.ca_file, _, _ = create_certificates(self.folder)
        self.spool = self.folder / "spool"
        self.file = self.folder / "dovecot.conf"
        self.path = (
            f"{self.folder}/bin:{os.environ['PATH']}:/usr/sbin"  # to this version's programs
        )
        if version == "2.4":
            programs = "dovecot", "doveconf", "doveadm", "sievec"
            roots.write_wrappers("dovecot", self.folder / "bin", *programs)
        self._users = (f"user{number}@example.org" for number in itertools.count())
        self._clients = []
        for name, owner, mode in (
            ("homes", _MAIL_USER, 0o700),
            ("sieve", _MAIL_USER, 0o755),
            ("spool", 0, 0o2730),
        ):
            (self.folder / name).mkdir()
            os.chown(self.folder / name, owner, _TEACHING_GROUP)
            (self.folder / name).chmod(mode)
        paths = {
            "/etc/bayesmilter": self.folder,
            "/etc/dovecot": self.folder,
            "/var/spool/bayesmilter": self.spool,
            "bayesmilter-teach": _TEACHING_GROUP,
            "^(bayesmilter)": "^(watcher)",
            "'bayesmilter'": "'watcher'",
        }
        for source in (CONFIG / "sieve").iterdir():
            (self.folder / "sieve" / source.name).write_text(rewritten(source.read_text(), paths))
            shutil.copymode(source, self.folder / "sieve" / source.name)
        (self.folder / "master-users").write_text(f"watcher:{{PLAIN}}{MASTER_PASSWORD}\n")
        (self.folder / "listed-users").write_text("anna@example.org:::::::\n")
        (self.folder / "password").write_text(PASSWORD + "\n")
        (self.folder / "master").write_text(MASTER_PASSWORD + "\n")
        main = (_BY_VERSION[version] + _USERDBS[userdb, version] + _MAIN).format(
            **vars(self), uid=_MAIL_USER, password=PASSWORD.encode().hex()
        )
        included = [
            rewritten((CONFIG / "dovecot" / version / name).read_text(), paths) for name in shipped
        ]
        extra = extra.replace("FOLDER", str(self.folder))
        self.file.write_text("".join([main, folders, *included, extra]))
        self.start()

    def _command(self, name):
        return [shutil.which(name, path=self.path), "-c", self.file]

    def start(self):
        self.launch([*self._command("dovecot"), "-F"])
        self.wait_until(lambda: is_listening(self.port))

    def doveadm(self, *arguments, stdin=""):
        command = [*self._command("doveadm"), *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def give_rules(self, user, script):
        """The person's own Sieve script."""
        self.doveadm("sieve", "put", "-u", user, "-a", "own", stdin=script)

    def deliver(self, raw, *recipients):
        with smtplib.LMTP(HOST, self.lmtp_port, "mx.example.org") as client:
            client.sendmail("kim@sender.example", recipients, raw)
            for _ in recipients[1:]:
                assert client.getreply()[0] == 250

    def new_user(self):
        return next(self._users)

    def client(self, user, tls=False, timeout=120):
        ssl_context = create_client_context(self.ca_file.read_text()) if tls else None
        port = self.tls_port if tls else self.port
        client = IMAPClient(HOST, port, ssl=tls, ssl_context=ssl_context, timeout=timeout)
        self._clients.append(client)
        client.login(user, PASSWORD)
        return client

    def __exit__(self, *exception_info):
        for client in self._clients:
            with contextlib.suppress(OSError):  # the test may have closed it
                client.shutdown()
        super().__exit__(*exception_info)

    def watch_settings(self, user, poll_seconds=0.2):
        return (
            f'[[imap]]\nhost = "{HOST}"\nport = {self.tls_port}\nca_file = "{self.ca_file}"\n'
            f'user = "{user}"\npassword_file = "{self.folder}/password"\n'
            f"poll_seconds = {poll_seconds}\n"
        )
