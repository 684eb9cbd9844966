"""Mail as sites keep it gives the lessons of the plain messages, or is refused with the cure."""

import base64
import bz2
import gzip
import json
import lzma
import subprocess

import pytest

from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.sources import compression
from tests import mail
from tests.kit import Site, folder_of, hashes_of, text_tokens
from tests.person import FILED, Person
from tests.senders import AWAY, received
from tests.servers.daemon import run
from tests.servers.dovecot import Dovecot

SPAMS = [mail.spam(n).replace(b"\r\n", b"\n") for n in range(5)]
HAMS = [mail.ham(n).replace(b"\r\n", b"\n") for n in range(2)]
DATED = b"From - Mon Mar 03 10:00:00 2025\n"


def stored():
    return {key: (each.label, each.tokens) for key, each in Site("").lessons().items()}


def plain(label, raws):
    return {each.identity: (label, each.tokens) for each in Lesson.of_all(raws)}


def mbox(raws, separator=DATED):
    return b"".join(separator + raw + b"\n" for raw in raws)


def assert_read_as(path, raws):
    """By `learn`, `check` and `evaluate` alike."""
    done = run("learn", "--spam", path)
    assert (stored(), done.stderr) == (plain(SPAM, raws), b"")
    assert len(run("check", "--json", path).stdout.splitlines()) == len(raws)
    ham = folder_of(path.with_name("ham"), HAMS)
    done = run("evaluate", "--spam", path, "--ham", ham, "--warm-up", "0", "--json")
    assert json.loads(done.stdout)["spam"] == len(raws)


def assert_refused(path, cure):
    for command in (["learn", "--spam"], ["check"]):
        done = run(*command, path, status=66)
        assert (done.stdout, cure in done.stderr.decode()) == (b"", True)
    assert not stored()


def kept_by_dovecot(settings):
    with Dovecot(extra=settings) as dovecot:
        for raw in SPAMS:
            dovecot.doveadm("save", "-u", "anna", "-m", "Junk", stdin=raw.decode())
        yield dovecot, dovecot.folder / "homes/anna"


@pytest.mark.needs("dovecot")
@pytest.mark.parametrize(
    ("location", "codec", "junk"),
    [
        *[("maildir:~/mail", codec, ".Junk") for codec in ("gz", "bz2", "lz4", "zstd")],
        ("sdbox:~/mail", "", "mailboxes/Junk"),
        ("sdbox:~/mail", "zstd", "mailboxes/Junk"),
    ],
)
def test_cases_40_and_42_what_dovecot_compresses_or_frames(tmp_path, location, codec, junk):
    settings = (
        f"mail_location = {location}\nmail_plugins = zlib\nplugin {{\n zlib_save = {codec}\n}}\n"
    )
    for _, home in kept_by_dovecot(settings):
        (tmp_path / "Junk").symlink_to(home / "mail" / junk)
        assert_read_as(tmp_path / "Junk", SPAMS)


@pytest.mark.needs("dovecot")
@pytest.mark.parametrize("store", ["encrypted", "mdbox"])
def test_cases_41_and_42_a_refusal_names_a_way_that_works(store):
    settings, paths = "mail_location = mdbox:~/mail\n", ["", "storage/m.1", "mailboxes/Junk"]
    if store == "encrypted":
        private = subprocess.check_output("openssl genrsa".split(), stderr=subprocess.DEVNULL)
        public = subprocess.check_output("openssl pkey -pubout".split(), input=private)
        settings, paths = (
            (
                "mail_location = maildir:~/mail\nmail_plugins = mail_crypt\nplugin {\n"
                f" mail_crypt_global_private_key = {base64.b64encode(private).decode()}\n"
                f" mail_crypt_global_public_key = {base64.b64encode(public).decode()}\n"
                " mail_crypt_save_version = 2\n}\n"
            ),
            [".Junk"],
        )
    for dovecot, home in kept_by_dovecot(settings):
        for path in paths:
            assert_refused(home / "mail" / path, "doveadm fetch -u USER text mailbox Junk | ")
        fetched = dovecot.doveadm("fetch", "-u", "anna", "text", "mailbox", "Junk")
        run("learn", "--spam", "-", stdin=fetched.encode())
        assert stored() == plain(SPAM, SPAMS)


@pytest.mark.parametrize(
    "content",
    [
        *[mbox(SPAMS, line) for line in (b"From \n", b"From - \r\n", b"From kim@sender.example\n")],
        *[codec.compress(mbox(SPAMS)) for codec in (gzip, bz2, lzma)],
        mbox(SPAMS).decode().encode("utf-16"),
        b"".join(b"\1\1\1\1\n%s\1\1\1\1\n" % raw for raw in SPAMS),
    ],
    ids="bare dash address gzip bzip2 xz utf-16 mmdf".split(),
)
def test_case_43_files_of_several_messages(tmp_path, content):
    (tmp_path / "mbox").write_bytes(content)
    assert_read_as(tmp_path / "mbox", SPAMS)


