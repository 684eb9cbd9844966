"""main.cf and master.cf with our lines, or without them."""

import re
from pathlib import Path

from bayesmilter.errors import ConfigError
from bayesmilter.gateways.milter_wire import BORDER_MACRO, BORDER_RESTRICTION, SPACER_RESTRICTION
from bayesmilter.installer import lmtp_route, shipped
from bayesmilter.installer.postfix_draft import Files, PostfixDraft, open_draft, read_files
from bayesmilter.servers.postfix import Postfix, items
from bayesmilter.settings import Address, MilterSettings, ProxySettings, Settings

_ENTRY = "bayesmilter_milter"  # a parameter of its own, which several lists can refer to
_BORDER = BORDER_MACRO.strip("{}")  # likewise, and the macro's name
_BORDER_RESTRICTIONS = re.compile(
    "|".join(map(re.escape, (BORDER_RESTRICTION, SPACER_RESTRICTION)))
)
_SHARED_LISTS = (
    "smtpd_milters",
    "mailbox_transport_maps",
    "smtpd_data_restrictions",
    "milter_macro_defaults",
)
_FILTER_SETTINGS = {"before-queue": "smtpd_proxy_filter", "after-queue": "content_filter"}
_NO_MAPPINGS = "no_address_mappings"


def without_us(files: Files, settings: Settings) -> Files:
    """Also takes out lines that were copied in by hand."""
    with open_draft(files) as postfix:
        written = postfix.as_written
        returns = [
            key.rpartition("/")[0] for key, v in written.items() if v == "bayesmilter-cleanup"
        ]
        ours = [*returns, *(name for name in postfix.services if name.startswith("bayesmilter"))]
        # Other filters use port 10025 too, so it is ours only beside our return port.
        proxy = str((settings.proxy or ProxySettings()).listen) if returns else None
        marks = ["bayesmilter", *([f"inet:{settings.milter.listen}"] if settings.milter else [])]
        for key, value in written.items():
            service, _, name = key.rpartition("/")
            listed = items(_BORDER_RESTRICTIONS.sub("bayesmilter", value))
            theirs = [item for item in listed if not any(mark in item for mark in marks)]
            if name in _SHARED_LISTS and theirs != listed:
                if theirs or service:  # a service's empty list overrides main.cf
                    postfix.set_list(key, theirs)
                else:
                    postfix.remove_setting(key)
            elif key in lmtp_route.TRANSPORTS:
                if (restored := lmtp_route.restored(value, settings.lmtp)) != value:
                    postfix.set_list(key, [restored])
            elif name.startswith("bayesmilter") or (name, value) == ("smtpd_proxy_filter", proxy):
                postfix.remove_setting(key)
            elif name == "content_filter" and value.startswith("bayesmilter:"):
                postfix.remove_setting(key)
                options = f"{service}/receive_override_options".lstrip("/")
                if remaining := [o for o in items(written.get(options, "")) if o != _NO_MAPPINGS]:
                    postfix.set_list(options, remaining)
                else:
                    postfix.remove_setting(options)
        if ours:
            postfix.apply_edit("-MX", *ours)
        comments = {
            line
            for path in (shipped.SHIPPED / "config/postfix").glob("*/*.cf")
            for line in path.read_text().splitlines()
            if line.startswith("#")
        }
        return {
            name: "".join(line for line in text.splitlines(True) if line.strip() not in comments)
            for name, text in read_files(postfix).items()
        }


def with_us(files: Files, mode: str, settings: Settings, user_table: Path | None) -> Files:
    """`user_table` selects the system users whose mail goes to Dovecot."""
    with open_draft(files) as postfix:
        if settings.milter:
            _add_milter(postfix, settings.milter)
        elif settings.proxy:
            _add_proxy(postfix, mode, settings.proxy)
        if settings.site.authserv_id:
            _add_border(postfix, mode, settings)
        if settings.lmtp:
            lmtp_route.add_route(postfix, settings, user_table)
        return read_files(postfix)


