"""The controller's metrics about itself, which a standby serves too."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

_PREFIX = "mpiflow_controller"
_BUCKETS = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)

WORKERS = Gauge(f"{_PREFIX}_workers", "Runs that are being driven, each by a thread.", registry=None)
RECONCILE_ERRORS = Counter(f"{_PREFIX}_reconcile_errors", "Reconciles that failed, and are repeated.", registry=None)
RECONCILE_SECONDS = Histogram(f"{_PREFIX}_reconcile_seconds", "A reconcile's time.", buckets=_BUCKETS, registry=None)
HOUSEKEEPING_FAILING = Gauge(
    f"{_PREFIX}_housekeeping_failing",
    "1 if the last round of a namespace's retention or pruning failed.",
    ["namespace", "duty"],
    registry=None,
)


def new_registry(is_leading: Callable[[], bool]) -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    Gauge(f"{_PREFIX}_leader", "1 while this replica holds the Lease.", registry=registry).set_function(is_leading)
    for metric in (WORKERS, RECONCILE_ERRORS, RECONCILE_SECONDS, HOUSEKEEPING_FAILING, ProcessCollector(registry=None)):
        registry.register(metric)
    return registry
