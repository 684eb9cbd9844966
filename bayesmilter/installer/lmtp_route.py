"""Route Postfix's LMTP deliveries through the LMTP proxy, or remove that route.

The original transport stays in its setting, as the unused branch of a conditional. So it can be
restored after any other edit. The proxy gets master.cf services of its own, because their options
must not apply to other LMTP destinations, such as a mailing list manager.
"""

import errno
import os
import re
import socket
from collections.abc import Iterable
from pathlib import Path

from bayesmilter.errors import ConfigError
from bayesmilter.installer.postfix_draft import PostfixDraft
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.servers.postfix import Postfix, items
from bayesmilter.settings import Address, LmtpSettings, Settings, is_loopback

PARAMETER = "bayesmilter_lmtp"
TRANSPORTS = ("virtual_transport", "mailbox_transport", "local_transport", "relay_transport")
LOCAL_SERVICE = "bayesmilter-local"
STATUS_FILTER = r"""# Written by `bayesmilter setup`. While the filter is down, Postfix delivers
# straight to Dovecot, which refuses some envelopes that the filter would adapt. That mail waits.
/^5(\.6\.7 .*)/ 4$1
/^5(\.[0-9.]+ .* \(in reply to MAIL FROM command\))$/ 4$1
/^5(\.(1\.3|5\.[0-4]) .* \(in reply to RCPT TO command\))$/ 4$1
"""

_DIVERTED = re.compile(rf"\$\{{{PARAMETER}\?\{{[^{{}}]*\}}:\{{(.*)\}}\}}")
_OVER_TCP = re.compile(r"(?:inet:)?(\[[^\]]+\]|[^:]+)(?::(\d+))?")
# The settings that qmgr(8) reads from main.cf under a transport's name.
_SCHEDULER_SETTING = r"(_destination_\w+|_initial_destination_concurrency|_transport_rate_delay)"
_SPARE_PORTS = range(10031, 10100)  # after those of our other listeners
# With these, lmtp(8) passes on what local(8) would have written to the mailbox.
_LOCAL_SERVICE_LINE = (
    f"{LOCAL_SERVICE} unix - - y - - lmtp -o lmtp_line_length_limit=0"
    " -o disable_mime_output_conversion=yes flags=OX"
)


def destination(address: Address) -> str:
    return str(address) if address.is_unix else f"inet:{address}"


def get_status_filter_path(config_file: Path) -> Path:
    return config_file.with_name("postfix-lmtp-status")


def has_fallback(settings: Settings) -> bool:
    """Return whether mail may bypass an unavailable LMTP proxy, as another listener scans it."""
    lmtp = settings.lmtp
    return bool(lmtp and not lmtp.next_hop.is_unix and (settings.milter or settings.proxy))


def store_address(postfix: Postfix) -> Address | None:
    """Where Postfix delivers by LMTP without us, if that is over TCP."""
    next_hops = _get_next_hops(postfix)
    if len(next_hops) > 1:
        raise ConfigError("Postfix delivers to several LMTP servers; edit main.cf by hand")
    return _parse_tcp_address(next(iter(next_hops), "unix:"))


def delivers_to(postfix: Postfix, dovecot: Dovecot) -> bool:
    """Return whether all LMTP transports of `postfix` lead to `dovecot`, as the proxy can."""
    next_hops = _get_next_hops(postfix)
    if len(next_hops) != 1 or any(
        postfix.get(setting, _get_service(postfix, name) + "/unix") == "yes"
        for name in _get_lmtp_transports(postfix)
        for setting in ("lmtp_tls_wrappermode", "lmtp_sasl_auth_enable")
    ):
        return False
    [next_hop] = next_hops
    if address := _parse_tcp_address(next_hop):
        return is_loopback(address.host) and address.port in dovecot.get_lmtp_ports()
    path, queue_directory = next_hop.removeprefix("unix:"), postfix.get("queue_directory")
    # A chrooted lmtp(8) resolves an absolute path within the queue directory too.
    paths = os.path.join(queue_directory, path), f"{queue_directory}/{path}"
    return not dovecot.get_lmtp_sockets().isdisjoint(map(os.path.realpath, paths))


def choose_addresses(postfix: Postfix, dovecot: Dovecot) -> LmtpSettings:
    """Return `listen` and `next_hop` for a new `[lmtp]` table, on ports that are not in use."""
    default = LmtpSettings()
    next_hop = store_address(postfix)
    if not next_hop and default.next_hop.port in dovecot.get_lmtp_ports():
        next_hop = default.next_hop
    listen = _find_free_address(default.listen, _SPARE_PORTS)
    spare_ports = (port for port in _SPARE_PORTS if port != listen.port)
    next_hop = next_hop or _find_free_address(default.next_hop, spare_ports)
    return LmtpSettings(listen=listen, next_hop=next_hop)


