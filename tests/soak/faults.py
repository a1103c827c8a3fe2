"""The faults of runs, the moments at which they strike, and which of them one run can take."""

import itertools
from collections import Counter
from typing import NamedTuple


def _status(holding):
    return r"^PUT \S+/trainingruns/RUN/status", holding


def _step(name):
    return _status(rf'step\\":\\"{name}')


def _create(plural, suffix=""):
    return rf"^POST \S+/{plural}", f'"name": "RUN{suffix}'


def _delete(plural, suffix=""):
    return rf"^DELETE \S+/{plural}/RUN{suffix}", ""


# The controller's writes for a run, in their order. Each has a pattern for the request, and one for its body.
BEFORE_TRAINING = {
    "accept": _step("staging"),
    "create-policy": _create("networkpolicies"),
    "create-stager": _create("jobs", r"-\d+-dataset"),
    "create-restorer": _create("jobs", r"-\d+-restore"),
    "save-launching": _step("launching"),
    "create-runtime": _create("trainingruntimes"),
    "create-trainjob": _create("trainjobs"),
    "create-uploader": _create("jobs", r"-\d+-follow"),
    "save-training": _step("training"),
}
AFTER_TRAINING = {
    "create-log": _create("trainingrunlogs"),
    "save-stopping": _step("stopping"),
    "delete-stager": _delete("jobs", r"-\d+-dataset"),
    "delete-restorer": _delete("jobs", r"-\d+-restore"),
    "delete-uploader": _delete("jobs", r"-\d+-follow"),
    "save-collecting": _step("collecting"),
    "create-collector": _create("jobs", r"-\d+-collect"),
    "delete-collector": _delete("jobs", r"-\d+-collect"),
}
AT_ANY_END = {
    "save-announced": _status("posting the webhook"),
    "create-webhook": _create("jobs", r"-\d+-webhook"),
    "save-end": _status('"finished": "'),
    "delete-webhook": _delete("jobs", r"-\d+-webhook"),
    "delete-policy": _delete("networkpolicies"),
    "settle": _status('"settled": true'),
}
ON_A_RESTART = {"save-restart": _status('"phase": "Restarting"')}
ON_A_CANCEL = {"delete-trainjob": _delete("trainjobs"), "delete-runtime": _delete("trainingruntimes")}
WRITES = BEFORE_TRAINING | AFTER_TRAINING | AT_ANY_END | ON_A_RESTART | ON_A_CANCEL
USUAL_WRITES = [*BEFORE_TRAINING, *AFTER_TRAINING, *AT_ANY_END]
REQUESTS = WRITES | {"read": (r"^GET .*RUN", ""), "renew-lease": (r"^PUT \S+/leases/", "")}
_API_MOMENTS = [*USUAL_WRITES, *["read"] * 10, *["renew-lease"] * 4]
_END_MOMENTS = [*BEFORE_TRAINING, *["training"] * 12]

KINDS = {
    # About how many there are in 500 faults, and their moments.
    "kill-leader": (20, USUAL_WRITES),
    "kill-standby": (14, USUAL_WRITES),
    "kill-both-replicas": (20, USUAL_WRITES),
    "freeze-leader": (20, USUAL_WRITES),
    "kill-leader-before-write": (39, list(WRITES)),
    "kill-leader-after-write": (39, list(WRITES)),
    "api-401": (26, _API_MOMENTS),
    "api-410": (22, USUAL_WRITES),
    "api-429": (26, _API_MOMENTS),
    "api-5xx": (34, _API_MOMENTS),
    "api-hang": (6, [*USUAL_WRITES, *["read"] * 10]),
    "api-lost-reply": (51, USUAL_WRITES),
    "restart-api-server": (3, USUAL_WRITES),
    "restart-trainer": (4, list(BEFORE_TRAINING)),
    "kill-rank": (14, ["training"]),
    "hang-rank": (6, ["training"]),
    "kill-mpirun": (6, ["training"]),
    "kill-sidecar": (6, ["training"]),
    "kill-rank-with-no-controller": (5, ["training"]),
    "delete-worker-pod": (10, ["training"]),
    "force-delete-worker-pod": (6, ["training"]),
    "delete-launcher-pod": (8, ["training"]),
    "delete-worker-in-restart": (3, ["training"]),
    "delete-launcher-in-restart": (3, ["training"]),
    "kill-sidecar-in-restart": (3, ["training"]),
    "kill-node": (1, ["training"]),
    "cut-off-node": (2, ["training"]),
    "crash-loop": (2, ["training"]),
    "kill-stager-pod": (5, ["training"]),
    "kill-uploader-pod": (18, ["training"]),
    "kill-collector-pod": (12, ["collecting"]),
    "kill-webhook-pod": (12, ["collecting"]),
    "kill-submitter": (10, ["submitting"]),
    "race-submitters": (7, ["submitting"]),
    "cancel": (9, _END_MOMENTS),
    "delete": (5, _END_MOMENTS),
}
SECOND_FAULTS = {"delete-worker-in-restart", "delete-launcher-in-restart", "kill-sidecar-in-restart"}
OF_NODES = {"kill-node", "cut-off-node"}
_LOST_PODS = {"delete-worker-pod", "force-delete-worker-pod", "delete-launcher-pod", *SECOND_FAULTS, *OF_NODES}
_IN_PLACE = {"kill-rank", "hang-rank", "kill-mpirun", "kill-rank-with-no-controller"}
RESTARTS = dict.fromkeys((*_IN_PLACE, *_LOST_PODS, "kill-stager-pod"), 1) | {"crash-loop": 4}
NEW_ATTEMPTS = {"kill-stager-pod", "crash-loop"}
"""What these cost a run. No other fault may cost it anything."""
IN_TRAINING = {*_IN_PLACE, *_LOST_PODS, "crash-loop", "kill-sidecar", "kill-uploader-pod"}
ENDING = {"cancel", "delete"}


