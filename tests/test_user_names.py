"""A list can be created only for a user who exists, as far as that can be known."""

import pytest

from bayesmilter.cli.main import main
from tests.kit import Site
from tests.senders import ANNA, BEN, KIM
from tests.servers.dovecot import Dovecot
from tests.servers.postfix import age
from tests.test_console import Console

MAIN_CF = """\
compatibility_level = 3.6
myhostname = mx.example.org
mydestination = local.example
alias_maps =
local_recipient_maps = inline:{carla=ok}
virtual_mailbox_domains = example.org
virtual_mailbox_maps = inline:{anna@example.org=ok, ben@example.org=ok}
relay_domains = relayed.example
virtual_alias_maps = inline:{
  a.smith@example.org=anna@example.org, {sales@example.org = anna@example.org, ben@example.org} }
"""


@pytest.fixture
def run_command(site, tmp_path, capsys):
    """A function that runs a command and returns its exit status and its output."""
    (tmp_path / "config.toml").touch()

    def run(*arguments):
        status = main(["--config", f"{tmp_path}/config.toml", "--store", site.url, *arguments])
        return status, "".join(capsys.readouterr())

    return run


def configure_postfix(tmp_path, main_cf="", site_settings=""):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/master.cf").write_text("lmtp unix - - y - - lmtp\n")
    (tmp_path / "etc/main.cf").write_text(MAIN_CF + main_cf)
    age(tmp_path / "etc")
    (tmp_path / "config.toml").write_text(f'[site]\npostfix = "{tmp_path}/etc"\n{site_settings}')


def get_accepted_users(run_command, *users):
    return [user for user in users if run_command("block", "--user", user, KIM)[0] == 0]


@pytest.mark.parametrize(
    "user", ["@acme.example", "anna@", "the whole site", "anna,ben", "a@b@c", "*@example.org"]
)
def test_a_malformed_user_is_refused_but_its_entries_can_be_removed(site, run_command, user):
    status, output = run_command("allow", "--user", user, KIM)
    assert (status, repr(user) in output, site.records()) == (64, True, {})

    for owner in ("", user):
        site.edit_list(owner, [KIM], "allow", remove=False)
    assert run_command("allow", "--user", user) == (0, f"{KIM}\n")
    assert "is removed" in run_command("allow", "--user", user, "--remove", KIM)[1]
    assert (len(site.records()), run_command("allow")) == (1, (0, f"{KIM}\n"))


def test_a_pasted_address_is_normalized(site, run_command):
    assert run_command("block", "--user", "\ufeff<mailto:Anna@Example.org>", KIM)[0] == 0
    assert site.learner.people.entries(ANNA) == {KIM: "block"}


def test_the_console_refuses_the_same_users(site, tmp_path):
    console = Console(site.url, tmp_path)
    console.log_in()
    fields = {"entries": KIM, "person": "@acme.example", "ruling": "block"}
    response = console.post("/lists", **fields)
    assert (response.status_code, "is a domain" in response.text, site.records()) == (400, True, {})
    site.edit_list("@acme.example", [KIM], "block", remove=False)
    assert "is removed" in console.post("/lists", **fields, remove="yes").text


@pytest.mark.needs("postfix")
def test_postfixs_tables_decide_who_exists(tmp_path, run_command):
    configure_postfix(tmp_path)
    real_users = [ANNA, "a.smith@example.org", "carla", "Carla@local.example", "x@relayed.example"]
    unknown_users = ["ana@example.org", "anna@exmaple.org", "emil", "example.org"]
    assert get_accepted_users(run_command, *real_users, *unknown_users) == real_users
    status, output = run_command("block", "--user", "sales@example.org", KIM)
    assert (status, f"is an alias for {ANNA}, {BEN}" in output) == (64, True)


@pytest.mark.needs("postfix")
@pytest.mark.parametrize(
    ("main_cf", "expected"),
    [
        ("virtual_mailbox_maps = regexp:DIRECTORY/mailboxes\n", [ANNA]),
        ("virtual_mailbox_maps = hash:DIRECTORY/missing\n", [ANNA, "emil@example.org"]),
        ("virtual_mailbox_maps =\n", [ANNA, "emil@example.org"]),
    ],
    ids=["cannot be listed", "cannot be read", "no table"],
)
def test_a_real_user_is_accepted_whatever_the_table(tmp_path, run_command, main_cf, expected):
    (tmp_path / "mailboxes").write_text("/^anna@/ ok\n")
    configure_postfix(tmp_path, main_cf.replace("DIRECTORY", str(tmp_path)))
    assert get_accepted_users(run_command, ANNA, "emil@example.org") == expected


@pytest.mark.needs("postfix", "dovecot")
def test_dovecot_decides_where_postfix_has_no_table(tmp_path, run_command):
    main_cf = "mydestination =\nrelay_domains =\nvirtual_mailbox_maps =\nvirtual_transport = lmtp\n"
    with Dovecot() as dovecot:
        dovecot.stop()
        static_userdb = "allow_all_users=yes"
        config = dovecot.file.read_text()
        start = config.rindex("userdb {", 0, config.index(static_userdb))
        dovecot.file.write_text(config[:start] + config[config.index("}\n", start) + 2 :])
        configure_postfix(
            tmp_path, main_cf + "virtual_alias_maps =\n", f'dovecot = "{dovecot.file}"'
        )
        assert get_accepted_users(run_command, ANNA, BEN) == [ANNA, BEN]  # Dovecot is stopped
        dovecot.start()
        assert get_accepted_users(run_command, ANNA, "anna", "emil@example.org") == [ANNA, "anna"]


def test_a_domain_is_never_a_name_of_the_sites_list(site):
    site = Site(site.url, tables='[site]\nlogin_domains = ["example.org"]')
    assert "" not in site.directory().person("@example.org").all_names
