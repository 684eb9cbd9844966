"""The commands, run as a user runs them."""

import base64
import json
import re
import subprocess
from importlib.metadata import version

import pytest

from bayesmilter.evaluation.figures import measure
from bayesmilter.evaluation.replay import Result
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.message.gtube import GTUBE
from bayesmilter.sources import mail_files
from tests import mail
from tests.kit import Site, folder_of
from tests.servers.basics import HOST, free_port
from tests.servers.daemon import COMMAND, run, status

FROM_LINE = b"From kim@sender.example Sat Jan  2 10:00:00 2027\n"


@pytest.fixture
def index(tmp_path):
    labels = [number % 2 for number in range(240)]
    messages = [mail.message(label, number) for number, label in enumerate(labels)]
    messages[201] = mail.disguised(SPAM, "missed")
    folder_of(tmp_path / "<b>data", messages)
    path = tmp_path / "index"
    path.write_text(
        "".join(f"{('ham', 'spam')[label]} <b>data/{n}.eml\n" for n, label in enumerate(labels))
    )
    return path


def test_learn_check_and_status_with_no_configuration(tmp_path):
    assert b"20 more ham" in run("status").stdout
    maildir = tmp_path / "Maildir"
    folder_of(maildir / "cur", map(mail.ham, range(300)))
    folder_of(maildir / ".Junk/cur", [mail.spam("not to be learned as ham")])
    folder_of(maildir / "tmp", [mail.ham("half written")])
    (maildir / "dovecot-uidlist").write_text("3 V1 N1\n")
    (tmp_path / "mbox").write_bytes(b"".join(FROM_LINE + mail.spam(n) + b"\n" for n in range(50)))
    assert run("learn", "--spam", tmp_path / "mbox").stdout == b"50 learned\n"
    assert run("learn", "--ham", "--user", "anna", maildir).stdout.startswith(b"300 learned\n")
    assert run("learn", "--spam", "-", stdin=mail.spam(1)).stdout == b"1 unchanged\n"
    assert status().items() >= {"spam_messages": 50, "ham_messages": 300, "trained": True}.items()
    assert (tmp_path / "state/bayesmilter/store.sqlite").stat().st_mode & 0o077 == 0

    checked = [
        json.loads(line)
        for line in run("check", "--json", maildir, "-", stdin=mail.spam()).stdout.splitlines()
    ]
    assert [each["verdict"] for each in checked] == ["ham"] * 300 + ["spam"]
    assert checked[-1]["score"] == pytest.approx(
        checked[-1]["prior"] + sum(w["weight"] for w in checked[-1]["words"])
    )
    assert re.match(
        rb"-: spam  score \d.*\n +\+\d\.\d\d  \++ +\w", run("check", "-", stdin=mail.spam()).stdout
    )

    assert len(run("lessons", "--user", "anna").stdout.splitlines()) == 300
    assert run("lessons", "--user", "anna", "--undo").stdout == b"300 forgotten\n"
    assert run("learn", "--forget", tmp_path / "mbox").stdout == b"50 forgotten\n"
    assert status()["tokens"] == 0


def test_one_unreadable_message_does_not_stop_a_run(tmp_path):
    folder = folder_of(tmp_path / "mail", [mail.spam(1), b"", mail.spam(2)])
    (folder / "gone").symlink_to("nowhere")
    done = run("learn", "--spam", folder)
    assert (done.stdout, len(done.stderr.splitlines())) == (b"2 learned\n", 2)


def test_lessons_are_counted_though_the_other_labels_files_are_unreadable(tmp_path):
    spam = folder_of(tmp_path / "spam", map(mail.spam, range(30)))
    done = run("learn", "--spam", spam, "--ham", folder_of(tmp_path / "ham", [b""]), status=66)
    assert done.stdout == b"30 learned\n"
    assert Site("").head.fitted_messages == (0, 30)


