"""Mail through a real Postfix, in each mode, with the shipped lines."""

import re
import subprocess
from contextlib import contextmanager

import dkim
import pytest

from bayesmilter.lesson import HAM
from tests import mail
from tests.kit import Smtp, send
from tests.servers.basics import HOST, free_port, program, wait_for
from tests.servers.daemon import Daemon
from tests.servers.opendkim import OpenDkim
from tests.servers.postfix import MODES, Postfix, as_sent

pytestmark = pytest.mark.needs("postfix")

FROM = b"MAIL FROM:<kim@sender.example>"


@contextmanager
def filtered(mode, sink, store, settings="", main=""):
    with Postfix(mode, f"smtp:[{HOST}]:{sink.port}", main) as postfix:
        postfix.mode = mode
        with Daemon(postfix.filter_settings(mode) + settings, store) as postfix.daemon:
            yield postfix


@pytest.fixture(scope="module", params=MODES)
def postfix(request, shared_sink, trained_url):
    with filtered(
        request.param, shared_sink, trained_url, main="message_size_limit = 2000000\n"
    ) as running:
        yield running


@pytest.mark.parametrize(
    ("raw", "verdict"),
    [
        (mail.spam(), "spam"),
        (mail.compose(mail.text(HAM, "reply"), "Re: ***SPAM*** hi"), "ham"),
        (mail.spam(headers=f"X-Long: {'y' * 5000}\r\n") + b"x" * 1_000_000 + b"\r\n", "spam"),
        (mail.ham().replace(b"Subject: ", b"Subject: \xa6") + b"\xe4\xff\r\n", "ham"),
        (mail.ham() + b".\r\n..\r\n.a\r\nbare\rCR\r.\r\nbare\nLF\r\n", "ham"),
    ],
    ids=["spam", "case 29", "case 21", "case 23", "case 22"],
)
def test_mail_arrives_as_it_does_with_no_filter(postfix, sink, raw, verdict):
    envelope = (
        b"MAIL FROM:<> BODY=8BITMIME RET=HDRS ENVID=Ab",
        [b"RCPT TO:<anna@example.org> NOTIFY=FAILURE ORCPT=rfc822;Old@example.org"],
    )
    arrived = []
    for port in (postfix.port, postfix.plain_port):
        assert send(port, raw, *envelope).startswith(b"250")
        arrived.append(sink.take())
    assert mail.verdict_of(arrived[0].raw) == verdict
    assert as_sent(arrived[0].raw) == as_sent(arrived[1].raw)
    assert [re.sub(rb" SIZE=\d+", b"", line) for line in arrived[0].commands] == [
        re.sub(rb" SIZE=\d+", b"", line) for line in arrived[1].commands
    ]


def test_every_gateway_gives_the_score_that_the_mailbox_copy_gets(postfix, sink, site):
    send(postfix.port, mail.spam())
    delivered = sink.take().raw
    assert mail.score_of(delivered) == round(site.judge(delivered).score, 1)


def test_case_20_a_simple_dkim_signature_still_verifies(postfix, sink, dkim_key):
    raw = (
        mail.ham(headers="References:\r\n\t<a@b>   \r\n    <c@d>\r\n")
        + b"w" * 3000
        + b" \xc3\xa4\r\n\r\n"
    )
    signed = dkim_key.sign(raw, b"sender.example", canonicalize=(b"simple", b"simple"))
    send(postfix.port, signed, FROM + b" BODY=8BITMIME")
    assert dkim.verify(sink.take().raw, dnsfunc=dkim_key.look_up)


def test_case_24_utf8_addresses(postfix, sink):
    send(postfix.port, mail.ham(), "MAIL FROM:<jörg@sender.example> SMTPUTF8".encode())
    assert re.match("MAIL FROM:<jörg@sender.example>.* SMTPUTF8", sink.take().commands[0].decode())


def test_case_25_forged_headers_are_removed_from_each_message_of_a_session(postfix, sink):
    forged = "x-spam: No\r\nX-SPAM: No\r\nX-Spam: No,\r\n\tfolded\r\n"
    forged += "X-Spam-Flag: YES\r\nX-Spam-Status: No\r\n"
    with Smtp(postfix.port) as client:
        for make in (mail.spam, mail.ham):
            client.send(make(headers=forged))
            delivered = sink.take().raw
            assert as_sent(delivered) == make()
            assert re.findall(rb"(?i)x-spam: (\w+)", delivered) == [
                b"Yes" if make is mail.spam else b"No"
            ]


