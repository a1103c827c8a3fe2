"""Where a run's time went: a timeline of states, from which its goodput follows. Pure."""

from collections import defaultdict
from datetime import datetime
from typing import Literal, Self

from mpiflow.model.status import Stored, TimeSplit

MAX_SPANS = 40

State = Literal["idle", "waiting", "queued", "starting", "restarting", "training", "hung", "redone"]
"""`waiting` is a submission's first wait in the queue, and `idle` the time after its end. Neither lowers goodput."""


class Span(Stored, frozen=True):
    """It lasts until the next one begins."""

    state: State
    since: datetime


class Ledger(Stored, frozen=True):
    spans: tuple[Span, ...] = ()
    earlier: dict[str, float] = {}
    """The seconds in each state before the first span."""
    under_way: bool = False
    """This submission has trained or failed before, so that getting ready is restarting and not starting."""

    @property
    def state(self) -> State:
        return self.spans[-1].state if self.spans else "idle"

    def enter(self, state: State, time: datetime) -> Self:
        """Replaces whatever was noted from `time` on: the log tells late, but better, what an observer guessed."""
        time = max(time, self.spans[0].since) if self.earlier else time
        under_way = state != "idle" and (self.under_way or state in ("training", "restarting"))
        spans = [*(span for span in self.spans if span.since < time), Span(state=state, since=time)]
        return self._with_spans(spans).model_copy(update={"under_way": under_way})

    def get_ready(self, time: datetime) -> Self:
        return self.enter("restarting" if self.under_way else "starting", time)

    def queue(self, time: datetime) -> Self:
        return self.enter("queued" if self.under_way else "waiting", time)

    def hang(self, since: datetime, until: datetime) -> Self:
        return self._relabel("hung", since, until)

    def keep_until(self, saved: datetime | None, now: datetime) -> Self:
        """The training after a checkpoint's time is lost; with no checkpoint, all of it is."""
        if not self.spans:
            return self
        first, earlier = self.spans[0].since, dict(self.earlier)
        trained = earlier.get("training", 0)
        if lost := min(trained, max((first - saved).total_seconds(), 0)) if saved else trained:
            earlier.update(training=trained - lost, redone=earlier.get("redone", 0) + lost)
        return self.model_copy(update={"earlier": earlier})._relabel("redone", saved or first, now)

    def split(self, now: datetime) -> TimeSplit:
        seconds = self._seconds(now)
        seconds["queued"] += seconds["waiting"]
        return TimeSplit(**{name: round(seconds[name], 3) for name in TimeSplit.model_fields})

    def goodput(self, now: datetime) -> float | None:
        seconds = self._seconds(now)
        whole = sum(amount for state, amount in seconds.items() if state not in ("idle", "waiting"))
        return round(seconds["training"] / whole, 4) if whole else None

    def _seconds(self, now: datetime) -> defaultdict[str, float]:
        seconds = defaultdict(float, self.earlier)
        for span, end in zip(self.spans, [*(span.since for span in self.spans[1:]), now], strict=False):
            seconds[span.state] += max((end - span.since).total_seconds(), 0)
        return seconds

    def _relabel(self, state: State, since: datetime, until: datetime) -> Self:
        """Gives the training between two times another state."""
        spans = []
        for span, end in zip(self.spans, [*(span.since for span in self.spans[1:]), None], strict=False):
            first, last = max(span.since, since), min(end or until, until)
            if span.state != "training" or first >= last:
                spans.append(span)
                continue
            spans += [span] if span.since < first else []
            spans.append(Span(state=state, since=first))
            spans += [Span(state="training", since=last)] if last != end else []
        return self._with_spans(spans)

    def _with_spans(self, spans: list[Span]) -> Self:
        spans = [span for index, span in enumerate(spans) if index == 0 or span.state != spans[index - 1].state]
        earlier = dict(self.earlier)
        while len(spans) > MAX_SPANS:
            oldest = spans.pop(0)
            earlier[oldest.state] = earlier.get(oldest.state, 0) + (spans[0].since - oldest.since).total_seconds()
        return self.model_copy(update={"spans": tuple(spans), "earlier": earlier})
