"""A daemon with a proxy, spamd and metrics, and ways to ask each."""

from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from tests import mail
from tests.kit import send
from tests.servers.basics import HOST, free_port
from tests.servers.daemon import Daemon


class Running(Daemon):
    def __init__(self, sink, store, more="", **options):
        self.sink = sink
        self.port, self.spamd, self.metrics_port = free_port(), free_port(), free_port()
        self.settings = (
            f'[proxy]\nlisten = "{HOST}:{self.port}"\nnext_hop = "{HOST}:{sink.port}"\n'
            f'[spamd]\nlisten = "{HOST}:{self.spamd}"\nallow_tell = true\n'
            f'[metrics]\nlisten = "{HOST}:{self.metrics_port}"\n'
            "[store]\ntimeout_seconds = 0.3\n[daemon]\nworkers = 2\n"
        )
        super().__init__(self.settings + more, store, **options)

    def verdict(self, raw):
        assert send(self.port, raw).startswith(b"250")
        return mail.verdict_of(self.sink.take().raw)

    def get(self, path):
        connection = HTTPConnection(HOST, self.metrics_port)
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()

    def metric(self, name, **labels):
        samples = [
            s
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for s in family.samples
        ]
        [value] = [
            s.value for s in samples if (s.name, s.labels) == (f"bayesmilter_{name}", labels)
        ]
        return value
