"""Whether the namespace lets the job's helpers reach the stores that it names."""

from collections.abc import Iterator

from mpiflow.backends.kubernetes.api.objects import NETWORK_POLICY, name_of
from mpiflow.backends.kubernetes.preflight.context import CheckContext
from mpiflow.backends.kubernetes.render import common, network_policies
from mpiflow.backends.kubernetes.site import SITE_CONFIG
from mpiflow.job import MPIJob, input_names
from mpiflow.model.check import Check
from mpiflow_initializers.locations import redacted

EGRESS_FIX = (
    f"Ask an admin to let pods with the label {common.TASK_LABEL} reach it, in a NetworkPolicy or under `egress` in "
    f"the ConfigMap {SITE_CONFIG}."
)


def egress(context: CheckContext) -> Iterator[Check]:
    """Only a warning: a network plugin may have policies of its own kind that allow more."""
    stores = remote_stores(context.job)
    if context.job.requirements:
        stores.append(("requirements", context.site.pip_proxy or context.site.pip_index or "the package index", None))
    if context.job.register:
        stores.append(("register", context.job.register.to, None))
    if context.job.tracking:
        stores.append(("tracking", context.job.tracking.mlflow, None))
    if not stores:
        return
    run_labels = context.job.labels | common.MANAGED_BY | {common.RUN_LABEL: context.job.name}
    labels = network_policies.helper_labels(run_labels)
    policies = network_policies.restricting(context.reader.all(NETWORK_POLICY), labels)
    rules = [*(rule for policy in policies for rule in policy["spec"].get("egress", ())), *(context.site.egress or ())]
    if not policies and context.site.egress is None:
        yield Check.ok("egress", "No NetworkPolicy restricts what the job's helpers may reach.")
    elif not network_policies.allows_more_than_dns(rules):
        cause = f"the NetworkPolicy {name_of(policies[0])}" if policies else "the site's `egress`"
        for field, uri, _ in stores:
            yield Check.warning(
                "egress", f"{field}: Under {cause}, no rule lets a pod reach {redacted(uri)}.", EGRESS_FIX
            )


def remote_stores(job: MPIJob) -> list[tuple[str, str, str | None]]:
    """The field, URI and Secret of each remote store that the job names."""
    named: list[tuple[str, str | None, str | None]] = [
        (input_names.field(name), source.uri, source.secret or job.secret) for name, source in job.sources.items()
    ]
    named.append(("checkpoints.to", job.checkpoints.to, job.store_secret))
    remote = ("s3://", "hf://", "http://", "https://")
    return [(field, uri, secret) for field, uri, secret in named if uri and uri.startswith(remote)]