def lines_for(mode: str, postfix: Postfix | None) -> tuple[str, str]:
    """The shipped file's name and text, to be copied in by hand."""
    [path] = (shipped.SHIPPED / "config/postfix" / mode).iterdir()
    theirs = items(postfix.as_written.get("smtpd_milters", "")) if postfix else []
    before = "".join(f"{item}, " for item in theirs if "bayesmilter" not in item)
    return path.name, path.read_text().replace("\nsmtpd_milters = ", f"\nsmtpd_milters = {before}")


def _add_milter(postfix: PostfixDraft, milter: MilterSettings) -> None:
    queue = postfix.get("queue_directory") + "/"
    address = milter.listen
    place = f"unix:{address.host.removeprefix(queue)}" if address.is_unix else f"inet:{address}"
    written = postfix.as_written
    for service in postfix.entrances():
        if postfix.get("smtpd_proxy_filter", service):
            raise ConfigError(f"{service} has an smtpd_proxy_filter, so milters there see no mail")
    postfix.set_list(_ENTRY, [f"{{ {place}, default_action=accept }}"])
    for key in ("smtpd_milters", *(f"{each}/smtpd_milters" for each in postfix.entrances())):
        theirs = written.get(key)
        if key == "smtpd_milters" or (theirs is not None and "$smtpd_milters" not in theirs):
            postfix.set_list(key, [*items(theirs or ""), f"${_ENTRY}"])


def _add_border(postfix: PostfixDraft, mode: str, settings: Settings) -> None:
    """Have smtpd prepend the headers that separate a verifier's results from the sender's."""
    written, entrances = postfix.as_written, postfix.entrances()
    scanned_services = entrances
    restrictions, item_by_list = [SPACER_RESTRICTION], {"smtpd_data_restrictions": f"${_BORDER}"}
    if settings.milter:
        restrictions.append(BORDER_RESTRICTION)
        item_by_list["milter_macro_defaults"] = f"{_BORDER}=1"
        scanned_services = [*entrances, *filter(postfix.inherits_milters, postfix.servers())]
    elif settings.proxy and mode == "before-queue":  # the verifier runs at the return port
        if settings.lmtp:
            postfix.set_list(_BORDER, restrictions)
            key = f"{settings.proxy.next_hop}/inet/smtpd_data_restrictions"
            postfix.set_list(key, [f"${_BORDER}"])
        return
    postfix.set_list(_BORDER, restrictions)
    for name, item in item_by_list.items():
        for key in (name, *(f"{service}/{name}" for service in scanned_services)):
            if key == name or key in written:  # first in the list, as a `permit` would end it
                postfix.set_list(key, [item, *items(written.get(key, ""))])
    for service in postfix.servers():
        if service not in scanned_services:  # nothing would remove the headers from its mail
            postfix.set_list(f"{service}/{_BORDER}", [])


def _add_proxy(postfix: PostfixDraft, mode: str, proxy: ProxySettings) -> None:
    if proxy.listen.is_unix or proxy.next_hop.is_unix:
        raise ConfigError("setup connects a proxy over TCP only; edit master.cf by hand")
    for service in postfix.services:
        if re.fullmatch(rf"(.*:)?({proxy.listen.port}|{proxy.next_hop.port})/inet", service):
            raise ConfigError(f"master.cf has {service} already; give [proxy] other ports")
    if not postfix.entrances():
        raise ConfigError("master.cf has no SMTP server that takes mail from outside; add one")
    value = str(proxy.listen) if mode == "before-queue" else _transport(proxy.listen)
    for service in postfix.entrances():
        for name in _FILTER_SETTINGS.values():
            if theirs := postfix.get(name, service):
                raise ConfigError(f"{service} has {name} = {theirs} already; use `setup milter`")
        postfix.set_list(f"{service}/{_FILTER_SETTINGS[mode]}", [value])
        if mode == "after-queue":
            theirs = postfix.get("receive_override_options", service)
            postfix.set_list(f"{service}/receive_override_options", [*items(theirs), _NO_MAPPINGS])
    services = lines_for(mode, None)[1].partition("\n\n")[2]
    services = services.replace(str(ProxySettings().next_hop), str(proxy.next_hop))
    master = read_files(postfix)["master.cf"].removesuffix("\n")
    postfix.write_files({"master.cf": f"{master}\n{services}"})


def _transport(address: Address) -> str:
    return f"bayesmilter:[{address.host}]:{address.port}"
