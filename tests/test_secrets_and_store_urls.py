"""Secret files and store URLs as users save or type them work, or fail without showing a secret."""

from pathlib import Path

import pytest

from bayesmilter import config
from bayesmilter.errors import ConfigError
from bayesmilter.helper import read_secret
from bayesmilter.imap.session import ImapSession
from bayesmilter.settings import ConsoleSettings, ImapSettings, StoreSettings
from bayesmilter.store import open_store
from tests.kit import Site
from tests.servers.basics import HOST, free_port
from tests.servers.daemon import run
from tests.servers.redis import Redis

SECRET = "s3cret wörd"


@pytest.mark.parametrize(
    "layout", ["{}", "{}\n", "{}\r\n", "{}\r", "\ufeff{}\r\n", "\n{}\n\n", " \r\n{}\r\n \t\r\n"]
)
def test_a_secret_file_may_have_any_line_ends_blank_lines_and_a_bom(tmp_path, layout):
    (tmp_path / "secret").write_bytes(layout.format(SECRET).encode())
    assert read_secret(tmp_path / "secret") == SECRET


@pytest.mark.parametrize(
    ("content", "expected_reason"),
    [
        (b"s3cret\nsecond\n", "has 2 lines"),
        (b"s3cret\r\n\r\n# a comment", "has 2 lines"),
        (SECRET.encode("latin-1"), "not UTF-8"),
        (SECRET.encode("utf-16"), "not UTF-8"),
        ("s3cret".encode("utf-16-le"), "NUL"),
        (None, "Is a directory"),
    ],
)
def test_an_unusable_secret_file_is_named_and_not_shown(tmp_path, content, expected_reason):
    path = tmp_path / "password"
    if content is None:
        path.mkdir()
    else:
        path.write_bytes(content)
    for read in (
        lambda: config.console_password(ConsoleSettings(password_file=path)),
        lambda: open_store(StoreSettings(url=f"redis://{HOST}", password_file=path)),
        lambda: ImapSession(ImapSettings(host=HOST, port=free_port(), password_file=path), "anna"),
        lambda: ImapSession(ImapSettings(host=HOST, port=free_port(), token_file=path), "anna"),
    ):
        with pytest.raises(ConfigError, match=expected_reason) as error:
            read()
        assert (str(path) in str(error.value), "s3cret" in str(error.value)) == (True, False)


def test_a_token_command_must_print_one_line():
    settings = ImapSettings(host=HOST, port=free_port(), token_command=("printf", r"s3cret\nmore"))
    with pytest.raises(ConfigError, match="token_command has 2 lines"):
        ImapSession(settings, "anna")


def test_an_empty_secret_file_is_refused_except_for_a_redis_without_a_password(tmp_path, redis):
    (path := tmp_path / "password").write_bytes(b" \r\n")
    with pytest.raises(ConfigError, match="is empty"):
        read_secret(path)
    assert Site(redis.url, password_file=path).totals() == {"spam": 0, "ham": 0}


def test_a_secret_path_may_name_an_unknown_user_but_no_nul(tmp_path):
    settings = config.parse('[store]\npassword_file = "~no-such-user/secret"', tmp_path / "toml")
    with pytest.raises(ConfigError, match="cannot read"):
        read_secret(settings.store.password_file)
    with pytest.raises(ConfigError, match="NUL"):
        config.parse('[store]\npassword_file = "a\\u0000"', tmp_path / "toml")


@pytest.mark.parametrize(
    ("url", "expected_reason"),
    [
        ("sqlite:///:memory:", "in-memory"),
        ("sqlite:///:temporary:", "in-memory"),
        ("sqlite:///file::memory:?cache=shared", "in-memory"),
        ("sqlite://:memory:", "not understood"),
        ("sqlite:///store.sqlite?mode=ro", "query"),
        ("sqlite:///~no-such-user/store.sqlite", "~USER"),
        ("sqlite:///./", "directory"),
        ("sqlite:///./new/", "directory"),
        ("sqlite:///a\0", "control character"),
        ("sqlite:///\udcff", "not UTF-8"),
        (f"redis://:s3cret/x@{HOST}", "percent-encode"),
        (f"redis://s3cret:1/x@{HOST}", "percent-encode"),
        (f"redis://:x@s3cret#x@{HOST}", "percent-encode"),
        (f"redis://:x@s3cret?x@{HOST}", "percent-encode"),
        ("unix://:s3cret/x@/socket", "percent-encode"),
        (f"redis://:s3cret@{HOST}?timeuot=1", "option"),
        (f"redis://:s3cret@{HOST}?ssl_ca_certs=/ca.pem", "rediss://"),
        (f"redis://:s3cret@{HOST}?decode_responses=true", "option"),
        (f"redis://:s3cret@{HOST}:port", "not understood"),
        ("redis://:s3cret@a..example", "not understood"),
        ("redis+cluster://:s3cret@a..example:1", "not understood"),
        (f"unix+sentinel://:s3cret@{HOST}:1/mail", "not understood"),
    ],
    ids=ascii,
)
def test_an_unusable_store_url_is_refused_before_any_io(
    tmp_path, monkeypatch, url, expected_reason
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=expected_reason) as error:
        open_store(StoreSettings(url=url))
    assert "s3cret" not in str(error.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "url",
    [
        f"redis://:s3cret%2F@x@{HOST}:1/0?socket_timeout=3",
        f"REDIS://{HOST}:1?password=s3cret@x",
        "unix:///run/redis@mail/socket?db=1",
        f"rediss+sentinel://{HOST}:1,[::1]:2/mail?sentinel_password=s3cret&ssl_ca_certs=/ca.pem",
    ],
)
def test_an_unusual_store_url_is_accepted(url):
    assert "s3cret" not in open_store(StoreSettings(url=url)).name


def test_whitespace_around_a_store_url_is_ignored(tmp_path):
    run("--store", f" sqlite:///{tmp_path}/store\r", "status")
    assert Path(tmp_path, "store").exists()


@pytest.mark.needs("redis-server")
def test_a_server_that_quotes_the_password_does_not_get_it_printed():
    with Redis('rename-command AUTH ""') as server, pytest.raises(ConfigError) as error:
        Site(f"redis://:s3cret@{HOST}:{server.port}").totals()
    assert "s3cret" not in str(error.value)


def test_a_section_that_is_declared_twice_gets_its_remedy(tmp_path):
    with pytest.raises(ConfigError, match=r"under the first \[site\]"):
        config.parse("[site]\n[store]\n[site]\n", tmp_path / "toml")
