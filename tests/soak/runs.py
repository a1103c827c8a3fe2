"""One run on the cluster under a set of faults. Once it is submitted, only a viewer and the admin look at it."""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from cluster.harness.gpu_nodes import GpuNodes, Pool
from cluster.harness.machine import restart
from cluster.harness.spaces import Space
from mpiflow import MPIJob, NoController
from mpiflow.errors import Unavailable
from mpiflow.model.record import run_name
from soak import processes, submitters, webhooks
from soak.admin import Admin
from soak.faults import ENDING, IN_TRAINING, OF_NODES, REQUESTS
from soak.promises import Promises
from soak.replicas import Replicas
from soak.training import Training
from support.api_proxy import EXPIRED
from support.cluster_runs import PATIENCE
from support.waiting import until

_KILLS = {"kill-leader": ["leader"], "kill-standby": ["standby"], "kill-both-replicas": ["leader", "standby"]}
_DAEMONS = {"restart-api-server": "kube-apiserver", "restart-trainer": "trainer-controller-manager"}
_TASKS = {"kill-stager-pod": ["stage", "restore"], "kill-collector-pod": ["collect"], "kill-webhook-pod": ["call"]}
_SUBMITTERS = {"kill-submitter": submitters.kill_submitter, "race-submitters": submitters.race_submitters}

_restarting = threading.Lock()


class Setting(NamedTuple):
    """What all runs share."""

    space: Space
    admin: Admin
    replicas: Replicas
    failed: threading.Event
    nodes: GpuNodes | None
    placement: Pool | None
    """The nodes that no fault strikes."""


class Abandoned(Exception):
    """Another trial has failed."""


