"""From a fault until 8 real ranks run again, while a rival waits for their quota."""

import statistics

import by_hand
from bare_api import PODS, TRAIN_JOBS, BareApi
from ranks import Ranks
from set_up import fresh_space, leading_controller, settle
from tables import row, table, verdict

from support.cluster_runs import shell_job
from support.waiting import until

RANKS = 8
GPUS = 2
"""Of each worker, so that one job takes the whole quota."""
WORKER = "jobset.sigs.k8s.io/replicatedjob-name=node,batch.kubernetes.io/job-completion-index=4"


def measure(cluster, options):
    (kill, delete, kept), (their_kill, their_delete, they_kept) = (
        _strike(cluster, submit, options.repeat) for submit in (_with_mpiflow, _by_hand)
    )
    caption = f"Seconds until all {RANKS} ranks run again, with a rival queued, median of {options.repeat}:"
    table(caption, "Fault", "mpiflow", "By hand", "Target")
    met = kill < 5 and kill <= 0.3 * their_kill
    row("SIGKILL of a rank", f"{kill:.1f}", f"{their_kill:.1f}", verdict(met, "Under 5, and 0.3 times"))
    met = delete <= 1.1 * their_delete
    row("A worker's pod is deleted", f"{delete:.1f}", f"{their_delete:.1f}", verdict(met, "1.1 times"))
    row("The run kept its turn", *("Yes" if each else "No" for each in (kept, they_kept)), verdict(kept, "Yes"))


def _with_mpiflow(space, _, script):
    job = shell_job(
        space, "struck", script, workers=RANKS, slots_per_worker=1, resources={"gpus": GPUS}, max_restarts=100
    )
    return space.client().submit(job)


def _by_hand(space, api, script):
    api.call("POST", TRAIN_JOBS, by_hand.train_job("struck", RANKS, space.queue, script))


def _strike(cluster, submit, repeat):
    """The median seconds after a kill and after a deletion, and whether the rival still waits."""
    with fresh_space(cluster, config={}, gpus=GPUS) as space, leading_controller(space):
        api, ranks = BareApi(cluster.admin_kubeconfig, space.namespace), Ranks(RANKS)
        run = submit(space, api, ranks.script)
        ranks.wait()
        api.call("POST", TRAIN_JOBS, by_hand.train_job("rival", RANKS, space.queue))
        until(lambda: _rival_waits(space), "the rival to be queued")
        kills, deletions = [], []
        for _ in range(repeat):
            settle()
            kills.append(ranks.seconds_after_a_kill())
        for _ in range(repeat):
            settle()
            deletions.append(ranks.seconds_to_recover(lambda: api.call("DELETE", PODS, labelSelector=WORKER)))
        kept = _rival_waits(space)
        api.call("DELETE", f"{TRAIN_JOBS}/rival")
        if run:
            run.cancel()
    return statistics.median(kills), statistics.median(deletions), kept


def _rival_waits(space):
    """If it is admitted, it finishes at once."""
    for workload in space.get("workloads"):
        if workload["metadata"]["ownerReferences"][0]["name"] == "rival":
            conditions = {each["type"]: each["status"] for each in workload.get("status", {}).get("conditions", ())}
            return conditions.get("QuotaReserved") == "False" and "Finished" not in conditions
    return False
