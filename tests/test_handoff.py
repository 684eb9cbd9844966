"""What the LMTP proxy accepts from an SMTP-time gateway, and how it updates the history."""

import base64
import time

import pytest

from bayesmilter import policy
from bayesmilter.delivery import Delivery
from bayesmilter.errors import StoreError
from bayesmilter.filter import Filter
from bayesmilter.history import mailbox_updates
from bayesmilter.history.recorder import Recorder
from bayesmilter.lesson import HAM
from bayesmilter.message.headers import stamp
from tests.recording import RecordingSite
from tests.senders import ANNA, BEN, CARLA, KIM, arrived, received

TEAM, ABUSE = "team@example.org", "abuse@example.org"
TABLES = f'[history]\n[milter]\n[lmtp]\n[[recipients]]\nmatch = ["{ABUSE}"]\nexempt = true\n'


class TwoWorkerSite(RecordingSite):
    """The milter and the LMTP proxy each have their own filter and recorder."""

    def __init__(self, url, tables=TABLES, **store):
        super().__init__(url, tables, **store)
        self.lmtp_recorder = Recorder(self.store.history, self.settings, self.directory)

    def scan_by_milter(self, raw, *recipients, **delivery):
        """Return the message as the milter leaves it. Its history entries are not yet written."""
        decision = self._classify_message(raw, recipients, **delivery)
        assert self.recorder.note("milter", b"4F2A", decision, {})
        return stamp(raw, "X-Spam", decision.shared.header_fields("X-Spam"))

    def deliver_by_lmtp(self, raw, mailbox, reply_code=250, **delivery):
        decision = self._classify_message(raw, [mailbox], is_final=True, **delivery)
        assert self.lmtp_recorder.note("lmtp", b"4F2A", decision, {mailbox.encode(): reply_code})
        return decision

    def write_history(self):
        self.recorder.write()
        self.lmtp_recorder.write()

    def summarize_entries(self):
        return sorted((e.person, e.to, e.outcome, e.is_counted) for e in self.found())

    def _classify_message(self, raw, recipients, **delivery):
        self.copy.refresh()
        self.people.refresh(self.copy.head.epoch)
        worker_filter = Filter(self.copy, self.people, self.directory, self.settings, traces=True)
        encoded = [recipient.encode() for recipient in recipients]
        return worker_filter.judge(Delivery(raw, recipients=encoded, may_redirect=True, **delivery))


@pytest.fixture
def store_url(trained_file, tmp_path):
    return f"sqlite:///{trained_file.copy(tmp_path / 'own.sqlite')}"


@pytest.fixture
def site(store_url):
    return TwoWorkerSite(store_url)


def get_handoff_value(raw):
    return raw.partition(b"X-Spam-Handoff: ")[2].partition(b"\r\nAuthentication-Results")[0]


def test_lmtp_does_not_parse_the_body_again(site, monkeypatch):
    raw = site.scan_by_milter(arrived(), ANNA)
    monkeypatch.setattr("bayesmilter.filter.Filter._read", None)
    assert site.deliver_by_lmtp(raw, ANNA).shared.is_spam


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\r\n\r\n", b"\r\n\r\ncasino "),
        (b"Subject: ", b"Subject: casino "),
        (b"From: ", b"From: x"),
        (b"Handoff: ", b"Handoff: AAAA"),
        (b"Handoff: ", b"Handoff: \xff="),
    ],
)
def test_header_is_valid_only_for_its_own_message(site, old, new):
    raw = site.scan_by_milter(arrived(HAM), ANNA)
    assert site.deliver_by_lmtp(raw, ANNA).scan
    decision = site.deliver_by_lmtp(raw.replace(old, new, 1), ANNA)
    assert (decision.scan, decision.reason) == (None, "words")


def test_header_expires_and_needs_the_same_key(site, monkeypatch):
    raw = site.scan_by_milter(arrived(), ANNA)
    next_week = time.time() + 8 * 24 * 3600
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: next_week)
        assert not site.deliver_by_lmtp(raw, ANNA).scan
    key_path = site.settings.store.state_folder / "handoff.key"
    assert key_path.stat().st_mode & 0o777 == 0o600
    key_path.write_bytes(b"")
    assert not site.deliver_by_lmtp(raw, ANNA).scan


def test_header_reveals_no_bcc_and_has_a_bounded_size(site, monkeypatch):
    monkeypatch.setattr("random.randrange", lambda *bounds: 1 << 31)  # the id's size varies
    site.edit_list(BEN, [KIM], "allow", remove=False)
    raw = arrived()
    crowd = [f"user{index}@example.org" for index in range(1000)]
    bccs = [], [BEN], crowd
    values = [get_handoff_value(site.scan_by_milter(raw, ANNA, *bcc)) for bcc in bccs]
    [size] = set(map(len, values))
    assert 300 < size < 600
    assert not any(b"example" in base64.b64decode(value) for value in values)


def test_exemption_adds_no_header_and_covers_only_that_message(site):
    raw = arrived()
    assert site.scan_by_milter(raw, ANNA, login="kim") == raw
    assert site.deliver_by_lmtp(raw, ANNA).reason == "authenticated"
    assert site.deliver_by_lmtp(raw + b"casino\r\n", ANNA).shared.is_spam


def test_mail_to_only_an_exempt_alias_stays_exempt_for_its_members(site):
    raw = arrived()
    assert site.scan_by_milter(raw, ABUSE) == raw
    assert site.deliver_by_lmtp(raw, CARLA).reason == "recipient"
    # Naming the alias in To does not exempt a Bcc, or a later copy for another recipient.
    with_bcc = raw.replace(ANNA.encode(), ABUSE.encode()) + b"casino\r\n"
    for message in (site.scan_by_milter(with_bcc, ABUSE, BEN), site.scan_by_milter(raw, BEN)):
        assert site.deliver_by_lmtp(message, BEN).shared.is_spam


