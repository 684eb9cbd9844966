"""Find the mistakes in Postfix's settings that concern us, by asking `postconf`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from bayesmilter.doctor.findings import RUN_SETUP, Check, NotTried
from bayesmilter.installer import lmtp_route
from bayesmilter.installer.steps import text_of
from bayesmilter.servers.postfix import Postfix
from bayesmilter.settings import Address, LmtpSettings, MilterSettings, ProxySettings, Settings

_ADDED_BYTES = 2000  # room for our fields and a second Received
MILTER_ADDRESS = re.compile(r"(?:inet|unix):[^\s,}]+")


def mistakes(postfix: Postfix | None, settings: Settings) -> Check:
    if not postfix:
        raise NotTried("it is not set up on this host; --postfix names its folder")
    if settings.proxy:
        yield from _proxy_mistakes(postfix, settings.proxy)
    elif any("bayesmilter" in postfix.get("content_filter", each) for each in postfix.servers()):
        yield f"it sends mail to the proxy, which is not configured; {RUN_SETUP}"
    if settings.milter:
        yield from _milter_mistakes(postfix, settings.milter)
    yield from _lmtp_mistakes(postfix, settings.lmtp)
    delimiter = settings.junk.delimiter
    if settings.uses_folder_action and delimiter not in postfix.get("recipient_delimiter"):
        yield f"it would not understand Junk addresses; set recipient_delimiter = {delimiter}"
    if not os.geteuid() and not postfix.is_running():  # only root may ask
        yield "it is not running; start it"
    return None


def _lmtp_mistakes(postfix: Postfix, lmtp: LmtpSettings | None) -> Iterator[str]:
    routes = [postfix.get(name) for name in lmtp_route.TRANSPORTS]
    for table in re.findall(r"regexp:([^,}\s]+)", postfix.get("mailbox_transport_maps")):
        routes += re.findall(r"(?m)(?:inet|unix):\S+$", text_of(Path(table)) or "")
    is_reached = any(matches_address(route, (lmtp or LmtpSettings()).listen) for route in routes)
    if lmtp and not is_reached:
        yield f"no transport leads to the LMTP proxy at {lmtp.listen}; {RUN_SETUP}"
    elif not lmtp and (is_reached or postfix.as_written.get(lmtp_route.PARAMETER)):
        yield f"it delivers through the LMTP proxy, which is not configured; {RUN_SETUP}"


def _proxy_mistakes(postfix: Postfix, proxy: ProxySettings) -> Iterator[str]:
    feeders = [
        (service, name)
        for service in postfix.servers()
        for name in ("smtpd_proxy_filter", "content_filter")
        if matches_address(postfix.get(name, service), proxy.listen)
    ]
    if not feeders:
        yield f"Postfix sends no mail to the proxy at {proxy.listen}; {RUN_SETUP}"
    sizes = [postfix.size_limit(service) for service, _ in feeders]
    returns = [
        service
        for service in postfix.servers()
        if matches_address(service.rpartition("/")[0], proxy.next_hop)
    ]
    for service in returns:
        if postfix.size_limit(service) < max(sizes, default=0) + _ADDED_BYTES:
            yield (
                f"{service} would refuse a message that our headers push over its size limit; "
                "give it and its cleanup service -o message_size_limit=0"
            )
    for service, name in feeders:
        if service in returns:
            yield f"mail loops: {service} sends filtered mail back to us; give it -o {name}="
        elif name == "content_filter":
            transport = postfix.get(name, service).partition(":")[0] + "/unix"
            for setting, value in (
                ("smtp_line_length_limit", "0"),
                ("disable_mime_output_conversion", "yes"),
            ):
                if postfix.get(setting, transport) != value:
                    yield f"{transport} would break DKIM; give it -o {setting}={value}"
            if postfix.get("smtp_bind_address", transport) not in ("", proxy.listen.host):
                yield f"{transport} is refused; give it -o smtp_bind_address={proxy.listen.host}"
    for service in returns if feeders else ():
        has_milters = postfix.get("smtpd_milters", service) and "no_milters" not in postfix.get(
            "receive_override_options", service
        )
        if has_milters and postfix.get("smtpd_authorized_xforward_hosts", service):
            yield f"the milters at {service} take outsiders for local, and may sign; {RUN_SETUP}"


def _milter_mistakes(postfix: Postfix, milter: MilterSettings) -> Iterator[str]:
    queue = postfix.get("queue_directory")
    ours = milter.listen
    is_reached = False
    for service in postfix.entrances():
        if postfix.get("smtpd_proxy_filter", service):
            yield f"{service} has an smtpd_proxy_filter, so its milters see no mail; {RUN_SETUP}"
        is_chrooted = postfix.services[service][4] == "y"
        for written in MILTER_ADDRESS.findall(postfix.get("smtpd_milters", service)):
            if not (ours.is_unix and written.startswith("unix:")):
                is_reached |= matches_address(written, ours)
                continue
            path = written.removeprefix("unix:")
            if os.path.join(queue, path.lstrip("/") if is_chrooted else path) == ours.host:
                is_reached = True
            elif path == ours.host:
                is_reached = True
                yield (
                    f"{service} is chrooted and cannot see {path}; put the socket under {queue}, "
                    "and give Postfix its path from there"
                )
    if not is_reached:
        yield f"smtpd_milters does not lead to the milter at {ours}; {RUN_SETUP}"


def matches_address(written: str, address: Address) -> bool:
    if address.is_unix:
        return os.path.basename(written) == os.path.basename(address.host)
    return written.rpartition(":")[2] == str(address.port)
