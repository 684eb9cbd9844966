"""Expensive mail runs off the event loop, and holds up no cheaper mail."""

import asyncio
import threading
from functools import partial

import pytest

from bayesmilter.delivery import Delivery
from bayesmilter.filter import Filter
from bayesmilter.gateways.dispatcher import Dispatcher
from bayesmilter.message import cpu_limit, pdf
from bayesmilter.message.cpu_limit import CpuTimeExceeded, limit_cpu_time
from bayesmilter.settings import Settings
from tests import mail
from tests.test_seeing import PITCH, attaching, pdf_of, pdf_saying

SLOW_PDF = pdf_of(b"0 0 m 9 9 l S\n" * 2_000_000)
PDF_MESSAGE = attaching("application/pdf", pdf_saying(PITCH))


@pytest.fixture(autouse=True)
def count_work_as_time(monkeypatch):
    """Each check of a CPU limit takes 0.2 ms, so that no result depends on the machine's speed."""
    thread_state = threading.local()

    def get_time():
        return getattr(thread_state, "seconds", 0.0)

    def advance_time():
        thread_state.seconds = get_time() + 0.0002
        return thread_state.seconds

    monkeypatch.setattr(cpu_limit, "thread_time", get_time)
    monkeypatch.setattr(cpu_limit, "monotonic", advance_time)


class ThreadRecordingFilter(Filter):
    """Records the thread that completes each scan."""

    def __init__(self, site):
        site.copy.refresh()
        super().__init__(site.copy, site.people, site.directory, Settings())
        self.thread_by_message = {}

    def judge_all(self, deliveries, explain=False):
        decisions = super().judge_all(deliveries, explain)
        for delivery in deliveries:
            self.thread_by_message[delivery.raw] = threading.current_thread()
        return decisions


@pytest.mark.parametrize(
    "raw",
    [
        PDF_MESSAGE,
        attaching("application/pdf", b"\n" + pdf_saying(PITCH)),
        mail.html(PITCH + "".join(f"<b style='top:{index}em'></b>" for index in range(4000))),
        mail.html(PITCH + "&a" * 60_000),
        mail.compose(PITCH, headers="a:\n" * 40_000),
    ],
    ids=["PDF", "PDF after an empty line", "styles", "references", "header fields"],
)
def test_a_small_but_expensive_message_leaves_the_event_loop(site, raw):
    filter_ = ThreadRecordingFilter(site)
    messages = [mail.ham(), raw, mail.compose("JVBER %PDF-")]

    async def scan_messages():
        dispatcher = Dispatcher(filter_, Settings())
        return await asyncio.gather(*[dispatcher.judge(Delivery(raw)) for raw in messages])

    expected = [filter_.judge(Delivery(message)).shared for message in messages[::2]]
    decisions = asyncio.run(scan_messages())
    assert len(raw) < 128 << 10
    threads = [filter_.thread_by_message[message] for message in messages]
    assert [thread is threading.current_thread() for thread in threads] == [True, False, True]
    assert [decision.shared for decision in decisions[::2]] == expected
    assert decisions[1].shared == filter_.judge(Delivery(raw)).shared


@pytest.mark.parametrize("is_from_disk", [False, True])
def test_slow_messages_hold_up_no_cheaper_message(site, is_from_disk):
    filter_ = ThreadRecordingFilter(site)
    slow_messages = [
        attaching("application/pdf", SLOW_PDF),
        *[mail.html(f"{PITCH} {index}" + "<b></b>x" * 300_000) for index in range(3)],
    ]
    cheap_messages = [mail.spam(), PDF_MESSAGE, attaching("image/png", bytes(300_000))]
    may_continue = threading.Event()

    async def scan_messages():
        dispatcher = Dispatcher(filter_, Settings())
        dispatcher._slow_thread.submit(may_continue.wait)  # as if it were busy indefinitely

        def submit_message(raw):
            if is_from_disk:
                return dispatcher.judge_from_disk(partial(Delivery, raw))
            return dispatcher.judge(Delivery(raw))

        slow_scans = asyncio.gather(*map(submit_message, slow_messages))
        try:
            await asyncio.wait_for(asyncio.gather(*map(submit_message, cheap_messages)), 60)
            assert set(filter_.thread_by_message) == set(cheap_messages)
        finally:
            may_continue.set()
        return [decision.shared.kind for decision in await slow_scans]

    assert asyncio.run(scan_messages())[1:] == ["spam"] * 3


def test_a_pdf_past_the_callers_limit_is_cancelled_and_the_next_is_read():
    with limit_cpu_time(0.02), pytest.raises(CpuTimeExceeded):
        pdf.text_of(SLOW_PDF)
    with limit_cpu_time(0.25):
        assert pdf.text_of(pdf_saying("next")) == "next"