class RunTrial:
    def __init__(self, setting, name, folder, chance):
        self.space, self.admin, self.replicas, self.failed, self.nodes, self.placement = setting
        self.name, self.folder, self.chance = name, folder, chance
        self.id = run_name(name, submitters.KEY)
        self.promises = Promises(self.space, self.admin, name, self.id, chance)
        self.struck, self.injected, self.background = [], [], []
        self.checked, self.on_first_post = 0, None
        self.pool = ThreadPoolExecutor(32)
        self.submitted, self.ended, self.over = threading.Event(), threading.Event(), threading.Event()

    def play(self, hand):
        """Gives the faults that struck."""
        with webhooks.receiving(self._on_post) as url, self.pool, ExitStack() as stack:
            if any(fault.kind in OF_NODES for fault in hand):
                self.placement = stack.enter_context(self.nodes.pool("aaa"))
            placed = {"scheduling": {"node_selector": self.placement.selector}} if self.placement else {}
            stack.callback(self._disarm)
            for fault in hand:
                if fault.moment in REQUESTS:
                    self._arm(fault, random.Random(self.chance.random()))
            stager = [self._hunt(fault, self._has_trained) for fault in hand if fault.kind == "kill-stager-pod"]
            self._submit(MPIJob.from_dict(self.promises.job() | placed | {"webhook": url}), hand)
            self.wait(lambda: all(hunt.done() for hunt in stager) or self.ended.is_set(), "its staging")
            if not any(fault.kind in ENDING and fault.moment in REQUESTS for fault in hand):
                self._train(hand)
            self._see_the_end(hand)
        self._check()
        return self._struck()

    def _submit(self, job, hand):
        """Whatever became of a submitter, an orchestrator would submit again."""
        (job_file := self.folder / "job.json").write_text(json.dumps(job.to_dict()))
        for fault in sorted(hand, reverse=True):
            if fault.kind in _SUBMITTERS:
                self._note(fault, _SUBMITTERS[fault.kind](self.space, job_file, self.chance))
        assert _patiently(lambda: self.space.client().submit(job, key=submitters.KEY)).id == self.id
        self.submitted.set()

    def _train(self, hand):
        training = Training(self)
        # Only a restart shows that the sidecar is back.
        for fault in sorted(hand, key=lambda fault: fault.kind != "kill-sidecar"):
            if fault.kind in IN_TRAINING:
                self._note(training.strike(fault), True)
        training.wait_for_ranks()
        for fault in hand:
            if fault.kind == "kill-webhook-pod" and self.chance.random() < 0.5:
                self.on_first_post = fault
            elif fault.moment == "collecting":
                self._hunt(fault, lambda: self.promises.posts)
        if end := next((fault for fault in hand if fault.kind in ENDING), None):
            time.sleep(self.chance.uniform(0, 3))
            self._end(end)
        else:
            self.promises.let_finish()

    def _end(self, fault):
        self.submitted.wait(PATIENCE)  # A later submit would start it again.
        if fault.kind == "cancel":
            _patiently(lambda: self.space.client().get(self.id).cancel(wait=False))
        else:
            self.admin.delete("trainingruns", self.id)
        self._note(fault, True)
        self.ended.set()

    def _see_the_end(self, hand):
        if any(fault.kind in ENDING for fault in hand):
            self.wait(self.ended.is_set, "the moment to end it")
        if not any(fault.kind == "delete" for fault in hand):
            record = self.wait(lambda: (record := self.record()).phase.final and record, "its end")
            self.promises.check_no_ranks_are_left()
            self.wait(self.promises.is_settled, "the controller to be done with it")
            self.wait(lambda: all(work.done() for work in self.background if not work.is_hunt), "its last faults")
            self.promises.check_the_end(record, [fault.kind for fault in self.struck], self.replicas.freezes)
            self.admin.delete("trainingruns", self.id)
        self.promises.check_nothing_is_left()

    def _arm(self, fault, chance):
        """At the first request of the controller that suits the fault's moment."""
        pattern, sending = (text.replace("RUN", self.id) for text in REQUESTS[fault.moment])
        skip = chance.randrange(10) if fault.moment == "read" else 0

        def inject(**what):
            injected = self.replicas.proxy.inject(pattern, sending=sending, skip=skip, **what)
            self.injected.append((fault if fault.kind.startswith("api") and "before" not in what else None, injected))

        def kill_leader():
            self._note(fault, self.replicas.kill("leader"))

        def beside(work, *arguments):
            inject(before=lambda: self._in_background(lambda: self._note(fault, work(*arguments))))

        match fault.kind:
            case "kill-leader-before-write":
                inject(before=kill_leader, hang=True)
            case "kill-leader-after-write":
                inject(after=kill_leader, lose_reply=True)
            case "freeze-leader":  # Its write is held meanwhile, and so arrives after the new leader's.
                freeze = partial(self.replicas.freeze_leader, chance.uniform(0, 6))
                inject(before=lambda: self._in_background(lambda: self._note(fault, freeze())).result())
            case kind if kind in _KILLS:
                beside(self._kill_replicas, _KILLS[kind], chance.uniform(0, 1.5))
            case kind if kind in _DAEMONS:
                beside(self._restart, _DAEMONS[kind])
            case "cancel" | "delete":
                inject(before=lambda: self._in_background(partial(self._end, fault)).result())
            case "api-410":
                beside(self._expire_watches, chance.randint(1, 4))
            case "api-hang":
                inject(hang=True)
            case "api-lost-reply":
                inject(lose_reply=True)
            case kind:
                status = chance.choice((500, 502, 503, 504)) if kind == "api-5xx" else int(kind[-3:])
                inject(status=status, times=chance.choice((1, 2, 6)))

    def _disarm(self):
        self.over.set()
        for _, injected in self.injected:
            self.replicas.proxy.withdraw(injected)

    def _kill_replicas(self, roles, delay):
        time.sleep(delay)
        return until(lambda: self.over.is_set() or (self.replicas.kill(*roles) and "hit"), roles, PATIENCE) == "hit"

    def _restart(self, daemon):
        with _restarting:
            restart(daemon)
            self.admin.objects("pods", self.id)
        return True

    def _expire_watches(self, times):
        proxy = self.replicas.proxy
        self.injected.append((None, expiry := proxy.inject("watch=true", times, status=200, body=EXPIRED)))
        proxy.cut_streams()
        until(lambda: expiry.hits or self.over.is_set(), "a new watch", PATIENCE)
        return expiry.hits

    def _hunt(self, fault, too_late):
        kinds, seconds = _TASKS[fault.kind], self.chance.uniform(0, 0.2)

        def hunt():
            while not (self.over.wait(0.1) or too_late() or fault in self.struck):
                self._note(fault, processes.kill_task(self.id, kinds, seconds))

        return self._in_background(hunt, is_hunt=True)

    def _on_post(self, when, document):
        self.promises.posts.append((when, document))
        if fault := len(self.promises.posts) == 1 and self.on_first_post:
            self._note(fault, processes.kill_task(self.id, _TASKS[fault.kind]))

    def _in_background(self, work, is_hunt=False):
        (future := self.pool.submit(work)).is_hunt = is_hunt
        self.background.append(future)
        return future

    def _note(self, fault, hit):
        if hit:
            self.struck.append(fault)

    def _struck(self):
        return [*self.struck, *(fault for fault, injected in self.injected if fault and injected.hits)]

    def _has_trained(self):
        return self.promises.starts() > 0

    def record(self):
        record = _patiently(lambda: self.space.viewer().get(self.id).record())
        self.promises.check_goodput(record)
        return record

    def wait(self, condition, what, closely=False):
        """Checks the promises meanwhile, unless it must watch `closely`."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert time.monotonic() < deadline, f"{self.id} is stuck, waiting for {what}."
            if self.failed.wait(0.1 if closely else 1):
                raise Abandoned
            if not closely and self.checked != len(self._struck()):
                self._check()
        return value

    def _check(self):
        self.checked = len(self._struck())
        for work in self.background:
            if work.done():
                work.result()
        self.replicas.check()
        self.promises.check()


def _patiently(ask):
    """Sits out an outage of the API server, or of the controller."""

    def answer():
        with suppress(Unavailable, NoController):
            return ask()

    return until(answer, "the API server and the controller", PATIENCE)
