"""The configuration file, and `doctor`'s view of a set-up."""

import json
import os
import re

import pytest

from bayesmilter import config
from bayesmilter.errors import ConfigError
from bayesmilter.store import open_store
from docs import make_configuration
from tests.kit import Site
from tests.servers.basics import CONFIG, HOST, ROOT
from tests.servers.daemon import Daemon, run
from tests.servers.postfix import Postfix


def load(tmp_path, text):
    path = tmp_path / "bayesmilter.toml"
    path.write_bytes(text.encode())
    return config.load(path)


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/configuration.md").read_text() == make_configuration.page()


def test_the_examples_comments_are_valid_settings_too(tmp_path):
    lines = (CONFIG / "bayesmilter.toml").read_text().splitlines()
    settings = load(tmp_path, "\n".join(re.sub(r"^# (?=\[|\w+ = )", "", line) for line in lines))
    assert list(settings.listeners) == ["proxy", "lmtp", "milter", "spamd"]
    assert settings.imap[0].password_file == tmp_path / "secrets/imap"


def test_a_file_as_people_save_it(tmp_path):
    assert load(tmp_path, '\ufeff[Junk]\r\n\r\nAction = "Folder"\r\n') == load(
        tmp_path, '[junk]\naction = "folder"'
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[scoring]\nword = 5", "did you mean words"),
        ("[prox]", "did you mean proxy"),
        ("[scoring]\nwords = true", "whole number"),
        ("[scoring]\nodds = nan", "at least 1"),
        ("[scoring]\nodds = ", "line|end of document"),
        ('[junk]\nfolder = "a>\\r\\nDATA"', "must match"),
        ('[junk]\naction = "reject"\nreject_odds = 5', "must be above"),
        ('[proxy]\nlisten = "10025"', "HOST:PORT"),
        ('[proxy]\nnext_hop = "127.0.0.1:10025"', "the proxy itself"),
        ('[proxy]\nallow = ["everyone"]', "networks"),
        ('[imap]\nhost = "a"', "two brackets"),
        ('[[imap]]\nuser = "a"', "needs host"),
        ('[[imap]]\nhost = "mail.example"\ntls = "none"', "expose the password"),
        ('[[imap]]\nhost = "mail.example"\nuser = "a"', "password_file"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load(tmp_path, text)


def test_with_the_systems_file_commands_use_the_daemons_state(tmp_path, monkeypatch):
    monkeypatch.setattr(config, "SYSTEM_FILE", tmp_path / "bayesmilter.toml")
    monkeypatch.setattr(config, "SYSTEM_STATE", tmp_path / "daemon")
    assert load(tmp_path, "").store.state_folder == tmp_path / "state/bayesmilter"
    (tmp_path / "daemon").mkdir()
    assert open_store(load(tmp_path, "").store).name == f"{tmp_path}/daemon/store.sqlite"


@pytest.mark.needs("postfix")  # for root
@pytest.mark.parametrize("name", ["daemon/store.sqlite", "elsewhere/store.sqlite"])
def test_a_database_that_root_makes_belongs_to_the_daemon(tmp_path, name):
    (tmp_path / "daemon").mkdir()
    os.chown(tmp_path / "daemon", 4321, 4321)
    Site(f"sqlite:///{tmp_path / name}", folder=tmp_path / "daemon").train(1, 1)
    made = (tmp_path / name).parent
    assert {path.stat().st_uid for path in (made, *made.iterdir())} == {4321}


def test_the_helper_gives_only_what_the_configuration_names(tmp_path):
    (tmp_path / "token").write_text("secret\n")
    (tmp_path / "other").write_text("private")
    load(tmp_path, '[[imap]]\nhost = "a"\ntoken_file = "token"\nusers_command = ["echo", "anna"]')

    def ask(wanted):
        done = run(
            "--config", tmp_path / "bayesmilter.toml", "helper", stdin=json.dumps(wanted).encode()
        )
        return json.loads(done.stdout).get("text")

    assert [ask(f"{tmp_path}/token"), ask(["echo", "anna"])] == ["secret", "anna\n"]
    assert [ask(wanted) for wanted in (f"{tmp_path}/other", ["echo", "x"], [], "None", None)] == [
        None
    ] * 5


def problems(daemon, *options):
    return daemon.run("doctor", *options, status=78).stdout.decode()


def test_doctor_finds_a_risky_redis_and_lopsided_training(redis):
    Site(redis.url).train(500, 25)
    redis.client.config_set("maxmemory-policy", "allkeys-lru")
    with Daemon("", redis.url, start=False) as daemon:
        found = problems(daemon)
    assert all(cure in found for cure in ("noeviction", "appendonly yes", "lopsided"))


@pytest.mark.needs("postfix")
def test_doctor_finds_mistakes_in_postfix(trained_url):
    with (
        Postfix("after-queue", "discard:") as postfix,
        Daemon(postfix.filter_settings("after-queue"), trained_url) as proxy,
    ):
        postfix.run(
            "postconf",
            "-PX",
            "bayesmilter/unix/smtp_line_length_limit",
            "bayesmilter/unix/smtp_bind_address",
            f"{HOST}:{postfix.return_port}/inet/receive_override_options",
            "bayesmilter-cleanup/unix/message_size_limit",
            f"{HOST}:{postfix.return_port}/inet/content_filter",
        )
        postfix.run(
            "postconf",
            f"content_filter=bayesmilter:[{HOST}]:{postfix.proxy_port}",
            "smtpd_milters=unix:/run/m.sock",
            "recipient_delimiter=",
            "smtp_bind_address=192.0.2.1",
        )
        settings = (
            proxy.config.read_text()
            + '[milter]\nlisten = "unix:/run/m.sock"\n[junk]\naction = "folder"'
        )
        proxy.config.write_text(settings)
        found = problems(proxy, "--postfix", postfix.etc)
        for mistake in (
            "smtp_line_length_limit=0",
            "mail loops",
            "smtp_bind_address=127.0.0.1",
            "take outsiders for local",
            "message_size_limit=0",
            "is chrooted",
            "recipient_delimiter = +",
        ):
            assert mistake in found
        postfix.stop()
        assert "is dead" in problems(proxy, "--postfix", postfix.etc)
        proxy.config.write_text(f'[proxy]\nnext_hop = "{HOST}:{postfix.proxy_port}"')
        assert "is bayesmilter too" in problems(proxy, "--postfix", postfix.etc)
