"""A job's pod sets against a ResourceQuota, a LimitRange and a ClusterQueue. Pure."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from mpiflow.backends.kubernetes.api.objects import Object, condition, dig, name_of
from mpiflow.backends.kubernetes.preflight.pod_sets import Amounts, PodSet, amounts, quantity, total
from mpiflow.model.check import Check

_NONE = Decimal()
_SMALLER = "Lower `workers` or `resources`"


def against_quota(quota: Object, pod_sets: Sequence[PodSet]) -> Iterator[Check]:
    title = f"ResourceQuota {name_of(quota)}"
    if quota["spec"].get("scopes") or quota["spec"].get("scopeSelector"):
        yield Check.not_checked("quota", f"{title} applies only to some pods.", "See `kubectl describe quota`.")
        return
    asked = {"pods": Decimal(sum(pod_set.replicas for pod_set in pod_sets)), **total(pod_sets)}
    asked |= {f"{kind}.{name}": n for kind in ("requests", "limits") for name, n in total(pod_sets, kind).items()}
    used = amounts(dig(quota, "status", "used"))
    for key, hard in amounts(quota["spec"].get("hard")).items():
        kind, _, name = key.rpartition(".")
        kind = kind or "requests"
        counted = name in ("cpu", "memory") and kind in ("requests", "limits")
        undeclared = [
            s.role for s in pod_sets if counted and not all(dig(c, "resources", kind, name) for c in s.containers)
        ]
        if undeclared:
            summary = f"{title} refuses pods that set no {kind}.{name}, as the {' and the '.join(undeclared)} would."
            fields = f"resources.{name} and launcher.{name}" if key != "limits.cpu" else "it with pod_patch"
            yield Check.failed("quota", summary, f"Set {fields}, or ask an admin for a LimitRange with a default.")
        elif key in asked:
            free = max(hard - used.get(key, _NONE), _NONE)
            summary = f"{title}: {_figures(key, asked[key], used.get(key, _NONE), free)}."
            wait = "" if asked[key] > hard else ", wait for other pods to end"
            fix = f"{_SMALLER}{wait}, or ask an admin to raise the quota."
            yield Check.ok("quota", summary) if asked[key] <= free else Check.failed("quota", summary, fix)


def against_limit_range(limit_range: Object, pod_sets: Sequence[PodSet]) -> Iterator[Check]:
    title, problems = f"LimitRange {name_of(limit_range)}", []
    for rule in limit_range["spec"]["limits"]:
        for pod_set in pod_sets:
            sizes = {
                "Pod": [(pod_set.per_pod(), pod_set.per_pod("limits"))],
                "Container": [
                    (amounts(c["resources"]["requests"]), amounts(c["resources"]["limits"])) for c in pod_set.containers
                ],
            }
            problems += [
                f"the {pod_set.role} {text}" for size in sizes.get(rule["type"], ()) for text in _breaks(rule, *size)
            ]
    for problem in dict.fromkeys(problems):
        fix = "Change `resources` or `launcher`, set limits with pod_patch, or ask an admin to change the range."
        yield Check.failed("limit-range", f"{title}: {problem}.", fix)
    if not problems:
        yield Check.ok("limit-range", f"The pods are within the {title}.")


def against_cluster_queue(queue: Object, pod_sets: Sequence[PodSet]) -> Iterator[Check]:
    title = f"ClusterQueue {name_of(queue)}"
    if inactive := condition(queue, "Active", status="False"):
        yield Check.failed("cluster-queue", f"{title}: {inactive['message']}", "Ask an admin to repair the queue.")
    shares = bool(queue["spec"].get("cohortName") or queue["spec"].get("cohort"))
    flavors = [flavor for group in queue["spec"].get("resourceGroups", ()) for flavor in group["flavors"]]
    nominal = _by_resource(flavors, "nominalQuota")
    used = _by_resource(dig(queue, "status", "flavorsReservation") or (), "total")
    for name, asked in total(pod_sets).items():
        if name not in nominal:
            fix = "Ask an admin to add it to coveredResources, unless Kueue's configuration excludes it."
            yield Check.failed("cluster-queue", f"{title} does not cover {name}, so it never admits the job.", fix)
            continue
        taken, quota = sum(used.get(name, ()), _NONE), sum(nominal[name], _NONE)
        summary = f"{title}: {_figures(name, asked, taken, max(quota - taken, _NONE))}."
        largest = max(pod_set.per_pod().get(name, _NONE) * pod_set.replicas for pod_set in pod_sets)
        if largest > max(nominal[name]) or asked > quota:
            borrow = Check.warning("cluster-queue", summary, "The job starts only if it can borrow from the cohort.")
            yield borrow if shares else Check.failed("cluster-queue", summary, f"{_SMALLER}, or choose another queue.")
        elif asked > quota - taken:
            yield Check.warning("cluster-queue", summary, "The job will wait in the queue.")
        else:
            yield Check.ok("cluster-queue", summary)


def _figures(name: str, asked: Decimal, used: Decimal, free: Decimal) -> str:
    return f"{name} {quantity(name, asked)} requested, {quantity(name, used)} used, {quantity(name, free)} free"


def _by_resource(flavors: Sequence[Object], key: str) -> dict[str, list[Decimal]]:
    found: dict[str, list[Decimal]] = {}
    for flavor in flavors:
        for name, amount in amounts({item["name"]: item.get(key, 0) for item in flavor["resources"]}).items():
            found.setdefault(name, []).append(amount)
    return found


def _breaks(rule: Object, requests: Amounts, limits: Amounts) -> Iterator[str]:
    for name, least in amounts(rule.get("min")).items():
        if (asked := requests.get(name, _NONE)) < least:
            yield f"requests {name} {quantity(name, asked)}, under the minimum of {quantity(name, least)}"
    for name, most in amounts(rule.get("max")).items():
        if name not in limits:
            yield f"sets no limit on {name}"
        elif (asked := max(limits[name], requests.get(name, _NONE))) > most:
            yield f"asks for {name} {quantity(name, asked)}, over the maximum of {quantity(name, most)}"
    for name, limit in amounts(rule.get("default")).items():
        if limits.get(name) == limit < requests.get(name, _NONE) <= amounts(rule.get("max")).get(name, Decimal("inf")):
            yield f"requests {name} {quantity(name, requests[name])}, over the default limit of {quantity(name, limit)}"
    for name, ratio in amounts(rule.get("maxLimitRequestRatio")).items():
        if not requests.get(name) or limits.get(name, Decimal("inf")) / requests[name] > ratio:
            yield f"needs a limit on {name} of at most {quantity('', ratio)} times its request"
