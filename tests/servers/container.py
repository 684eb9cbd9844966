"""A stock Debian mail server under a booted systemd, in a container that has no network."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.servers.basics import ROOT, Server, children_of, wait_for

PASSWORD = "sesame"
CLONE_DIRECTORY = "/root/clone"

_LOCAL_CA_DIRECTORY = Path("/usr/local/share/ca-certificates")
_INSTALL = f"""
mount -t proc proc /proc
hostname mx.example.org
echo mx.example.org > /etc/hostname
echo 127.0.0.1 localhost mx.example.org >> /etc/hosts
printf '#!/bin/sh\\nexit 101\\n' > /usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d
echo 'APT::Get::Assume-Yes "true"; APT::Install-Recommends "false";' > /etc/apt/apt.conf.d/tests
echo postfix postfix/main_mailer_type select Internet Site | debconf-set-selections
echo postfix postfix/mailname string example.org | debconf-set-selections
apt-get update
apt-get install systemd-sysv dbus python3 postfix dovecot-imapd
apt-get install --download-only python3-venv ca-certificates redis-server opendkim \\
    dovecot-lmtpd dovecot-sieve
rm /usr/sbin/policy-rc.d
for name in anna bob; do useradd -m $name && echo $name:{PASSWORD} | chpasswd; done
"""
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/root",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": "/root/wheels",
}


def quietly(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


class Container(Server):
    """The Debian packages and wheels that the manual installs are downloaded beforehand."""

    def __init__(self, release):
        super().__init__()
        self.root = self.folder / "root"
        self._release = release

    def build(self):
        quietly("debootstrap", "--variant=minbase", self._release, self.root)
        private = "unshare", "--uts", "--mount", "--pid", "--fork"
        quietly(*private, "chroot", self.root, "sh", "-ec", _INSTALL, env=_ENVIRONMENT)
        # A package mirror may be behind a TLS proxy whose CA the host trusts.
        if _LOCAL_CA_DIRECTORY.is_dir():
            shutil.copytree(_LOCAL_CA_DIRECTORY, f"{self.root}{_LOCAL_CA_DIRECTORY}")
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())
        requirements = project["project"]["dependencies"] + project["build-system"]["requires"]
        requirements += re.findall("'(py-rattler.*)'", (ROOT / "debian/install-python").read_text())
        wheel_directory = self.root / "root/wheels"
        quietly(sys.executable, "-m", "pip", "wheel", "--wheel-dir", wheel_directory, *requirements)

    def copy_working_tree(self):
        clone_directory = self.root / CLONE_DIRECTORY.removeprefix("/")
        clone_directory.mkdir()
        listing = "git ls-files -z --cached --others --exclude-standard"
        script = f'{listing} | tar c --null -T - | tar x -C "$0"'
        quietly("sh", "-c", script, clone_directory, cwd=ROOT)

    def boot(self):
        options = "--boot", "--private-network", "--register=no", "--keep-unit", "--console=passive"
        self.launch(
            [shutil.which("systemd-nspawn"), *options, "--resolv-conf=off", "-D", self.root]
        )
        self.wait_until(lambda: self._init() and self._is_up(), 120)

    def reboot(self):
        self.run("systemctl reboot", status=None)
        self.process.wait(120)  # with --keep-unit, starting it again is left to us
        self.boot()

    def run(self, script, status=0, folder="/root", uses_host_network=False):
        """Run `script` in the container. `uses_host_network` lets it reach a package registry."""
        network_options = [f"--net=/proc/{os.getpid()}/ns/net"] if uses_host_network else []
        done = subprocess.run(
            [
                "nsenter",
                "--all",
                *network_options,
                "--target",
                str(self._init()),
                "sh",
                "-ec",
                f"cd {folder}\n{script}",
            ],
            env=_ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert status in (None, done.returncode), f"{script}\n{done.stdout[-5000:]}"
        return done.stdout

    def _init(self):
        return next(iter(children_of(self.process.pid)), None)

    def _is_up(self):
        state = self.run("systemctl is-system-running", status=None)
        return state.strip() in ("running", "degraded")

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)  # which shuts it down in order
            wait_for(lambda: self.process.poll() is not None, 120)
