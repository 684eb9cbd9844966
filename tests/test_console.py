"""The console's guards and actions, by its own requests and with no browser."""

import io
import logging
import re
from html import unescape

import pytest

from bayesmilter.console import guard
from bayesmilter.console.app import create_app
from bayesmilter.history import removal
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.store.history_contract import LAST_ID
from tests import mail
from tests.recording import RecordingSite
from tests.senders import ANNA, BEN, KIM, arrived
from tests.servers.basics import HOST, free_port, is_listening, wait_for
from tests.servers.daemon import Daemon

PASSWORD = "correct hörse"
PAGES = ("/", "/messages", "/people", "/person?name=anna", "/undo?name=anna", "/lists", "/try")


class Console:
    def __init__(self, url, folder, more=""):
        self.password_file = folder / "password"
        self.password_file.write_bytes(f"\ufeff{PASSWORD}\r\n\r\n".encode())
        tables = f"[history]\n[console]\npassword_file = '{self.password_file}'\n{more}"
        self.site = RecordingSite(url, tables)
        self.app = create_app(self.site)
        self.client = self.app.test_client()

    def log_in(self, password=PASSWORD, path="/login", **options):
        return self.client.post(path, data={"password": password}, **options)

    def text(self, path):
        return text_of(self.client.get(path))

    def post(self, path, headers=None, **fields):
        [token] = set(re.findall(r'name="token" value="(.*?)"', self.client.get("/try").text))
        fields = {"token": token} | fields
        return self.client.post(path, data=fields, headers=headers, follow_redirects=True)

    def page_of(self, raw, *recipients):
        self.site.deliver(raw, *recipients)
        return re.search(r"/messages/\w+", self.client.get("/messages").text)[0]


def text_of(response):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", response.text)).split())


@pytest.fixture
def stranger(site, tmp_path):
    return Console(site.url, tmp_path)


@pytest.fixture
def console(stranger):
    assert stranger.log_in().status_code == 303
    return stranger


def test_nothing_is_shown_or_done_without_logging_in(stranger):
    stranger.site.deliver(arrived())
    rules = [
        each
        for each in stranger.app.url_map.iter_rules()
        if each.endpoint not in ("login", "style")
    ]
    assert len(rules) > 10
    for rule in rules:
        for method in rule.methods - {"OPTIONS"}:
            answer = stranger.client.open(rule.rule.replace("<key>", "1"), method=method)
            assert (answer.status_code, answer.location[:6]) == (303, "/login"), rule


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/messages%3Ffrom%3Dkim", "/messages?from=kim"),
        *((each, "/") for each in ("//a.example", "/\\a.example", "https://a.example", "/%09/a")),
    ],
)
def test_a_shared_address_outlasts_the_login_and_leads_nowhere_else(stranger, wanted, reached):
    assert stranger.log_in(path=f"/login?next={wanted}").location == reached


def test_guessing_is_slowed_but_locks_no_known_browser_out(console, monkeypatch):
    console.post("/logout")
    known, console.client = console.client, console.app.test_client()
    assert [console.log_in(f"guess {n}").status_code for n in range(7)] == [401] * 5 + [429] * 2
    assert console.log_in().status_code == 429
    assert known.post("/login", data={"password": PASSWORD}).status_code == 303
    later = guard.time.monotonic() + 61
    monkeypatch.setattr(guard.time, "monotonic", lambda: later)
    assert console.log_in().status_code == 303


def test_logging_out_or_a_new_password_ends_a_session(console):
    console.post("/logout")
    assert console.client.get("/").status_code == 303
    console.log_in()
    console.password_file.write_text("another")
    assert console.client.get("/").status_code == 303
    console.password_file.write_text("\n")
    assert console.log_in("").status_code == 503