class Fault(NamedTuple):
    kind: str
    moment: str = ""

    def __str__(self):
        return f"{self.kind}@{self.moment}" if self.moment in REQUESTS else self.kind


def deal(weights, total, chance):
    """At least `total` faults and one of each kind, in the proportions of `weights`. A kind takes turns at moments."""
    counts = Counter(list(weights))
    while counts.total() < total:
        counts[min(weights, key=lambda kind: counts[kind] / weights[kind])] += 1
    pile = []
    for kind, count in counts.items():
        moments = KINDS[kind][1] if kind in KINDS else [""]
        turns = itertools.cycle(chance.sample(moments, len(moments)))
        pile += [Fault(kind, "training" if kind in ENDING and not at else next(turns)) for at in range(count)]
    chance.shuffle(pile)
    return pile


def choose_hand(pile, lanes):
    """The faults for one run. A small pile is spread over the lanes, so that it is done sooner."""
    size = 16 if len(pile) > 10 * lanes else 9
    hand = []
    # A restart in the same pods may be over before the controller looks.
    needs = {"save-restart": _LOST_PODS} | dict.fromkeys(ON_A_CANCEL, frozenset({"cancel"}))
    hardest_first = sorted(pile[1:], key=lambda fault: (fault.moment not in needs, fault.kind not in RESTARTS))
    for fault in pile[:1] + hardest_first:
        # What brings its moment about, unless the hand has that.
        kinds = needs.get(fault.moment, ())
        causes = [[]] if not kinds or any(held.kind in kinds for held in hand) else _causes(pile, kinds)
        fitting = (more for cause in causes if _fits(hand + (more := [*cause, fault])))
        if len(hand) < size and hand.count(fault) < pile.count(fault):
            hand += next(fitting, [])
    return hand


def _causes(pile, kinds):
    """One is added if the pile has none left."""
    return [
        [fault]
        for fault in (*pile, Fault(min(kinds), "training"))
        if fault.kind in kinds and fault.moment == "training"
    ]


def _fits(hand):
    writes = [fault.moment for fault in hand if fault.moment in WRITES]
    once = [fault.kind for fault in hand if fault.moment not in REQUESTS and fault.kind not in _IN_PLACE | _LOST_PODS]
    costs = [RESTARTS[fault.kind] for fault in hand if fault.kind in RESTARTS]
    ends = [fault for fault in hand if fault.kind in ENDING]
    return (
        len({*writes, *once}) == len(writes) + len(once)
        and (len(costs) == 1 or sum(costs) <= 3)
        and len(ends) <= 1
        and all(_comes(fault.moment, end) for end in ends for fault in hand)
    )


def _comes(moment, end):
    """Whether a run that is cancelled or deleted is sure to get to this moment."""
    order = ["renew-lease", "submitting", *BEFORE_TRAINING, "read", *ON_A_RESTART, "training"]
    if moment in order[: order.index(end.moment) + 1]:
        return True
    return end.kind == "cancel" and (end.moment == "training" or moment in AT_ANY_END)
