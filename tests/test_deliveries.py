"""Every gateway hands the filter the same delivery, and each recipient gets a verdict."""

import asyncio
import threading
from contextlib import contextmanager
from functools import partial

import pytest

from bayesmilter.delivery import Delivery
from bayesmilter.filter import Filter
from bayesmilter.gateways.admission import Admission
from bayesmilter.gateways.delivery_log import DeliveryLog
from bayesmilter.gateways.dispatcher import Dispatcher
from bayesmilter.gateways.milter import MilterConnection
from bayesmilter.gateways.proxy import ProxyConnection
from bayesmilter.gateways.services import Services
from bayesmilter.gateways.spamd import SpamdConnection
from bayesmilter.meters import Meters
from bayesmilter.settings import (
    Address,
    JunkSettings,
    MilterSettings,
    ProxySettings,
    Settings,
    SpamdSettings,
)
from tests import mail
from tests.kit import Smtp, exchange
from tests.servers.basics import HOST, free_port
from tests.servers.postfix import MODES, Postfix

RECIPIENTS = [b"anna@example.org", b"Bob+news@example.org"]


class RecordingFilter(Filter):
    def __init__(self, site):
        super().__init__(site.copy, site.people, site.directory, Settings())
        self.deliveries = []

    def judge_all(self, deliveries, explain=False):
        self.deliveries += deliveries
        return super().judge_all(deliveries, explain)


@contextmanager
def gateway(connection, settings, site):
    """Yields the deliveries that it hands over."""
    filter_, runner = RecordingFilter(site), asyncio.Runner()
    loop = runner.get_loop()
    dispatcher, meters = Dispatcher(filter_, Settings()), Meters()
    services = Services(dispatcher, site.learner, meters, DeliveryLog(meters), "X-Spam")
    factory = partial(connection, services, settings, Admission("test", settings))
    server = loop.run_until_complete(loop.create_server(factory, *settings.listen))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield filter_.deliveries
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        with runner:
            server.close()
            server.abort_clients()
            runner.run(server.wait_closed())


@pytest.mark.needs("postfix")
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("written", "client"), [("127.0.0.9", "127.0.0.9"), ("IPV6:2001:db8::9", "2001:db8::9")]
)
def test_through_postfix_a_delivery_has_the_envelope_and_the_client(
    site, sink, mode, written, client
):
    port = free_port()
    main = "inet_protocols = all\n" + f"smtpd_milters = inet:{HOST}:{port}\n" * (mode == "milter")
    with Postfix(mode, f"smtp:[{HOST}]:{sink.port}", main) as postfix:
        connection, settings = MilterConnection, MilterSettings(listen=Address(HOST, port))
        if mode != "milter":
            listen, next_hop = Address(HOST, postfix.proxy_port), Address(HOST, postfix.return_port)
            connection, settings = ProxyConnection, ProxySettings(listen=listen, next_hop=next_hop)
        with gateway(connection, settings, site) as deliveries, Smtp(postfix.port) as smtp:
            smtp.say(f"XCLIENT ADDR={written} LOGIN=kim".encode())
            smtp.say(b"EHLO client.example")
            lines = [b"rcpt to:<%s> NOTIFY=NEVER" % each for each in RECIPIENTS]
            smtp.send(mail.spam(), b"mail from:<Kim@sender.example> BODY=8BITMIME", lines)
            sink.take()
    [delivery] = deliveries
    assert delivery.raw.endswith(mail.spam())
    assert (delivery.sender, {*delivery.recipients}) == (b"Kim@sender.example", {*RECIPIENTS})
    assert (delivery.client, delivery.login) == (client, "kim" * (mode == "milter"))
    assert (delivery.may_reject, delivery.may_redirect) == (mode != "after-queue", True)


def test_spamds_user_is_the_recipient(site):
    settings = SpamdSettings(listen=Address(HOST, free_port()))
    with gateway(SpamdConnection, settings, site) as deliveries:
        request = b"CHECK SPAMC/1.5\r\nUser: anna\r\n\r\n" + mail.spam()
        exchange(settings.listen.port, request, finish=True)
    assert deliveries == [Delivery(mail.spam(), recipients=[b"anna"])]


def decide(site, raw, junk, recipients=(*RECIPIENTS, b"x@other.example"), **delivery):
    site.copy.refresh()
    filter_ = site.filter_with(Settings(junk=junk))
    return filter_.judge(Delivery(raw, recipients=recipients, **delivery))


def test_each_recipient_gets_a_verdict_and_the_mildest_is_shared(site):
    junk = JunkSettings(action="folder", domains=("example.org",))
    decision = decide(site, mail.spam(), junk, may_redirect=True)
    assert [(v.kind, v.action, v.address) for v in decision.by_recipient.values()] == [
        ("spam", "folder", b"anna+Junk@example.org"),
        ("spam", "header", b""),
        ("spam", "header", b""),
    ]
    assert decision.shared.action == "header"
    assert decide(site, mail.ham(), junk, may_redirect=True).redirections == {}


@pytest.mark.parametrize(
    ("action", "ability"), [("folder", "may_redirect"), ("reject", "may_reject")]
)
def test_a_gateway_is_never_told_to_do_what_it_cannot(site, action, ability):
    junk = JunkSettings(action=action, reject_odds=10)
    assert (
        decide(site, mail.spam(), junk, RECIPIENTS[:1], **{ability: True}).shared.action == action
    )
    assert decide(site, mail.spam(), junk).shared.action == "header"


def test_an_exempt_delivery_keeps_its_place_among_others(site):
    site.copy.refresh()
    deliveries = [Delivery(mail.spam(), login="anna"), Delivery(mail.ham()), Delivery(mail.spam())]
    decisions = site.filter_with(Settings()).judge_all(deliveries)
    assert [each.shared.kind for each in decisions] == ["exempt", "ham", "spam"]
    assert decisions[0].shared.header_fields("X-Spam") == []
