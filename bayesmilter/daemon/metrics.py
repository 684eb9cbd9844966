"""`/metrics` for Prometheus. A source that fails loses only its own metrics."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, product
from typing import override

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from bayesmilter.daemon.health import Status, TrainerMetrics
from bayesmilter.daemon.quarantine import Quarantine
from bayesmilter.lesson import LABEL_NAMES
from bayesmilter.meters import GATEWAYS, LATENCY_BUCKETS, Meters
from bayesmilter.settings import Settings
from bayesmilter.sources import spool
from bayesmilter.verdict import KINDS


class _Snapshot(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    @override
    def collect(self) -> list[Metric]:
        return self._metrics


def render_metrics(
    settings: Settings, meters: Meters, quarantine: Quarantine, status: Status
) -> bytes:
    quarantined_count = len(quarantine.get_entries().quarantined)
    metrics = [
        _build_gauge("healthy", "Whether /health answers 200.", not status.problems),
        _build_gauge("quarantined_messages", "Killed a process twice.", quarantined_count),
        *_collect_from_counters(meters),
        *_collect_from_spool(settings),
    ]
    if status.metrics:
        metrics += _collect_from_trainer(status.metrics)
    return generate_latest(_Snapshot(metrics))


def _collect_from_counters(meters: Meters) -> Iterator[Metric]:
    def build_counter(
        name: str, text: str, labels: Iterable[str] = (), keys: Iterable[tuple[str, ...]] = ((),)
    ) -> Metric:
        family = CounterMetricFamily(f"bayesmilter_{name}", text, labels=list(labels))
        for key in keys:
            family.add_metric(key, meters.total(name, *key))
        return family

    labels = [(name,) for name in LABEL_NAMES]
    yield build_counter(
        "verdicts", "Messages judged.", ["gateway", "verdict"], product(GATEWAYS, KINDS)
    )
    yield build_counter("lessons", "Votes that this daemon cast.", ["label"], labels)
    yield build_counter(
        "corrections", "Lessons against our verdict, by true label.", ["label"], labels
    )
    yield build_counter("deferrals", "Faults in relaying, each answered with 451.")
    yield build_counter("restarts", "Processes replaced after dying or hanging.")
    yield build_counter("history_dropped", "Deliveries that the history had to leave out.")
    counts = accumulate(meters.total("latency", bound) for bound in LATENCY_BUCKETS)
    yield HistogramMetricFamily(
        "bayesmilter_scoring_seconds",
        "Time to judge a message.",
        list(zip(map(floatToGoString, LATENCY_BUCKETS), counts, strict=True)),
        meters.total("latency_sum"),
    )
    yield _build_gauge(
        "local_copy_age_seconds", "Since the stalest worker's refresh.", meters.get_replica_age()
    )


def _collect_from_spool(settings: Settings) -> list[Metric]:
    try:
        waiting_count = len(spool.waiting(settings.spool_folder))
        failed_count = len(spool.list_failed(settings.spool_folder))
    except OSError, RuntimeError:  # the second is for a user with no home; /health reports both
        return []
    return [
        _build_gauge("spooled_lessons", "Votes waiting in the spool.", waiting_count),
        _build_gauge("spool_failed_files", "Spool files renamed to .failed.", failed_count),
    ]


def _collect_from_trainer(values: TrainerMetrics) -> Iterator[Metric]:
    for name, text, label, counts in (
        ("store_messages", "Lessons in the store.", "label", values.example_counts),
        ("imap_accounts", "Watched accounts.", "state", values.account_counts),
    ):
        family = GaugeMetricFamily(f"bayesmilter_{name}", text, labels=[label])
        for key, count in counts.items():
            family.add_metric([key], count)
        yield family
    for name, text, value in (
        ("store_losses", "Times the store was found to have lost lessons.", values.loss_count),
        ("dropped_lessons", "Dropped to stay under the cap.", values.evicted_count),
    ):
        yield CounterMetricFamily(f"bayesmilter_{name}", text, value)
    for name, text, value in (
        ("store_bytes", "Size of the lessons and counts.", values.store_bytes),
        ("store_up", "Whether it can be read and kept up.", values.is_store_up),
        ("store_lost", "Whether a serious loss waits for a restore.", values.has_data_loss),
        ("store_risks", "Ways in which Redis may lose or refuse data.", values.risk_count),
        ("held_votes", "Votes in bursts, not counted.", values.held_vote_count),
    ):
        yield _build_gauge(name, text, value)


def _build_gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"bayesmilter_{name}", text, float(value))
