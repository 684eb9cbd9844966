"""Ask the running daemon how it is, and talk to each address that the configuration names."""

import asyncio
import socket
import struct
import time
from typing import Any

from bayesmilter import VERSION, control
from bayesmilter.config import console_password
from bayesmilter.doctor.findings import RUN_SETUP, Check
from bayesmilter.gateways.milter_wire import packet
from bayesmilter.gateways.relay import Relay, RelayError
from bayesmilter.settings import Address, ConsoleSettings, LmtpSettings, ProxySettings, Settings

Report = dict[str, Any]

_SECONDS = 10
_PINGS = {  # what to say, and what the answer holds
    "proxy": (b"", b" ESMTP bayesmilter"),
    "lmtp": (b"", b" LMTP bayesmilter"),
    "milter": (packet(b"O", struct.pack(">III", 6, 0x1FF, 0)), b"O\0\0\0\6"),
    "spamd": (b"PING SPAMC/1.5\r\n\r\n", b"PONG"),
    "metrics": (b"GET /health HTTP/1.0\r\n\r\n", b"HTTP/"),
    "console": (b"GET /login HTTP/1.0\r\nHost: localhost\r\n\r\n", b"Server: bayesmilter"),
}


def ask(settings: Settings) -> Report | OSError:
    """A daemon that has only just started gets a little time to try its store and accounts."""
    deadline = time.monotonic() + _SECONDS
    while True:
        try:
            report = control.ask(settings, "report", _SECONDS)
        except ConnectionResetError as error:  # the trainer was replaced just then
            if time.monotonic() > deadline:
                return error
        except OSError as error:
            return error
        else:
            is_busy = any(table["untried"] or not table["is_listed"] for table in report["imap"])
            if not (report["is_starting"] or is_busy) or time.monotonic() > deadline:
                return report
        time.sleep(0.2)


def daemon(settings: Settings, store_name: str, report: Report | OSError) -> Check:
    if isinstance(report, PermissionError):
        yield "this user may not ask it; run doctor as root"
        return None
    if isinstance(report, TimeoutError):
        yield "its trainer process does not respond; see the daemon's log"
        return None
    if isinstance(report, OSError):
        yield "it is not running with this configuration file; run `systemctl restart bayesmilter`"
        return None
    if report["version"] != VERSION:
        yield f"it is release {report['version']}; run `systemctl restart bayesmilter`"
    if report["configuration"] != control.fingerprint(settings.text):
        yield "the configuration has changed since it was read; run `systemctl reload bayesmilter`"
    elif report["store"] != store_name:
        yield f"it uses the store {report['store']}, and this command {store_name}; set [store] url"
    yield from report["problems"]
    watched = untried = 0
    for number, table in enumerate(report["imap"], 1):
        yield from (f"IMAP {number}, {problem}" for problem in table["problems"])
        if not (table["problems"] or table["working"] or table.get("elsewhere")):
            yield f"IMAP {number}: no account has answered yet; run doctor again"
        watched, untried = watched + table["working"], untried + table["untried"]
    reads = f"it reads {watched} IMAP accounts" + f", and has yet to try {untried}" * bool(untried)
    remarks = [reads] if report["imap"] else []
    if elsewhere := sum(table.get("elsewhere", 0) for table in report["imap"]):
        remarks.append(f"other daemons have {elsewhere}")
    if unread := report.get("unread_aliases"):
        remarks.append(f"it cannot list the aliases in {', '.join(unread)}")
    return "; ".join(remarks)


def listener(name: str, address: Address) -> Check:
    request, expected = _PINGS[name]
    try:
        with _connect(address) as connection:
            connection.sendall(request)
            answer = connection.recv(4096)
    except OSError as error:
        yield (
            f"nothing answers at {address} ({error.strerror or 'timed out'}); start the daemon, "
            f"or after a change of mode or address {RUN_SETUP}"
        )
        return None
    if expected not in answer:
        yield f"what listens at {address} does not answer as ours would; see the daemon's log"
    return str(address)


def console(settings: ConsoleSettings) -> Check:
    console_password(settings)
    return (yield from listener("console", settings.listen))


def next_hop(proxy: ProxySettings) -> Check:
    async def greet() -> Relay:
        relay = await Relay.open(proxy, socket.gethostname().encode(), _SECONDS)
        relay.quit()
        return relay

    is_lmtp = isinstance(proxy, LmtpSettings)
    server = "Dovecot" if is_lmtp else "Postfix"
    try:
        relay = asyncio.run(greet())
    except RelayError as error:
        cure = (
            f"start Dovecot, or {RUN_SETUP}"
            if is_lmtp
            else "add it to master.cf, and reload Postfix"
        )
        yield f"{proxy.next_hop} is dead ({error}); {cure}"
        return None
    if b"MTP bayesmilter" in relay.greeting:
        yield f"mail loops: {proxy.next_hop} is bayesmilter too; point next_hop at {server}"
    elif not (is_lmtp or relay.extensions.keys() & {b"XFORWARD", b"XCLIENT"}):
        yield f"{proxy.next_hop} hides the real client; set its smtpd_authorized_xforward_hosts"
    return None


def _connect(address: Address) -> socket.socket:
    if not address.is_unix:
        return socket.create_connection(tuple(address), _SECONDS)  # type: ignore[arg-type]
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_SECONDS)
    try:
        connection.connect(address.host)
    except OSError:
        connection.close()
        raise
    return connection
