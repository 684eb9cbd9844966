"""bayesmilter itself, run as its users run it."""

import json
import os
import re
import signal
import subprocess
import sys

from tests.servers.basics import HOST, Server, children_of

COMMAND = [sys.executable, "-m", "bayesmilter"]

# On a mail server, the default file names the live store.
os.environ["BAYESMILTER_CONFIG"] = ""


def proxy_table(port, next_hop, name="proxy"):
    return f'[{name}]\nlisten = "{HOST}:{port}"\nnext_hop = "{HOST}:{next_hop}"\n'


def assert_no_python_warning(output):
    """A warning in a destructor, or in code that catches every exception, is only printed."""
    assert not re.search(r"\b[A-Z]\w+Warning\b", output), output


def run(*arguments, status=0, stdin=b"", **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, **options
    )
    assert status is None or done.returncode == status, done.stderr.decode()
    assert_no_python_warning(done.stderr.decode(errors="replace"))
    return done


def status(*options):
    return json.loads(run(*options, "status", "--json").stdout)


class Daemon(Server):
    def __init__(
        self, settings, store=None, wrapper=(), environment=None, start=True, command=COMMAND
    ):
        super().__init__()
        self.store = store or f"sqlite:///{self.folder}/store.sqlite"
        self.config = self.folder / "bayesmilter.toml"
        self.config.write_text(settings)
        self._options = ["--config", self.config, "--store", self.store]
        self._command = [*wrapper, *command]
        self._environment = os.environ | {"STATE_DIRECTORY": str(self.folder)} | (environment or {})
        if start:
            self.start()

    def start(self, wait=True):
        readies = self.log.count("ready:") if self.process else 0
        self.launch([*self._command, *self._options, "serve"], env=self._environment)
        if wait:
            self.wait_until(lambda: self.log.count("ready:") > readies)

    def reload(self, settings):
        answers = self.log.count("ready:") + self.log.count("not reloaded")
        self.config.write_text(settings)
        self.process.send_signal(signal.SIGHUP)
        self.wait_until(lambda: self.log.count("ready:") + self.log.count("not reloaded") > answers)

    def run(self, *arguments, **options):
        return run(*self._options, *arguments, env=self._environment, **options)

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def children(self):
        """Oldest first, so the trainer is last until something is replaced."""
        return children_of(self.process.pid)

    def __exit__(self, *exception_info):
        self.stop()
        output = self.log if self.process else ""
        super().__exit__(*exception_info)
        assert_no_python_warning(output)
