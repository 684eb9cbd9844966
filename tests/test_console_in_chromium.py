"""The console as an administrator meets it: in Chromium, against the real daemon."""

import base64
import re
import subprocess
from pathlib import Path

import pytest

from bayesmilter.lesson import SPAM
from tests import mail
from tests.conftest import require
from tests.kit import folder_of, send
from tests.servers.basics import HOST, free_port, wait_for
from tests.servers.browser import chromium, log_in
from tests.servers.daemon import COMMAND, Daemon, proxy_table, run
from tests.servers.postfix import Postfix

SUPPLIER = "Timber Yard <sales@mail.timber.example>"


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    with chromium() as started:
        yield started


@pytest.fixture
def console(tmp_path):
    """Its address and its tables."""
    (tmp_path / "password").write_text("secret\n")
    listen = f"{HOST}:{free_port()}"
    tables = f"[history]\n[console]\nlisten = '{listen}'\npassword_file = '{tmp_path}/password'\n"
    return f"http://{listen}/", tables


def tab_to(page, text):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.innerText") == text:
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    raise AssertionError(f"the keyboard does not reach {text}")


@pytest.mark.needs("postfix")
def test_where_is_the_mail_from_our_supplier(browser, console, site, sink):
    url, tables = console

    def from_supplier(number):
        send(
            postfix.port, mail.compose(mail.text(SPAM, number), f"Oak, lot {number}", "", SUPPLIER)
        )
        return sink.take().raw

    with (
        Postfix("milter", f"smtp:[{HOST}]:{sink.port}") as postfix,
        Daemon(postfix.filter_settings("milter") + tables, site.url) as daemon,
    ):
        assert mail.verdict_of(from_supplier(1)) == "spam"
        wait_for(lambda: b"Oak" in daemon.run("history").stdout)
        page = browser.new_page()
        log_in(page, url, "secret")
        assert "Running." in page.inner_text("main")
        page.get_by_label("Where is the mail from").fill("timber.example")
        tab_to(page, "Search")
        tab_to(page, "Oak, lot 1")
        assert page.inner_text("#why").startswith("Junked. Its words read as spam")
        assert page.locator(".words rect.spam").count() == 5
        assert re.search(r"queue_id=(\w+)", daemon.log)[1] in page.inner_text("dl")
        tab_to(page, "Allow sender")
        assert "added to anna@example.org's allow list" in page.get_by_role("status").inner_text()
        assert "console: allow --user='anna@example.org'" in daemon.log
        wait_for(lambda: b"reason=allowed" in from_supplier(2))
        page.goto(f"{url}messages?from=timber.example")
        wait_for(lambda: page.reload() and "delivered" in page.inner_text("tbody tr"))


def test_hostile_text_stays_text_and_nothing_is_fetched(browser, console, site, sink):
    (url, tables), port = console, free_port()
    markup = f"\"'><img/src=//{HOST}:{sink.port}/x><script>alert(1)</script>{{{{7*7}}}}"
    encoded = f"=?utf-8?b?{base64.b64encode((markup + 'W' * 100).encode()).decode()}?="
    raw = mail.compose(
        markup, encoded, "Content-Type: text/html\r\n", f'{encoded} <"<b>"@a.example>'
    )
    with Daemon(proxy_table(port, sink.port) + tables, site.url) as daemon:
        send(port, raw, b"MAIL FROM:<'&amp;@a.example>", [b"RCPT TO:<{{7*7}}'&lt@example.org>"])
        wait_for(lambda: b"script" in daemon.run("history").stdout)
        daemon.run("learn", "--spam", "-", "--user", "{{7*7}}'&lt@example.org", stdin=raw)
        page, fetched = browser.new_page(viewport={"width": 360, "height": 700}), []
        page.on("request", lambda request: fetched.append(request.url))
        log_in(page, f"{url}messages", "secret")
        for link in ("td a", "dd a[href*=person]", "button:text('Preview')"):
            with page.expect_navigation():
                page.click(link)
            assert markup in page.inner_text("main")
            assert page.locator("main img, script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert all(each.startswith(url) for each in fetched)


def test_each_page_of_the_demo_fits_a_phone_and_follows_dark_mode(browser):
    with subprocess.Popen(
        [*COMMAND, "demo", "--console"], stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            told = "".join(demo.stdout.readline() for _ in range(4))
            url, password = re.search(r"Open +(\S+)\n +Password +(\S+)", told).groups()
            page, errors = browser.new_page(viewport={"width": 360, "height": 700}), []
            page.on("console", lambda message: errors.append(message.text))
            log_in(page, url, password)
            assert page.locator(".chart rect").count() >= 14
            undo = page.get_by_text("Preview an undo").get_attribute("href")
            page.goto(f"{url}messages?from=northwood&show=junked")
            message = page.get_attribute("td a", "href")
            person = "/person?name=anna@example.org"
            for path in (
                "/",
                "/messages",
                message,
                "/people",
                person,
                undo,
                "/lists",
                "/try?word=free",
            ):
                assert page.goto(url + path[1:]).ok
                assert page.evaluate("document.documentElement.scrollWidth") == 360, path
                fields = (
                    "[...document.querySelectorAll('input:not([type=hidden]), select, textarea')]"
                )
                assert page.evaluate(f"{fields}.every(field => field.labels.length)")
            assert (shade(page, "light") > 200, shade(page, "dark") < 50, errors) == (
                True,
                True,
                [],
            )
        finally:
            demo.terminate()
    assert demo.returncode == 0


def test_evaluates_report_has_the_same_look_and_needs_no_other_file(browser, tmp_path):
    spam = folder_of(tmp_path / "spam", map(mail.spam, range(60)))
    ham = folder_of(tmp_path / "ham", map(mail.ham, range(60)))
    run("evaluate", "--spam", spam, "--ham", ham, "--report", tmp_path / "report.html")
    page, fetched = browser.new_page(viewport={"width": 360, "height": 700}), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(Path(tmp_path / "report.html").as_uri())
    assert (page.locator("svg.chart").count(), len(fetched)) == (3, 1)
    assert (shade(page, "light") > 200, shade(page, "dark") < 50) == (True, True)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def shade(page, scheme):
    page.emulate_media(color_scheme=scheme)
    colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
    return int(re.search(r"\d+", colour)[0])
