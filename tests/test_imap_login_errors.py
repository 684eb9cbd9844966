"""An IMAP error contains no credentials, and names only the cause that the server gave."""

import base64
import json
import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.doctor.mailbox_checks import imap
from bayesmilter.imap.redaction import redact_secret
from bayesmilter.imap.session import IMAP_ERRORS
from bayesmilter.imap.sharing import watched_accounts
from bayesmilter.settings import ImapSettings
from tests.kit import Site
from tests.servers.basics import HOST, wait_for
from tests.servers.dovecot import PASSWORD, Dovecot
from tests.servers.running import Running
from tests.servers.scripted_imap import ScriptedImap

ENCODERS = (
    str,
    str.upper,
    json.dumps,
    quote,
    lambda text: repr(repr(text.encode())),
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: text.encode().hex(),
)
SECRETS = st.text("abcXYZ019 \"'\\%+/ü€", min_size=4, max_size=40).map("q7{}Z9".format)


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot("master-login.conf") as server:
        yield server


@given(SECRETS, st.sampled_from(ENCODERS), st.sampled_from(["", "u\0", "uu\0", "uuu\0"]))
def test_an_encoded_secret_is_redacted(secret, encode, prefix):
    redacted = redact_secret(f"Rejected: <{encode(prefix + secret)}> (retry)", secret)
    assert set(redacted.split()) == {"Rejected:", "<redacted>", "(retry)"}


def test_a_truncated_secret_is_redacted():
    assert redact_secret('BAD "Tr0ub4d...', "Tr0ub4dor&3") == "BAD <redacted>"


@pytest.mark.needs("dovecot")
@pytest.mark.parametrize("command", [b"LOGIN", b"LIST", b"STATUS", b"EXAMINE"])
@pytest.mark.parametrize("response", [b"NO %s", b"BAD %s", b"%s", b"OK\r\n* BYE %s"])
def test_no_error_contains_the_password(relayed_user, command, response):
    def quote_password(line):
        return line.startswith(command) and response % PASSWORD.encode()

    relayed_user.relay.answer = quote_password
    with pytest.raises(IMAP_ERRORS) as raised:
        relayed_user.look()
    assert "sesame" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.needs("dovecot")
def test_a_quoted_login_reaches_no_output_of_the_daemon(dovecot, sink, tmp_path):
    password_file = tmp_path / "password"
    password_file.write_text('qx7"Zk\\29vw')
    site = Site(f"sqlite:///{tmp_path}/imap.sqlite")
    with ScriptedImap(
        dovecot.port, lambda line: line.startswith(b"LOGIN") and b"NO Rejected " + line.strip()
    ) as relay:
        table = (
            f'[[imap]]\nhost = "{HOST}"\nport = {relay.port}\ntls = "none"\nuser = "anna"\n'
            f'password_file = "{password_file}"\n'
        )
        with Running(sink, site.url, table) as daemon:
            for get_output in (
                lambda: daemon.log,
                lambda: daemon.get("/health")[1],
                lambda: str(watched_accounts(site.store)),
                lambda: daemon.run("doctor", status=78).stdout.decode(),
            ):
                wait_for(lambda get_output=get_output: "Rejected LOGIN anna" in get_output())
                assert "29vw" not in get_output()


def create_settings(dovecot, password_name, **options):
    password_file = dovecot.folder / password_name
    return ImapSettings(
        host=HOST, port=dovecot.port, tls="none", password_file=password_file, **options
    )


@pytest.mark.needs("dovecot")
def test_doctor_blames_the_password_only_if_the_server_does(dovecot):
    [problem] = imap(create_settings(dovecot, "master", user="anna"))
    assert "check the user and the password" in problem
    with Dovecot(extra="first_valid_uid = 70000\n") as misconfigured:
        [problem] = imap(create_settings(misconfigured, "password", user="anna"))
    assert ("password" in problem, "server's log" in problem) == (False, True), problem
