"""What every private server needs."""

import contextlib
import functools
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

HOST = "127.0.0.1"
ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config"
_TOOLS = f"{ROOT}/.venv/valkey/bin:{ROOT}/.venv/prometheus/usr/bin"  # where tests/run puts them

_BLOCK = 500


def program(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:{_TOOLS}")


@functools.cache
def _own_ports():
    """A block below the kernel's range for clients. Holding its first port keeps others out."""
    claim = socket.socket()
    for first in range(11000, 32000, _BLOCK):
        with contextlib.suppress(OSError):
            claim.bind((HOST, first))
            claim.detach()  # stays bound until this process ends
            return itertools.cycle(range(first + 1, first + _BLOCK))
    raise AssertionError("no block of ports is free")


def free_port():
    for port in _own_ports():
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            return port
    raise AssertionError


def wait_for(condition, seconds=30, pause=0.03):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(pause)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def rewritten(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, str(new))
    return text


def create_certificates(directory):
    """Write a private CA, and a server certificate for 127.0.0.1, to `directory`.

    The CA comes from plain `openssl req -x509`, as most sites' do. It has no keyUsage extension,
    so it fails strict X.509 verification. Returns the paths of ca.pem, cert.pem and key.pem.
    """
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for options in (
        "-subj /CN=ca -keyout ca-key.pem -out ca.pem",
        "-subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem "
        f"-addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE",
    ):
        command = f"{request} {options}".split()
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    return directory / "ca.pem", directory / "cert.pem", directory / "key.pem"


class Server:
    """A process with a folder that other users can enter, as Postfix's and Dovecot's must."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="bm-"))
        self.folder.chmod(0o755)
        self.process = None

    def launch(self, command, **options):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **options,
            )

    def wait_until(self, is_up, seconds=30):
        def is_up_and_alive():
            assert self.process.poll() is None, self.log
            return is_up()

        wait_for(is_up_and_alive, seconds)

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(15)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)
