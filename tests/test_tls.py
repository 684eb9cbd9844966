"""TLS to IMAP and Redis servers whose certificates come from a site's private CA."""

import ssl
import subprocess
from contextlib import ExitStack

import pytest

from bayesmilter.errors import StoreError
from bayesmilter.imap.session import ImapSession
from bayesmilter.settings import ImapSettings
from tests.kit import Site
from tests.servers.basics import HOST, create_certificates, free_port, wait_for
from tests.servers.dovecot import Dovecot
from tests.servers.redis import Redis


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot() as server:
        yield server


@pytest.fixture
def unrelated_ca_file(tmp_path_factory):
    return create_certificates(tmp_path_factory.mktemp("unrelated"))[0]


def list_mailboxes(dovecot, tls_mode, ca_file, host=HOST):
    settings = ImapSettings(
        host=host,
        port=dovecot.tls_port if tls_mode == "implicit" else dovecot.port,
        tls=tls_mode,
        ca_file=ca_file,
        password_file=dovecot.folder / "password",
    )
    session = ImapSession(settings, dovecot.new_user())
    try:
        return session.roles()
    finally:
        session.log_out()


@pytest.mark.needs("dovecot")
@pytest.mark.parametrize("tls_mode", ["implicit", "starttls"])
def test_imap_trusts_ca_file_and_still_verifies_the_server(dovecot, tls_mode, unrelated_ca_file):
    assert "Junk" in list_mailboxes(dovecot, tls_mode, dovecot.ca_file)
    for untrusted_ca_file in (unrelated_ca_file, None):
        with pytest.raises(ssl.SSLCertVerificationError):
            list_mailboxes(dovecot, tls_mode, untrusted_ca_file)
    with pytest.raises(ssl.SSLCertVerificationError, match="Hostname mismatch"):
        list_mailboxes(dovecot, tls_mode, dovecot.ca_file, host="localhost")


@pytest.mark.needs("dovecot", "redis-server")
def test_a_self_signed_server_certificate_is_accepted_as_ca_file():
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=server "
        f"-addext subjectAltName=IP:{HOST} -keyout key.pem -out cert.pem"
    )
    with Dovecot() as server:
        server.stop()
        subprocess.run(command.split(), cwd=server.folder, check=True, capture_output=True)
        server.start()
        certificate, key, tls_port = (
            server.folder / "cert.pem",
            server.folder / "key.pem",
            free_port(),
        )
        for tls_mode in ("implicit", "starttls"):
            assert "Junk" in list_mailboxes(server, tls_mode, certificate)
        tls_config = f"tls-port {tls_port}\ntls-cert-file {certificate}\ntls-key-file {key}"
        with Redis(tls_config, "tls-auth-clients no"):
            site = Site(f"rediss://{HOST}:{tls_port}/0?ssl_ca_certs={certificate}")
            assert site.totals() == {"spam": 0, "ham": 0}


@pytest.fixture(params=["standalone", "sentinel", "cluster"])
def redis_tls_url(request, tmp_path):
    """The URL of a Redis whose CA is in `tmp_path`/ca.pem."""
    ca_file, certificate, key = create_certificates(tmp_path)
    with ExitStack() as stack:

        def start_server(*config_lines, **options):
            tls_port = free_port()
            tls_config = (
                f"tls-port {tls_port}\ntls-cert-file {certificate}\ntls-key-file {key}\n"
                f"tls-ca-cert-file {ca_file}\ntls-auth-clients no"
            )
            return stack.enter_context(Redis(tls_config, *config_lines, **options)), tls_port

        if request.param == "cluster":
            node, port = start_server(
                "cluster-enabled yes",
                "tls-cluster yes",
                f"cluster-port {free_port()}",
                f"cluster-announce-ip {HOST}",
            )
            node.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
            wait_for(lambda: node.client.cluster("info")["cluster_state"] == "ok")
            yield f"rediss+cluster://{HOST}:{port}"
        elif request.param == "sentinel":
            monitor = f"sentinel monitor mail {HOST} {start_server()[1]} 1"
            _, port = start_server("tls-replication yes", monitor, sentinel=True)
            yield f"rediss+sentinel://{HOST}:{port}/mail"
        else:
            yield f"rediss://{HOST}:{start_server()[1]}/0"


@pytest.mark.needs("redis-server")
def test_redis_trusts_ssl_ca_certs_and_no_other_ca(redis_tls_url, tmp_path, unrelated_ca_file):
    site = Site(f"{redis_tls_url}?ssl_ca_certs={tmp_path}/ca.pem")
    assert site.totals() == {"spam": 0, "ham": 0}
    with pytest.raises(StoreError, match="CERTIFICATE_VERIFY_FAILED"):
        Site(f"{redis_tls_url}?ssl_ca_certs={unrelated_ca_file}").totals()