def add_route(postfix: PostfixDraft, settings: Settings, user_table: Path | None) -> None:
    """Edit `postfix` to deliver through `settings.lmtp`, also for the users in `user_table`."""
    lmtp = settings.lmtp
    assert lmtp is not None
    if lmtp.listen.is_unix:
        raise ConfigError("setup connects a proxy over TCP only; edit main.cf by hand")
    store, next_hop = store_address(postfix), lmtp.next_hop
    is_local = store and is_loopback(store.host) and is_loopback(next_hop.host)
    if store and store != next_hop and not (is_local and store.port == next_hop.port):
        raise ConfigError(f"Postfix delivers to {store}; set [lmtp] next_hop to that")
    transports = _get_lmtp_transports(postfix)
    if not (transports or user_table):
        raise ConfigError(
            "Postfix does not deliver by LMTP; point virtual_transport or mailbox_transport at "
            "Dovecot's LMTP server first, or remove the [lmtp] table"
        )
    if transports:
        postfix.set_list(PARAMETER, [destination(lmtp.listen)])
    for name in transports:
        service = _copy_service(postfix, _get_service(postfix, name), settings)
        original = postfix.as_written[name]
        postfix.set_list(name, [f"${{{PARAMETER}?{{{service}:${PARAMETER}}}:{{{original}}}}}"])
    if user_table:
        _add_service(postfix, _LOCAL_SERVICE_LINE, "lmtp/unix", settings)
        table = f"pipemap:{{unix:passwd.byname,regexp:{user_table}}}"
        postfix.set_list("mailbox_transport_maps", [table])


def restored(written: str, lmtp: LmtpSettings | None) -> str:
    """Also for a line that was copied in by hand."""
    if ours := _DIVERTED.fullmatch(written):
        return ours[1]
    if lmtp and written.endswith(f":{destination(lmtp.listen)}"):
        return written.replace(destination(lmtp.listen), destination(lmtp.next_hop))
    return written


def _copy_service(postfix: PostfixDraft, original: str, settings: Settings) -> str:
    """Copy the master.cf service `original` and its scheduler settings. Returns the new name."""
    copy = f"bayesmilter-via-{original}"
    [line] = postfix.postconf("-M", f"{original}/unix")
    _add_service(postfix, copy + line.removeprefix(original), f"{original}/unix", settings)
    for name in postfix.as_written:
        if match := re.fullmatch(re.escape(original) + _SCHEDULER_SETTING, name):
            postfix.set_list(copy + match[1], [postfix.get(name)])
    return copy


def _add_service(
    postfix: PostfixDraft, line: str, original_service: str, settings: Settings
) -> None:
    assert settings.lmtp is not None
    assert settings.file is not None
    next_hop = settings.lmtp.next_hop
    options = {"lmtp_send_xforward_command": ["yes"]}
    if is_loopback(next_hop.host):  # the proxy offers no STARTTLS
        options["lmtp_tls_security_level"] = ["none"]
    if has_fallback(settings):
        site_filters = items(postfix.get("lmtp_delivery_status_filter", original_service))
        options |= {
            "lmtp_fallback_relay": [f"[{next_hop.host}]:{next_hop.port}"],
            "lmtp_lhlo_timeout": ["30s"],  # as for a milter; the default is five minutes
            "lmtp_delivery_status_filter": [
                f"regexp:{get_status_filter_path(settings.file)}",
                *site_filters,
            ],
        }
    service = line.split()[0] + "/unix"
    postfix.apply_edit("-Me", f"{service}={line}")
    for name, values in options.items():
        postfix.set_list(f"{service}/{name}", values)


def _find_free_address(preferred: Address, spare_ports: Iterable[int]) -> Address:
    for port in (preferred.port, *spare_ports):
        try:
            socket.create_server((preferred.host, port)).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                continue
        return Address(preferred.host, port)
    raise ConfigError(f"{preferred} is in use; add an [lmtp] table with free ports")


def _parse_tcp_address(next_hop: str) -> Address | None:
    match = None if next_hop.startswith("unix:") else _OVER_TCP.fullmatch(next_hop)
    return Address(match[1].strip("[]"), int(match[2] or 24)) if match else None


def _get_service(postfix: Postfix, transport_setting: str) -> str:
    return postfix.get(transport_setting).partition(":")[0]


def _get_next_hops(postfix: Postfix) -> set[str]:
    return {postfix.get(name).partition(":")[2] for name in _get_lmtp_transports(postfix)}


def _get_lmtp_transports(postfix: Postfix) -> list[str]:
    """Return the names of the settings in `TRANSPORTS` that lead to lmtp(8)."""
    configured_names = (name for name in TRANSPORTS if name in postfix.as_written)
    return [name for name in configured_names if postfix.agent(postfix.get(name)) == "lmtp"]