def test_content_filter_and_new_envelope_sender_change_no_verdict(site):
    site.edit_list(ANNA, [KIM], "allow", remove=False)
    site.learn(HAM, arrived(HAM))  # so that mail from Kim needs authentication
    site.edit_list(BEN, ["@mailer.example"], "block", remove=False)
    raw = site.scan_by_milter(arrived(), ANNA, BEN, sender=b"bounce@mailer.example")
    raw = received("127.0.0.1").encode() * 2 + raw
    decisions = [site.deliver_by_lmtp(raw, to, sender=b"owner@example.org") for to in (ANNA, BEN)]
    assert [decision.reason for decision in decisions] == ["allowed", "blocked"]


def test_only_the_mta_can_name_the_original_recipient(site):
    original_to = f"X-Original-To: {ABUSE}\r\n"
    raw = site.scan_by_milter(arrived(forged=original_to), ABUSE, TEAM)
    assert site.deliver_by_lmtp(raw, ANNA).reason == "words"
    assert site.deliver_by_lmtp(original_to.encode() + raw, ANNA).reason == "recipient"


def test_forwarding_user_cannot_junk_another_users_mail(site):
    site.edit_list(ANNA, [KIM], "block", remove=False)
    raw = site.scan_by_milter(arrived(HAM), ANNA)
    assert [site.deliver_by_lmtp(raw, to).reason for to in (ANNA, BEN)] == ["blocked", "words"]


def test_alias_keeps_its_settings_among_many_recipients(store_url, tmp_path):
    (tmp_path / "aliases").write_text(f"{ABUSE} {ANNA}, {BEN}\n")
    site = TwoWorkerSite(store_url, f"aliases_file = '{tmp_path}/aliases'\n{TABLES}")
    crowd = [f"user{index}@example.org" for index in range(100)]
    raw = site.scan_by_milter(arrived(), *crowd, ABUSE)
    reasons = [site.deliver_by_lmtp(raw, to).reason for to in (ANNA, crowd[-1])]
    assert reasons == ["recipient", "words"]


def test_alias_named_many_times_is_evaluated_once(store_url, tmp_path, monkeypatch):
    members = ", ".join(f"user{index}@example.org" for index in range(50))
    (tmp_path / "aliases").write_text(f"{TEAM} {members}\n")
    site = TwoWorkerSite(store_url, f"aliases_file = '{tmp_path}/aliases'\n{TABLES}")
    calls, reputation_class = [], policy.Standing
    monkeypatch.setattr(
        policy, "Standing", lambda *args: calls.append(1) or reputation_class(*args)
    )
    decision = site.decide(arrived(), *(f"team+{index}@example.org" for index in range(100)))
    assert (decision.shared.kind, len(calls)) == ("spam", 50)


def test_update_waits_for_the_other_worker_and_follows_a_retry(any_url, tmp_path):
    site = TwoWorkerSite(any_url, prefix=tmp_path.name).train()
    site.edit_list(ANNA, [KIM], "allow", remove=False)
    raw = site.scan_by_milter(arrived(), TEAM)
    site.deliver_by_lmtp(raw, ANNA)
    site.deliver_by_lmtp(raw, BEN, reply_code=452)
    site.lmtp_recorder.write()
    assert site.found() == []
    site.write_history()
    assert site.summarize_entries() == [
        (ANNA, TEAM, "delivered", True),
        (BEN, TEAM, "failed", False),
    ]
    site.deliver_by_lmtp(raw, BEN)
    site.write_history()
    assert site.summarize_entries()[1:] == [(BEN, TEAM, "junked", True)]
    assert site.tally() == {"judged": 2, "junked": 1}
    assert len(site.found(recipient=TEAM)) == 2


def test_identical_messages_keep_separate_entries(site):
    raw = arrived()
    for _ in range(2):
        site.deliver_by_lmtp(site.scan_by_milter(raw, ANNA), ANNA)
    site.write_history()
    assert site.summarize_entries() == [(ANNA, ANNA, "junked", True)] * 2


@pytest.mark.parametrize("method_name", ["add", "change"])
def test_update_counts_once_if_the_stores_reply_is_lost(site, monkeypatch, method_name):
    raw = site.scan_by_milter(arrived(), ANNA, BEN)
    site.recorder.write()
    for mailbox in (ANNA, BEN, CARLA):
        site.deliver_by_lmtp(raw, mailbox)
    store_method = getattr(site.store.history, method_name)

    def write_and_fail(*arguments):
        result = store_method(*arguments)
        if arguments[1]:  # `add` is also called with no rows
            raise StoreError("the connection was reset")
        return result

    with monkeypatch.context() as patch:
        patch.setattr(site.store.history, method_name, write_and_fail)
        with pytest.raises(StoreError):
            site.lmtp_recorder.write()
    site.lmtp_recorder.write()
    assert site.tally() == {"judged": 3, "junked": 3}
    assert len(site.found()) == 3


def test_delivery_is_recorded_if_the_other_worker_never_writes(site, monkeypatch):
    monkeypatch.setattr(mailbox_updates, "_MAX_ATTEMPTS", 2)
    site.deliver_by_lmtp(site.scan_by_milter(arrived(), ANNA), ANNA)
    for _ in range(2):
        site.lmtp_recorder.write()
    assert site.summarize_entries() == [(ANNA, ANNA, "junked", True)]
