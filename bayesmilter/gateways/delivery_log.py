"""What is noted of each delivery: a line in the log, the metrics, and the history if one is kept.

Only the history holds any of the mail's text.
"""

from collections.abc import Mapping

from bayesmilter.delivery import Decision
from bayesmilter.errors import printable
from bayesmilter.history.recorder import Recorder
from bayesmilter.logs import log_line
from bayesmilter.meters import Meters
from bayesmilter.verdict import EXEMPT

Replies = Mapping[bytes, int]  # the next hop's, by recipient


class DeliveryLog:
    def __init__(self, meters: Meters, recorder: Recorder | None = None) -> None:
        self._meters = meters
        self._recorder = recorder

    def note(
        self, gateway: str, queue_id: bytes, decision: Decision, replies: Replies | None = None
    ) -> None:
        self.write_line(gateway, queue_id, decision, replies)
        self.record(gateway, queue_id, decision, replies)

    def record(
        self, gateway: str, queue_id: bytes, decision: Decision, replies: Replies | None
    ) -> None:
        """Count the message in the metrics and add it to the history. Call this once for each."""
        was_counted = gateway == "lmtp" and decision.scan  # by the gateway that scanned it
        if decision.shared.kind != EXEMPT and not was_counted:
            self._meters.judged(gateway, decision.shared.kind, decision.seconds)
        if decision.results_status:
            self._meters.add("authentication_results", decision.results_status)
        if self._recorder and not self._recorder.note(gateway, queue_id, decision, replies or {}):
            self._meters.add("history_dropped")

    def write_line(
        self, gateway: str, queue_id: bytes, decision: Decision, replies: Replies | None
    ) -> None:
        verdict = decision.shared
        start = f"queue_id={_word(queue_id) or '-'} gateway={gateway}"
        if verdict.kind == EXEMPT:
            log_line(f"{start} skipped={verdict.reason}")
            return
        action = "folder" if decision.redirections else verdict.action
        verdicts = verdict, *decision.by_recipient.values()
        score = max([each.score for each in verdicts if each.kind != EXEMPT])
        codes = f" reply={','.join(map(str, dict.fromkeys(replies.values())))}" if replies else ""
        log_line(
            f"{start} verdict={verdict.kind} score={score:.2f} action={action} "
            f"ms={1000 * decision.seconds:.2f}{codes} reason={decision.reason}"
        )


def _word(text: bytes) -> str:
    return printable(text.decode("ascii", "replace"), 60).replace(" ", "?").replace("=", "?")
