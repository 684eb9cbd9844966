"""With `action = "folder"`, spam goes to the same people as it would with no filter."""

import re

import pytest

from bayesmilter.servers.mailboxes import Mailboxes
from bayesmilter.settings import JunkSettings, Settings, SiteSettings
from tests import mail
from tests.kit import send
from tests.servers.basics import HOST, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.postfix import MODES, Postfix, age

pytestmark = pytest.mark.needs("postfix")

FROM = b"MAIL FROM:<kim@sender.example>"
FOLDER = '[junk]\naction = "folder"\n'
ALIASES = {
    "team@example.org": "anna@example.org",
    "team+support@example.org": "bob@example.org",
    "sales+eu@example.org": "bob@example.org",
    "someone@example.org": "someone@outside.example",
    "odd+junk@example.org": "bob@example.org",
    "kept@catchall.example": "kept@catchall.example",
    "@catchall.example": "bob@example.org",
}
EXTENDED = ["anna@example.org", "Bob@Example.org", "kept@catchall.example"]
ONLY_MARKED = [
    *(address for address in ALIASES if address[0] != "@" and address not in EXTENDED),
    "odd@example.org",
    "anna+news@example.org",
    "SRS0+ab=cd=outside.example=kim@example.org",
    "SRS0=ab=cd=outside.example=kim@example.org",
    "anyone@catchall.example",
    "postmaster@example.org",
    "far@relayed.example",
]


def site_with_aliases(sink):
    entries = ", ".join(f"{{ {key} = {value} }}" for key, value in ALIASES.items())
    return (
        f"virtual_alias_maps = inline:{{ {entries} }}\nrelay_domains = relayed.example\n"
        "virtual_mailbox_domains = example.org, catchall.example\n"
        f"virtual_transport = lmtp:inet:[{HOST}]:{sink.port}\n"
    )


@pytest.mark.parametrize("mode", MODES)
def test_only_a_plain_mailboxs_address_is_extended(mode, sink, trained_url):
    def arrival(port, address):
        recipient = f"RCPT TO:<{address}> NOTIFY=FAILURE ORCPT=rfc822;old@example.org"
        assert send(port, mail.spam(), FROM, [recipient.encode()]).startswith(b"250"), address
        return sink.take()

    with (
        Postfix(mode, f"smtp:[{HOST}]:{sink.port}", site_with_aliases(sink)) as postfix,
        Daemon(postfix.filter_settings(mode) + FOLDER + postfix.site_settings(), trained_url),
    ):
        for address in EXTENDED + ONLY_MARKED:
            filtered, plain = (
                arrival(port, address) for port in (postfix.port, postfix.plain_port)
            )
            extension = b"+Junk@" if address in EXTENDED else b"@"
            assert filtered.commands[1:] == [plain.commands[1].replace(b"@", extension, 1)]
            assert mail.verdict_of(filtered.raw) == "spam"
        assert "status=bounced" not in postfix.log


def test_the_proxy_falls_back_if_the_next_hop_refuses_and_keeps_to_its_domains(sink, trained_url):
    sink.answer = lambda line: b"bob+Junk" in line and b"550 5.1.1 Unknown user"
    addresses = b"anna@example.org", b"bob@example.org", b"kept@catchall.example"
    recipients = [b"RCPT TO:<%s> NOTIFY=NEVER ORCPT=rfc822;a@b" % each for each in addresses]
    sender = FROM + b" RET=HDRS"
    with Postfix(None, "discard:", site_with_aliases(sink)) as postfix:
        settings = proxy_table(postfix.proxy_port, sink.port) + postfix.site_settings()
        with Daemon(settings + FOLDER + 'domains = ["Example.org"]', trained_url) as daemon:
            for raw in (mail.spam(), mail.ham()):
                send(postfix.proxy_port, raw, sender, recipients)
            wait_for(lambda: re.findall(r"action=(\w+)", daemon.log) == ["folder", "header"])
    assert sink.take().commands == [
        sender,
        recipients[0].replace(b"anna", b"anna+Junk"),
        *recipients[1:],
    ]
    assert sink.take().commands == [sender, *recipients]


@pytest.mark.parametrize(
    ("main", "is_plain"),
    [
        ("", True),
        ("mailbox_transport = lmtp:unix:private/dovecot", True),
        ("mydestination = inline:{example.org=1}", True),
        ("alias_maps = inline:{anna=someone@outside.example}", False),
        ("mailbox_transport = smtp:[store.example]", False),
        ("mailbox_transport_maps = inline:{anna=smtp:[store.example]}", False),
        ("propagate_unmatched_extensions = forward", False),
        ("luser_relay = $local@old.example", False),
        ("transport_maps = inline:{.org=smtp:[old.example]}", False),
        ("recipient_canonical_maps = inline:{anna=a.smith}", False),
        ("virtual_alias_maps = regexp:{ {/^anna@/ anna@example.org} }", False),
        ("virtual_alias_maps = hash:/no/such/table", False),
        ("recipient_delimiter =", False),
        ("recipient_delimiter = +n", False),
    ],
)
def test_local_delivery_qualifies_unless_something_could_pass_the_extension_on(
    tmp_path, main, is_plain
):
    usual = "compatibility_level = 3.6\nmydestination = example.org\nalias_maps =\n"
    (tmp_path / "main.cf").write_text(f"{usual}recipient_delimiter = +\n{main}\n")
    agents = ("local", "lmtp", "smtp")
    (tmp_path / "master.cf").write_text("".join(f"{n} unix - - n - - {n}\n" for n in agents))
    age(tmp_path)
    settings = Settings(junk=JunkSettings(action="folder"), site=SiteSettings(postfix=tmp_path))
    assert bool(Mailboxes(settings).plain([b"anna@example.org"])) == is_plain
