"""What every check is given."""

import re
from dataclasses import dataclass

from mpiflow.backends.kubernetes.api.client import Forbidden
from mpiflow.backends.kubernetes.api.objects import Object
from mpiflow.backends.kubernetes.api.read_cache import Reader
from mpiflow.backends.kubernetes.site import Site
from mpiflow.job import MPIJob
from mpiflow.model.check import Check


@dataclass(frozen=True)
class CheckContext:
    """`objects` is what an attempt would send, and `helper` a staging Job; only the thorough checks have them."""

    reader: Reader
    job: MPIJob
    site: Site
    user: str
    objects: tuple[Object, ...] = ()
    helper: Object | None = None

    @property
    def namespace(self) -> str:
        return self.reader.api.namespace


def forbidden(name: str, error: Forbidden, what: str = "") -> Check:
    refused = re.search(r'cannot (\w+) resource "([^"]+)"', error.message)
    right = " ".join(refused.groups()) if refused else "read what this needs"
    return Check.not_checked(name, f"{what}{': this' if what else 'This'} account may not {right}.")
