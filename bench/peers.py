"""Other filters, each behind `learn(examples)` and `judge(examples)`.

`judge` returns a (score, is_spam) for each example. All run at their defaults, untuned.
"""

import http.client
import json
import math
import re
import subprocess
from contextlib import nullcontext
from functools import lru_cache

import numpy as np

from bayesmilter.lesson import SPAM
from tests.servers.basics import HOST, Server, free_port, is_listening, program
from tests.servers.redis import Redis


class Bogofilter(Server):
    def command(self, *options):
        return [program("bogofilter"), "-C", "-d", self.folder, *options]

    def learn(self, examples):
        for example in examples:
            subprocess.run(
                self.command("-s" if example.label == SPAM else "-n"), input=example.raw, check=True
            )

    def judge(self, examples):
        done = (
            subprocess.run(self.command("-TT"), input=each.raw, capture_output=True)
            for each in examples
        )
        return [(float(each.stdout or 0.5), each.returncode == 0) for each in done]


class Crm114(Server):
    """OSBF on the first 16,000 bytes, trained when it is wrong or within a pR of 20."""

    _METHOD = "<osbf unique microgroom>"

    def __init__(self):
        super().__init__()
        for name in ("spam", "ham"):
            self._crm(f"learn {self._METHOD} ({name}.css)", b"start")

    def learn(self, examples):
        for example, (score, _) in zip(examples, map(self._judge_one, examples), strict=True):
            if (score if example.label == SPAM else -score) < 20:
                name = "spam" if example.label == SPAM else "ham"
                self._crm(f"learn {self._METHOD} ({name}.css)", example.raw)

    def judge(self, examples):
        return list(map(self._judge_one, examples))

    @lru_cache(maxsize=1)  # noqa: B019  (online, each message is judged and then learned)
    def _judge_one(self, example):
        classify = f"classify {self._METHOD} (spam.css | ham.css) (:s:)"
        script = f"isolate (:s:); {{ {classify} }}; output /:*:s:/"
        score = float(re.search(rb"pR: *(\S+)", self._crm(script, example.raw))[1])
        return score, score > 0

    def _crm(self, script, raw):
        command = [program("crm"), "-w", "200000", f"-{{ {script} }}"]
        return subprocess.run(
            command, input=raw[:16000], capture_output=True, cwd=self.folder, check=True
        ).stdout


_RSPAMD = """
options {{
  pidfile = "{folder}/pid"; tempdir = "{folder}"; hs_cache_dir = "{folder}";
  control_socket = "{folder}/control"; stats_file = "{folder}/stats";
  url_tld = "/usr/share/rspamd/effective_tld_names.dat";
  filters = ""; disable_monitoring = true;
  dns {{ nameserver = ["{host}:{unused_port}"]; timeout = 0.01s; retransmits = 0; }}
  classify_headers = ["User-Agent", "X-Mailer", "Content-Type", "X-MimeOLE"];
}}
logging {{ type = "console"; level = "error"; }}
actions {{ add_header = 2; reject = 150; }}
group "statistics" {{ symbols {{ BAYES_SPAM {{ weight = 5.1; }} BAYES_HAM {{ weight = -3.0; }} }} }}
redis {{ servers = "{host}:{redis_port}"; }}
classifier "bayes" {{
  backend = "redis"; servers = "{host}:{redis_port}"; new_schema = true;
  min_learns = 1; min_tokens = 11;
  tokenizer {{ name = "osb"; }}
  cache {{ backend = "redis"; }}
  statfile {{ symbol = "BAYES_SPAM"; spam = true; }}
  statfile {{ symbol = "BAYES_HAM"; spam = false; }}
}}
worker "controller" {{ bind_socket = "{host}:{http_port}"; count = 1; secure_ip = "{host}"; }}
worker "rspamd_proxy" {{
  bind_socket = "{host}:{milter_port}"; count = {workers}; milter = true;
  upstream "local" {{ default = true; self_scan = true; }}
}}
"""


_RSPAMD_MODULES = """
modules {
  path = "/usr/share/rspamd/plugins/replies.lua";
  path = "/usr/share/rspamd/plugins/history_redis.lua";
}
replies { action = "no action"; }
history_redis { nrows = 200; compress = true; }
"""


class Rspamd(Server):
    """Its Bayes classifier alone: no rules and no lookups.

    With `beside`, it shares that one's training, and adds its replies and history modules.
    """

    def __init__(self, workers=1, beside=None):
        super().__init__()
        self.redis = beside.redis if beside else Redis()
        self.http_port, self.milter_port = free_port(), free_port()
        self.folder.chmod(0o777)
        settings = _RSPAMD.format(
            **vars(self),
            host=HOST,
            redis_port=self.redis.port,
            unused_port=free_port(),
            workers=workers,
        )
        (self.folder / "rspamd.conf").write_text(settings + _RSPAMD_MODULES * bool(beside))
        self.launch(
            [
                program("rspamd"),
                "-f",
                "-c",
                self.folder / "rspamd.conf",
                "-u",
                "_rspamd",
                "-g",
                "_rspamd",
            ]
        )
        self.wait_until(lambda: is_listening(self.http_port), seconds=180)

    def learn(self, examples):
        for example in examples:
            answer = self._post("/learnspam" if example.label == SPAM else "/learnham", example.raw)
            # It is empty for a message with too few words.
            assert not answer or b"success" in answer or b"already learned" in answer, answer

    def judge(self, examples):
        return [self._judgement(json.loads(self._post("/checkv2", each.raw))) for each in examples]

    def _judgement(self, answer):
        for symbol, sign in (("BAYES_SPAM", 1), ("BAYES_HAM", -1)):
            if found := answer.get("symbols", {}).get(symbol):
                return sign * float(found["options"][0].rstrip("%")), answer[
                    "action"
                ] != "no action"
        return 0.0, False

    def _post(self, path, raw):
        connection = http.client.HTTPConnection(HOST, self.http_port, timeout=60)
        connection.request("POST", path, raw)
        return connection.getresponse().read()

    def __exit__(self, *_):
        super().__exit__()
        self.redis.__exit__()


class Logistic(nullcontext):
    """Online logistic regression on byte 4-grams: the kind of filter that led TREC 2007."""

    BYTES, RATE, BITS = 3500, 4, 24

    def __init__(self):
        super().__init__(self)
        self._weights = np.zeros(1 << self.BITS)

    def _score(self, example):
        data = np.frombuffer(example.read()[: self.BYTES].ljust(4), np.uint8).astype(np.uint32)
        grams = data[:-3] << 24 | data[1:-2] << 16 | data[2:-1] << 8 | data[3:]
        features = np.unique(grams * np.uint32(0x9E3779B1) >> 32 - self.BITS)
        return features, self._weights[features].sum() / math.sqrt(len(features))

    def judge(self, examples):
        return [(score, score > 0) for _, score in map(self._score, examples)]

    def learn(self, examples):
        for example in examples:
            features, score = self._score(example)
            error = example.label - (1 + math.tanh(score / 2)) / 2
            self._weights[features] += self.RATE * error / math.sqrt(len(features))
