"""`doctor`: try everything that the configuration names, and say what to change."""

import dataclasses
import os
from argparse import Namespace
from collections.abc import Iterator

from bayesmilter.cli.common import open_site
from bayesmilter.doctor import daemon_checks, mailbox_checks, postfix_checks, probe, verifier_checks
from bayesmilter.doctor.corruption import find_corruption
from bayesmilter.doctor.findings import Check, report
from bayesmilter.model import notices
from bayesmilter.servers.postfix import Postfix
from bayesmilter.site import Site
from bayesmilter.store.history_contract import TABLES


def doctor(arguments: Namespace) -> int:
    with open_site(arguments) as site:
        healthy = [report(name, check) for name, check in _checks(site, arguments)]
    return os.EX_OK if all(healthy) else os.EX_CONFIG


def _checks(site: Site, arguments: Namespace) -> Iterator[tuple[str, Check]]:
    settings = site.settings
    servers = dataclasses.replace(
        settings.site,
        postfix=arguments.postfix or settings.site.postfix,
        dovecot=arguments.dovecot_config or settings.site.dovecot,
    )
    settings = dataclasses.replace(settings, site=servers)
    postfix = Postfix.find(servers.postfix)
    yield "store", _store(site)
    # First, as a connection starts a daemon that systemd has a socket for.
    if settings.needs_daemon:
        yield "daemon", daemon_checks.daemon(settings, site.store.name, daemon_checks.ask(settings))
    for name, listener in settings.listeners.items():
        yield name, daemon_checks.listener(name, listener.listen)
    if settings.metrics:
        yield "metrics", daemon_checks.listener("metrics", settings.metrics.listen)
    if settings.console:
        yield "console", daemon_checks.console(settings.console)
    if settings.history:
        yield "history", _history(site)
    if settings.proxy:
        yield "next hop", daemon_checks.next_hop(settings.proxy)
    if settings.lmtp:
        yield "mail store", daemon_checks.next_hop(settings.lmtp)
    has_postfix_listener = settings.proxy or settings.milter or settings.lmtp
    if has_postfix_listener:
        yield "Postfix", postfix_checks.mistakes(postfix, settings)
        yield "Junk rule", mailbox_checks.junk_rule(settings, postfix)
    for number, table in enumerate(settings.imap, 1):
        yield f"IMAP {number}, {table.host}", mailbox_checks.imap(table)
    if arguments.send:
        yield "test message", probe.send(settings, postfix, arguments.send, arguments.user)
    # Last, because the test message can be the first on which the daemon sees a result.
    if has_postfix_listener and settings.site.authserv_id:
        yield "verifier", verifier_checks.check_verifier(postfix, settings)


def _history(site: Site) -> Check:
    store, settings = site.store.history, site.history.settings
    if store.room() < 0:
        yield "the store is so full that the history is cut to leave room for lessons; give it more"
    size = sum(map(store.size, TABLES)) / 1e6
    first = site.history.first_time()
    reach = f"it goes back to {notices.iso_time(first)}" if first else "it is empty"
    return f"{reach}, in {size:.1f} of {settings.max_megabytes:g} MB"


def _store(site: Site) -> Check:
    yield from site.store.risks()
    yield from find_corruption(site)
    _, head = site.writer.head()
    yield from site.warnings(head)
    return site.store.name
