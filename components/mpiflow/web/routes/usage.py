"""GPU-hours and their cost."""

from fastapi import APIRouter, Response

from mpiflow.web.routes.context import NAMESPACE, User, attachment
from mpiflow.workflows.usage import By, Usage, usage

router = APIRouter()


class Csv(Response):
    media_type = "text/csv"


@router.get("/usage")
def get_all_usage(user: User, by: By = "namespace", since: str = "30d", until: str | None = None) -> Usage:
    """Of every namespace whose runs the user may list."""
    return usage(user.client_for_usage(None), by, since, until, all_namespaces=True)


@router.get(NAMESPACE + "/usage")
def get_usage(user: User, namespace: str, by: By = "user", since: str = "30d", until: str | None = None) -> Usage:
    return usage(user.client_for_usage(namespace), by, since, until)


@router.get("/usage.csv", response_class=Csv)
def get_all_usage_csv(user: User, by: By = "namespace", since: str = "30d", until: str | None = None) -> Response:
    return _download(get_all_usage(user, by, since, until), "all")


@router.get(NAMESPACE + "/usage.csv", response_class=Csv)
def get_usage_csv(
    user: User, namespace: str, by: By = "user", since: str = "30d", until: str | None = None
) -> Response:
    return _download(get_usage(user, namespace, by, since, until), namespace)


def _download(found: Usage, scope: str) -> Response:
    """Excel takes a file for UTF-8 only if it has a byte order mark."""
    name = f"usage-{scope}-by-{found.by}-{found.since:%Y%m%d}-{found.until:%Y%m%d}.csv"
    return Csv(found.to_csv().encode("utf-8-sig"), headers=attachment(name))