@pytest.mark.parametrize("count", [3, 4000])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_an_mbox_gives_back_its_messages(tmp_path, count, newline):
    messages = [
        FROM_LINE + mail.ham(n).replace(b"\r\n", b"\n") + b"From here on\n\n" for n in range(count)
    ]
    path = tmp_path / "mbox"
    path.write_bytes(
        b"".join(messages).replace(b"\nFrom here", b"\n>From here").replace(b"\n", newline)
    )
    found = [message for span in mail_files.find([str(path)]) for message in mail_files.read(span)]
    assert [each.raw.replace(newline, b"\n") for each in found] == messages
    assert found[-1].name == f"{path}:{count}"


def test_filter_adds_headers_and_changes_nothing_else(trained_url):
    raw = FROM_LINE + mail.spam().replace(b"\r\n", b"\n")
    marked = run("--store", trained_url, "filter", stdin=raw).stdout
    assert marked.startswith(FROM_LINE + b"X-Spam: Yes\nX-Spam-Flag: YES\n")
    assert mail.without_our_headers(marked) == raw


def test_filter_passes_the_message_on_whatever_fails(tmp_path):
    for options, code in (
        (["--store", f"redis://{HOST}:{free_port()}"], 0),
        (["--config", tmp_path / "none"], 78),
    ):
        marked = run(*options, "filter", stdin=mail.spam(), status=code).stdout
        assert (mail.verdict_of(marked), mail.without_our_headers(marked)) == (
            "unscanned",
            mail.spam(),
        )


def test_a_user_without_a_home_can_filter(trained_url, monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    site = Site(trained_url)
    assert site.spare.guarded_copy().refresh().totals.messages == [60, 60]


def test_a_senders_words_and_file_names_cannot_drive_the_terminal(site, tmp_path):
    raw = mail.compose("\x1b[2J\x1b]0;title\x07 \u202e" * 3)
    site.learn(SPAM, raw)
    (tmp_path / "\x1b[31m").write_bytes(raw)
    assert not re.search(
        "[\x1b\x07\u202e]", run("--store", site.url, "check", tmp_path / "\x1b[31m").stdout.decode()
    )


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["frobnicate"], 64, "invalid choice"),
        (["learn", "x"], 64, "--spam"),
        (["lessons", "--undo"], 64, "--user"),
        (["lessons", "--since", "teatime"], 64, "2h or 7d"),
        (["check", "/no/such/path"], 66, "/no/such/path"),
        (["restore", "/no/such/dump"], 66, "/no/such/dump"),
        (["restore", __file__], 65, "not a bayesmilter dump"),
        (["evaluate", __file__], 65, "line 1"),
        (["dump", "/no/such/folder/dump"], 73, "cannot write"),
        (["--store", "unix://:hunter2@/no/such/socket", "status"], 75, "start it"),
        (["--store", "mysql://x", "status"], 78, "store URL"),
        (["--store", f"sqlite:///{__file__}", "status"], 78, "not a store"),
    ],
)
def test_a_failure_is_one_line_and_a_status(arguments, code, cause):
    [line] = run(*arguments, status=code).stderr.decode().splitlines()
    assert cause in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    "arguments",
    [["status"], ["--help"], ["--version"], ["filter"], ["dump", "-"], ["setup", "milter"]],
)
def test_a_full_standard_output_is_one_line_and_a_status(trained_url, arguments):
    with open("/dev/full", "w") as full:
        command = [*COMMAND, "--store", trained_url, *arguments]
        done = subprocess.run(command, input=mail.spam(), stdout=full, stderr=subprocess.PIPE)
    [line] = done.stderr.decode().splitlines()
    assert (done.returncode, "No space left" in line) == (74, True)


def test_version():
    assert (
        run("--version").stdout.decode()
        == f"bayesmilter {version('bayesmilter')}, store format 2\n"
    )


