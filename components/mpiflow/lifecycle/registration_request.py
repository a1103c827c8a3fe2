"""What a client asks for when it registers a run's model."""

import math
import secrets
from collections.abc import Mapping

from mpiflow.errors import BadInput
from mpiflow.integrations import registry
from mpiflow.job import Registry
from mpiflow.model.record import Record, Registering


def wanted(record: Record, given: Mapping[str, str | None], metrics: Mapping[str, float]) -> Registering:
    """What is not given is as in the last try, or else the job. A Secret never follows to another address."""
    fields = {key: value for key, value in given.items() if value not in (None, "")}
    known = [each for each in (record.registration, record.job.register) if each]
    address = str(fields["to"]).strip().partition("#")[0].rstrip("/") if "to" in fields else None
    earlier = next((each for each in known if address in (None, each.to)), None)
    if earlier:
        fields = earlier.model_dump(include={"to", "kind", "name", "secret"}) | fields
    elif address is None:
        raise BadInput(
            f"The job of {record.id} has no `register`. Give the registry's address as `to`, and its `kind`."
        )
    if "kind" not in fields:
        raise BadInput("Give the registry's `kind` too: mlflow or kubeflow.")
    if len(metrics) > registry.MAX_METRICS or not all(map(_is_metric, metrics, metrics.values())):
        raise BadInput(f"metrics: Give at most {registry.MAX_METRICS} short names, each with a finite number.")
    kept = earlier.metrics if isinstance(earlier, Registering) else {}
    asked = Registering.of(Registry(**fields), record.job, secrets.token_hex(8))
    return asked.model_copy(update={"metrics": {name: float(value) for name, value in (metrics or kept).items()}})


def may_replace(record: Record) -> bool:
    """One request is served at a time. One whose registry is failing gives way to the next."""
    return record.registration is None or record.registration.answered


def _is_metric(name: object, value: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= 200 and isinstance(value, int | float) and math.isfinite(value)