def test_apple_mails_files_and_blank_lines_on_top(tmp_path):
    framed = [b"%d  \n%s<?xml version='1.0'?><plist/>" % (len(raw), raw) for raw in SPAMS[1:]]
    assert_read_as(folder_of(tmp_path / "Messages", [b"\r\n\r\n" + SPAMS[0], *framed]), SPAMS)


@pytest.mark.parametrize(
    ("content", "cure"),
    [
        (b'// <!-- <mdb:mork:z v="1.4"/> -->\n< <(a=c)> (80=subject)>', "not a mail message"),
        (b"Dear diary,\nSubject: none\n", "not a mail message"),
        (b"name: value\nother: value\n", "not a mail message"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a mail message"),
        (b"!BDN" + bytes(99), "readpst"),
        (b"PK\3\4" + SPAMS[0], "unpack it"),
        (gzip.compress(b"a".ljust(257, b"\0") + b"ustar\0\n" + SPAMS[0]), "unpack it"),
        (gzip.compress(SPAMS[0])[:-30], "damaged"),
    ],
    ids=range(8),
)
def test_a_file_that_is_not_mail_is_never_learned(tmp_path, content, cure):
    assert_refused(folder_of(tmp_path / "files", [content] * 5), cure)
    (tmp_path / "index").write_text("spam files/0.eml\n")
    assert cure in run("evaluate", tmp_path / "index", status=65).stderr.decode()


def test_a_compressed_file_has_a_limit(monkeypatch):
    monkeypatch.setattr(compression, "MAX_BYTES", 1 << 20)
    with pytest.raises(compression.DataError, match="over 1 MB"):
        compression.decompressed(gzip.compress(bytes(2 << 20)))


def test_case_44_what_was_deleted_or_moved_out_is_left(tmp_path):
    def flagged(flags, raws):
        return mbox(b"X-Mozilla-Status: %s\n%s" % (flags, raw) for raw in raws)

    (profile := tmp_path / "profile").mkdir()
    (profile / "Inbox").write_bytes(flagged(b"0001", HAMS) + flagged(b"0009", SPAMS))
    (profile / "Old mail").write_bytes(flagged(b"0008", [mail.spam("the only one")]))
    (profile / "Inbox.msf").write_text('// <!-- <mdb:mork:z v="1.4"/> -->\n')
    (profile / "Junk").write_bytes(flagged(b"0001", SPAMS))
    folder_of(profile / "Old/cur", [])
    (profile / "Old/cur/1.host:2,ST").write_bytes(mail.spam("trashed"))
    done = run("learn", "--spam", profile, "--ham", profile)
    assert stored() == plain(HAM, HAMS) | plain(SPAM, SPAMS)
    assert b"msf" not in done.stderr


def test_case_45_takeout_teaches_each_label_its_own(tmp_path):
    path = tmp_path / "All mail.mbox"
    labelled = [(b"Inbox,Opened", raw) for raw in HAMS] + [(b"Spam,Unread", raw) for raw in SPAMS]
    path.write_bytes(mbox(b"X-GM-THRID: 1\nX-Gmail-Labels: %s\n%s" % each for each in labelled))
    assert b"skipped 5 in all: it is filed under Junk or Spam" in run("learn", "--ham", path).stderr
    assert stored() == plain(HAM, HAMS)
    run("learn", "--spam", path)
    assert stored() == plain(HAM, HAMS) | plain(SPAM, SPAMS)


def enclosing(raws, kind="message/rfc822", sender="Anna <anna@example.org>", to=b"spam@"):
    parts = [b"\r\nThis got through.\r\n-- \r\nAnna Berg, Accounts"]
    parts += [b"Content-Type: %s\r\n\r\n%s" % (kind.encode(), raw) for raw in raws]
    body = b"".join(b"--cut\r\n%s\r\n" % part for part in parts) + b"--cut--"
    headers = 'Content-Type: multipart/mixed; boundary="cut"\r\n'
    return mail.compose(body, "Fwd: look", headers, sender).replace(b"To: anna@", b"To: " + to, 1)


def wrapped(raw, kind="message/rfc822"):
    return enclosing([raw], f"{kind}; x-spam-type=original")


def tagged(tag):
    return lambda raw: raw.replace(b"Subject: ", b"Subject: %s " % tag)


@pytest.mark.parametrize(
    "mark",
    [
        *map(tagged, (b"***SPAM***", b"*** SPAM ***", b"[SPAM 7.1]", b"{Spam?}", b"[EXTERNAL]")),
        wrapped,
        lambda raw: wrapped(raw, "text/plain"),
    ],
    ids=range(7),
)
def test_case_46_an_old_filters_mark_is_taken_off(site, tmp_path, mark):
    assert_read_as(folder_of(tmp_path / "Junk", map(mark, SPAMS)), SPAMS)
    verdicts = {
        run("--store", site.url, "check", "--json", "-", stdin=raw).stdout
        for raw in (SPAMS[0], mark(SPAMS[0]))
    }
    assert len(verdicts) == 1


def test_case_47_a_report_teaches_what_it_forwards(tmp_path):
    many = [mail.spam(n) + b"x" * 3000 for n in range(70)]
    report = enclosing(many)
    assert run("learn", "--spam", "-", stdin=report).stdout.startswith(b"70 learned")
    assert run("learn", "--ham", "-", stdin=report).stdout == b"1 skipped\n"
    assert stored() == plain(SPAM, many)
    run("learn", "--forget", "-", stdin=report)
    assert not any(label is not None for label, _ in stored().values())
    passed_on = enclosing(HAMS, to=b"ben@")
    run("learn", "--ham", "-", stdin=passed_on)
    assert Site("").totals() == {"spam": 0, "ham": 1}
    assert Site("").label_of(passed_on) == HAM


@pytest.mark.parametrize("wrap", [wrapped, lambda raw: enclosing([raw])])
def test_a_stranger_cannot_have_enclosed_ham_learned_in_place_of_their_spam(site, wrap):
    raw = FILED + received(AWAY).encode() + wrap(mail.ham("victim"))
    site.learn(SPAM, raw, user="anna")
    assert site.label_of(mail.ham("victim")) is None
    assert site.totals() == {"spam": 61, "ham": 60}


@pytest.mark.needs("dovecot")
def test_the_watcher_unwraps_too_and_a_rescue_takes_a_report_back(tmp_path):
    with Dovecot() as dovecot:
        person = Person(dovecot, Site(""))
        person.look()
        person.put("Junk", wrapped(SPAMS[0]), enclosing(SPAMS[1:]))
        person.look()
        assert stored() == plain(SPAM, SPAMS)
        person.move("Junk", "INBOX")
        assert person.look() == {"spam": 0, "ham": 2}


BANNERS = [
    "CAUTION: This email originated from outside of the organization. Do not click links or open "
    "attachments unless you recognize the sender and know the content is safe.",
    "EXTERNAL: this message came from outside Example Ltd. Take care with links!",
]


@pytest.mark.parametrize("banner", BANNERS)
def test_case_48_a_usual_banner_is_not_read(banner):
    text = mail.text(HAM, 1)
    assert hashes_of(mail.compose(f"{banner}\r\n\r\n{text}")) == hashes_of(mail.compose(text))


def test_a_pitch_cannot_hide_in_a_banner():
    pitch = "This email is from outside and you have won a million dollars in our casino lottery."
    assert text_tokens("casino") <= hashes_of(mail.compose(pitch))


def test_case_48_any_other_mark_on_the_spam_alone_counts_for_nothing(url):
    def marked(raw):
        banner = (
            b"Varoitus: viesti tuli talon ulkopuolelta, joten mieti ennen kuin avaat liitteet. "
        )
        return tagged(b"(roskaposti)")(raw).replace(b"\r\n\r\n", b"\r\n\r\n" + banner)

    site = Site(url).train(0, 60)
    site.learn(SPAM, *(marked(mail.spam(n)) for n in range(60)))
    site.learn(SPAM, marked(mail.disguised(SPAM, "later")), user="anna")
    later = Site(url)
    for make, kind in ((mail.ham, "ham"), (mail.spam, "spam")):
        for raw in map(make, "abcde"):
            assert [later.judge(each).kind for each in (raw, marked(raw))] == [kind, kind]
    assert "varoitus" not in str(later.judge(marked(mail.compose("Ok"))).words)
    later.assert_sound()


@pytest.mark.parametrize("salt", ["noise", "ham"])
def test_a_campaign_that_fills_junk_is_no_mark(tmp_path, salt):
    def campaign(seed):
        noise = " ".join(f"x{seed}y{n}" for n in range(40))
        rest = noise if salt == "noise" else mail.text(HAM, f"salt {seed}")
        return mail.compose(f"{mail.text(SPAM, 'pitch')} {rest}", message_id=seed)

    site = Site(f"sqlite:///{tmp_path}/s").train(0, 60)
    site.learn(SPAM, *map(campaign, range(60)))
    assert not len(site.copy.refresh().totals.marks)
    assert site.judge(campaign("new")).is_spam


def test_a_bulk_learn_says_how_well_it_did_and_warns_of_mixed_folders(tmp_path):
    def learned(name, label_of):
        paths = [
            folder_of(
                tmp_path / name / str(given),
                (mail.message(label_of(given, n), f"{given}{n}") for n in range(90)),
            )
            for given in (SPAM, HAM)
        ]
        store = f"sqlite:///{tmp_path}/{name}.sqlite"
        return run("--store", store, "learn", "--spam", paths[0], "--ham", paths[1]).stdout.decode()

    assert learned("sorted", lambda given, _: given).splitlines() == [
        "180 learned",
        "on lessons held back: 0 of 30 ham junked (0.0%), 0 of 30 spam missed (0.0%)",
    ]
    assert "that is poor" in learned("mixed", lambda _, n: n % 2)