@pytest.mark.parametrize("encode", [False, True])
def test_gtube_is_spam_even_untrained_and_is_never_learned(site, encode):
    text = f"{mail.text(HAM, 1)}\r\n{GTUBE}".encode()
    raw = mail.compose(text)
    if encode:
        raw = mail.compose(
            base64.encodebytes(text), headers="Content-Transfer-Encoding: base64\r\n"
        )
    assert mail.verdict_of(run("filter", stdin=raw).stdout) == site.judge(raw).kind == "spam"
    for label in ("--spam", "--ham"):
        assert run("--store", site.url, "learn", label, "-", stdin=raw).stdout == b"1 skipped\n"
    assert (site.totals(), site.judge(raw).kind) == ({"spam": 60, "ham": 60}, "spam")


def test_dump_and_restore_between_stores(trained_url, redis, tmp_path):
    run("--store", trained_url, "dump", tmp_path / "dump")
    assert (tmp_path / "dump").stat().st_mode & 0o077 == 0
    run("--store", redis.url, "restore", tmp_path / "dump")
    assert b"--force" in run("--store", redis.url, "restore", tmp_path / "dump", status=64).stderr
    checks = {
        run("--store", url, "check", "--json", "-", stdin=mail.spam()).stdout
        for url in (trained_url, redis.url)
    }
    assert len(checks) == 1


def test_evaluate_scores_before_it_learns_and_leaves_the_live_store_alone(index, tmp_path):
    live = f"redis://{HOST}:{free_port()}"
    done = run(
        "--store",
        live,
        "evaluate",
        index,
        "--scores",
        tmp_path / "scores",
        "--report",
        tmp_path / "page",
    )
    lines = [line.split() for line in (tmp_path / "scores").read_text().splitlines()]
    assert [label for label, _, _ in lines] == ["ham", "spam"] * 120
    assert [verdict for _, _, verdict in lines[:40]] == ["untrained"] * 40
    assert [n for n, (label, _, verdict) in enumerate(lines) if n >= 120 and label != verdict] == [
        201
    ]
    assert b"<b>data/201.eml" in done.stdout
    page = (tmp_path / "page").read_text()
    assert (page.count("<figure"), "<b>" in page, "&lt;b&gt;data/201.eml" in page) == (
        3,
        False,
        True,
    )


@pytest.mark.parametrize("regime", ["online", "batch", "corrections", "mailbox"])
def test_evaluate_compares_methods_on_folders(tmp_path, regime):
    spam, ham = (
        folder_of(tmp_path / str(label), (mail.message(label, n) for n in range(150)))
        for label in (SPAM, HAM)
    )
    methods = [word for method in ("weighted", "laplace", "tfidf") for word in ("--method", method)]
    done = run("evaluate", "--spam", spam, "--ham", ham, "--regime", regime, "--json", *methods)
    runs = [json.loads(line) for line in done.stdout.splitlines()]
    assert [each["run"].split(",")[0] for each in runs] == methods[1::2]
    assert all(each["one_minus_roca"]["value"] < 1 for each in runs)


def test_an_index_as_people_save_it(index):
    clean = run("evaluate", index).stdout
    index.write_bytes(
        b"\xef\xbb\xbf"
        + index.read_bytes().replace(b"\n", b" \r\n\r\n").replace(b"spam ", b"SPAM\t")
    )
    assert run("evaluate", index).stdout == clean


def test_figures_match_values_worked_by_hand():
    results = [
        Result("", label, score, "spam" if score > 2 else "ham")
        for label, score in [(HAM, 0), (HAM, 1), (HAM, 3), (SPAM, 1), (SPAM, 5)]
    ]
    measured = measure(results)
    assert measured.one_minus_roca.value == pytest.approx(100 * 1.5 / 6)
    assert measured.ham_junked == pytest.approx((33.33, 6.15, 79.23), abs=0.01)
    assert measured.spam_missed.value == 50


def test_the_demo_shows_verdicts():
    verdicts = re.findall(r"verdict=(\w+)", run("demo").stdout.decode())
    assert [verdict == "spam" for verdict in verdicts] == [True, False, False, True]
