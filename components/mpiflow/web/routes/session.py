"""Who the user is, and what they may do where."""

from importlib.metadata import version

from fastapi import APIRouter

from mpiflow.web.models import Namespaces, Permissions, Session
from mpiflow.web.routes.context import NAMESPACE, SiteOf, User

router = APIRouter()


@router.get("/session")
def get_session(user: User, site: SiteOf) -> Session:
    return Session(
        user=user.user(),
        mode="local" if user.local else "cluster",
        namespace=user.first_namespace(),
        version=version("mpiflow"),
        sign_out=site.sign_out,
    )


@router.get("/namespaces")
def list_namespaces(user: User) -> Namespaces:
    return user.namespaces()


@router.get(NAMESPACE + "/permissions")
def get_permissions(user: User, namespace: str) -> Permissions:
    return user.permissions(namespace)