def test_a_message_just_under_the_size_limit_is_not_pushed_over_it(postfix, sink):
    def of_size(size):
        return mail.ham() + (b"x" * 98 + b"\r\n") * (size // 100)

    size = next(
        s for s in range(1_999_500, 0, -100) if send(postfix.port, of_size(s)).startswith(b"250")
    )
    assert as_sent(sink.take().raw) == of_size(size)
    assert size > 1_997_000


def test_the_log_has_one_line_with_the_queue_id_and_none_of_the_mail(postfix, sink):
    queue_id = send(postfix.port, mail.compose("xylophone", "marmalade")).split()[-1].decode()
    sink.take()
    [line] = wait_for(
        lambda: [line for line in postfix.daemon.log.splitlines() if queue_id in line]
    )
    assert re.fullmatch(
        r"queue_id=\w+ gateway=\w+ verdict=\w+ score=\S+ action=header ms=\S+( reply=250)? "
        "reason=words",
        line,
    )
    assert not re.search("xylophone|marmalade|anna", postfix.daemon.log)


def test_doctor_passes_the_shipped_lines(postfix):
    assert b"PROBLEM" not in postfix.daemon.run("doctor", "--postfix", postfix.etc).stdout


@pytest.mark.parametrize("mode", MODES)
def test_reject_never_bounces_and_a_stopped_filter_loses_nothing(mode, sink, trained_url):
    with filtered(
        mode, sink, trained_url, '[junk]\naction = "reject"\nreject_odds = 10'
    ) as postfix:
        reply = send(postfix.port, mail.spam())
        if mode == "after-queue":
            assert mail.verdict_of(sink.take().raw) == "spam"
        else:
            assert reply.startswith(b"550 5.7.1")
        postfix.daemon.stop()
        reply = send(postfix.port, mail.ham())
        postfix.daemon.start()
        if mode == "before-queue":
            assert reply.startswith(b"451")
        else:
            assert as_sent(sink.take().raw) == mail.ham()
        assert "status=bounced" not in postfix.log


def test_the_milter_does_not_reject_mail_that_is_already_queued(sink, trained_url):
    settings = '[junk]\naction = "reject"\nreject_odds = 10'
    with filtered(
        "milter", sink, trained_url, settings, "non_smtpd_milters = $smtpd_milters\n"
    ) as postfix:
        submit = [
            program("sendmail"),
            "-C",
            postfix.etc,
            "-f",
            "kim@sender.example",
            "anna@example.org",
        ]
        subprocess.run(submit, input=mail.spam(), check=True)
        delivered = sink.take()
        assert mail.verdict_of(delivered.raw) == "spam"
        assert b"kim@" in delivered.commands[0]


def test_authenticated_mail_is_not_marked_and_can_be_learned(sink, site):
    with (
        filtered("milter", sink, site.url, "learn_authenticated = true") as postfix,
        Smtp(postfix.port) as client,
    ):
        client.say(b"XCLIENT LOGIN=anna")
        client.say(b"EHLO client.example")
        client.send(mail.spam(headers="X-Spam: Yes\r\n"))
        assert b"X-Spam" not in sink.take().raw
        [vote] = wait_for(lambda: site.votes("anna"))
        assert vote.label == HAM


@pytest.mark.needs("opendkim")
@pytest.mark.parametrize("mode", MODES)
def test_opendkim_signs_the_sites_mail_and_not_an_outsiders(mode, sink, trained_url, dkim_key):
    ours = free_port()
    settings = f'[milter]\nlisten = "{HOST}:{ours}"'
    raw = mail.spam(headers="Date: Sat, 2 Jan 2027 10:00:00 +0000\r\n")
    forged = b"\tby mx.example.org (Postfix) with ESMTPA\r\n" + raw
    with OpenDkim(dkim_key) as theirs:
        milters = f"smtpd_milters = {theirs.address}" + f", inet:{HOST}:{ours}" * (mode == "milter")
        with (
            Postfix(mode, f"smtp:[{HOST}]:{sink.port}", milters + "\n") as postfix,
            Daemon(settings if mode == "milter" else postfix.filter_settings(mode), trained_url),
        ):
            for client, sent, is_signed in (
                (b"ADDR=192.0.2.9 NAME=mail.outside.example", raw, False),
                (b"ADDR=192.0.2.9 NAME=[UNAVAILABLE]", forged, False),
                (b"ADDR=127.0.0.1", raw, True),
                (b"ADDR=192.0.2.9 LOGIN=kim", raw, True),
            ):
                with Smtp(postfix.port) as smtp:
                    smtp.say(b"XCLIENT " + client)
                    smtp.say(b"EHLO client.example")
                    assert smtp.send(sent).startswith(b"250")
                delivered = sink.take().raw
                assert (b"DKIM-Signature" in delivered) == is_signed, client
                if is_signed:
                    assert dkim.verify(delivered, dnsfunc=dkim_key.look_up)
                elif sent == raw:
                    assert b"Authentication-Results" in delivered
                    assert mail.verdict_of(delivered) == "spam"


def test_after_the_queue_the_sites_smtp_client_settings_do_not_reach_the_filter(sink, trained_url):
    main = (
        "inet_interfaces = all\nsmtp_bind_address = 127.0.0.7\n"
        "smtp_header_checks = static:{PREPEND X-Outbound: 1}\n"
    )
    with filtered("after-queue", sink, trained_url, 'allow = ["127.0.0.1"]', main) as postfix:
        send(postfix.port, mail.compose("text"))
        assert b"X-Outbound: 1\r\nX-Outbound" not in sink.take().raw
        assert "deferred" not in postfix.log


@pytest.mark.parametrize("mode", ["milter", "before-queue"])
def test_postmaster_is_never_refused(mode, sink, trained_url):
    with filtered(
        mode, sink, trained_url, '[junk]\naction = "reject"\nreject_odds = 10'
    ) as postfix:
        for to, code in (("PostMaster", b"250"), ("abuse+x", b"250"), ("postmasters", b"550")):
            recipients = [b"RCPT TO:<anna@example.org>", f"RCPT TO:<{to}@example.org>".encode()]
            assert send(postfix.port, mail.spam(), FROM, recipients).startswith(code)
        assert mail.verdict_of(sink.take().raw) == "spam"
        wait_for(lambda: sink.deliveries)