@pytest.mark.parametrize(
    "flaw",
    [
        {"token": ""},
        {"headers": {"Origin": "http://localhost:8080"}},
        {"headers": {"Origin": "null"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
    ],
)
def test_another_sites_request_does_nothing(console, flaw):
    assert console.post("/lists", entries=KIM, ruling="block", **flaw).status_code == 403
    assert console.site.learner.people.entries("") == {}


@pytest.mark.parametrize(
    "host", ["evil.example", "127.0.0.1.evil.example", "localhost@evil.example", ""]
)
def test_a_foreign_host_is_refused(console, host):
    assert console.client.get("/login", headers={"Host": host}).status_code == 400


@pytest.mark.parametrize("passed_on", ["", "/spam"])
@pytest.mark.parametrize("host", ["mail.example.org", "127.0.0.1:10030"])
def test_behind_a_tls_proxy_under_a_prefix(site, tmp_path, passed_on, host):
    console = Console(site.url, tmp_path, "url = 'https://Mail.example.org/spam/'")
    client, headers = (
        console.app.test_client(False),
        {"Host": host, "Origin": "https://mail.example.org"},
    )
    assert client.get(f"{passed_on}/lists", headers=headers).location.startswith(
        "/spam/login?next="
    )
    answer = client.post(
        f"{passed_on}/login?next=/lists", data={"password": PASSWORD}, headers=headers
    )
    cookie, *attributes = answer.headers["Set-Cookie"].split("; ")
    assert answer.location == "/spam/lists"
    assert {"Secure", "HttpOnly", "Path=/spam", "SameSite=Lax"} <= set(attributes)
    for path in PAGES:
        page = client.get(passed_on + path, headers=headers | {"Cookie": cookie}).text
        links = set(re.findall(r'(?:href|action)="(.*?)"', page)) - {"#content", "data:,"}
        assert {link[:6] for link in links} == {"/spam/"}


def test_a_message_shows_who_taught_its_words(console):
    console.site.learn(SPAM, mail.disguised(SPAM, 1), user=BEN)
    page = console.text(console.page_of(mail.disguised(SPAM, 1, copy=2)))
    assert f"1 spam: {BEN}" in page
    assert "Its words read as spam" in page
    console.site.undo(BEN, 0)
    assert BEN not in console.text(console.page_of(mail.disguised(SPAM, 1, copy=3)))


def test_teaching_for_a_person_or_the_site_is_logged_and_can_be_taken_back(console, caplog):
    caplog.set_level(logging.INFO)
    raw, site = arrived(), console.site
    page = console.page_of(raw)
    assert "has not moved" in text_of(console.post(page, action="ham", scope="person"))
    assert (site.label_of(raw), site.judge(arrived(), ANNA).reason) == (HAM, "rescued")
    assert f"console: learn --ham --user='{ANNA}'" in caplog.text
    console.post(page, action="forget", scope="site")
    assert (site.label_of(raw), site.judge(arrived(), ANNA).reason) == (None, "words")
    assert "An administrator said" in text_of(console.post(page, action="ham", scope="site"))
    assert (site.label_of(raw), site.tally()["rescued"]) == (HAM, 1)
    assert site.found()[0].subject not in caplog.text


def test_a_message_whose_tokens_are_gone_is_not_taught(console):
    page, store = console.page_of(arrived()), console.site.store.history
    store.remove("tokens", store.oldest("tokens", LAST_ID, 10))
    assert "cannot be taught from here" in console.text(page)
    assert console.post(page, action="ham", scope="person").status_code == 400
    assert console.site.votes(ANNA) == []


def test_an_undo_takes_back_only_what_its_preview_showed(console):
    site, raws = console.site, [arrived(HAM) for _ in range(3)]
    site.deliver(raws[0])
    site.cast(SPAM, raws[2], user=ANNA, at=1_700_000_000)
    site.cast(SPAM, raws[0], user=ANNA)

    def preview():
        page = console.client.get(f"/undo?name={ANNA}&since=1h").text
        return dict(re.findall(r'name="(name|since|seal)" value="(.*?)"', page))

    shown = preview()
    assert site.found()[0].subject in console.text(f"/person?name={ANNA}")
    site.cast(SPAM, raws[1], user=ANNA)
    assert "nothing was undone" in text_of(console.post("/undo", **shown))
    assert len(site.votes(ANNA)) == 3
    assert "Undone: 2 forgotten" in text_of(console.post("/undo", **preview()))
    assert [vote.time for vote in site.votes(ANNA)] == [1_700_000_000]


def test_lists(console):
    console.post("/lists", entries=f"{KIM.upper()}, @ads.example", person="Ben", ruling="block")
    assert "@ads.example blocked ben" in console.text("/lists?find=ads")
    console.post("/lists", entries=KIM, person="ben", ruling="block", remove="yes")
    answer = console.post("/lists", entries="a@b.example nonsense", person="ben", ruling="allow")
    assert (answer.status_code, "neither an address" in answer.text) == (400, True)
    assert console.site.learner.people.entries("ben") == {"@ads.example": "block"}


def test_try_it_judges_as_check_does_and_keeps_nothing(console):
    raw, before = arrived(), console.site.head
    score = f"they score {console.site.judge(raw).score:.1f}"
    assert score in text_of(console.post("/try", message=raw.decode()))
    assert score in text_of(console.post("/try", file=(io.BytesIO(raw), "a.eml")))
    assert (console.site.head, console.site.found()) == (before, [])
    console.site.edit_list(ANNA, [KIM], "allow", remove=False)
    assert "on an allow list" in text_of(console.post("/try", message=raw.decode(), to=ANNA))
    assert console.post("/try", file=(io.BytesIO(b"\x89PNG\0\1"), "a.png")).status_code == 400
    assert console.post("/try", message=" ").status_code == 400
    assert re.search(r" casino \+\d\.\d \d+ spam: the site", console.text("/try?word=Casino"))


@pytest.mark.parametrize(
    "odd", ["", "%00", "%ff%0a", "-1", "9" * 30, "<i>", "@", ".", "0001-01-01"]
)
def test_no_odd_parameter_is_our_fault(console, odd):
    console.site.deliver(arrived())
    names = "from to text show since below find start name word days".split()
    for path in (*PAGES, f"/messages/{odd}"):
        for name in names:
            path, _, rest = path.partition("?")
            answer = console.client.get(f"{path}?{name}={odd}&name=anna&{rest}")
            assert answer.status_code in (200, 400, 404), (path, name)
            assert "<i>" not in answer.text


def test_empty_and_error_states(redis, tmp_path):
    console = Console(redis.url, tmp_path)
    console.log_in()
    assert [console.client.get(path).status_code for path in PAGES] == [200] * len(PAGES)
    assert "No mail yet" in console.text("/messages")
    assert "20 more ham needed" in console.text("/")
    page = console.page_of(mail.spam())
    assert "had not yet learned enough" in console.text(page)
    removal.erase_all(console.site.store.history)
    assert "may have left the history" in console.text(page)
    redis.stop()
    for path in ("/", "/messages"):
        assert "start it, or correct [store] url" in console.text(path)
    assert "Running" not in console.text("/")


def test_it_does_not_start_without_a_password_and_the_mail_does_not_wait(trained_url):
    port, milter = free_port(), free_port()
    tables = f'[milter]\nlisten = "{HOST}:{milter}"\n[console]\nlisten = "{HOST}:{port}"\n'
    with Daemon(tables + "password_file = 'password'\n", trained_url) as daemon:
        assert (is_listening(port), is_listening(milter)) == (False, True)
        assert "the console is not started: cannot read" in daemon.log
        (daemon.folder / "password").write_text("\n")
        assert b"PROBLEM  console:" in daemon.run("doctor", status=78).stdout
        daemon.run("reload", status=78)
        (daemon.folder / "password").write_text(PASSWORD)
        daemon.run("reload")
        wait_for(lambda: b"ok       console" in daemon.run("doctor", status=None).stdout)
        for mistake, cause in (
            (tables, b"needs password_file"),
            ("[console]\nlisten = '0.0.0.0:1'\npassword_file = 'password'", b"keep it on loopback"),
        ):
            daemon.config.write_text(mistake)
            assert cause in daemon.run("status", status=78).stderr


def test_it_can_listen_on_a_unix_socket(trained_url, tmp_path):
    (tmp_path / "password").write_text(PASSWORD)
    with Daemon("", trained_url, start=False) as daemon:
        place = f"listen = 'unix:{daemon.folder}/console'\npassword_file = '{tmp_path}/password'\n"
        daemon.config.write_text(f"[console]\n{place}")
        daemon.start()
        assert b"ok       console: unix:" in daemon.run("doctor").stdout
