"""Who the user is, and what they may do where."""

from importlib.metadata import version

from fastapi import APIRouter, Depends

from mpiflow.web.models import Address, Namespaces, Permissions, Session
from mpiflow.web.routes.context import NAMESPACE, SiteOf, User, changes_nothing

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


@router.post("/links", dependencies=[Depends(changes_nothing)])
def make_link(site: SiteOf, body: Address) -> Address:
    """An address at which a browser downloads `url` with no header. It may work only once, and for a minute."""
    return Address(url=site.login.link(body.url))


@router.get("/namespaces")
def list_namespaces(user: User) -> Namespaces:
    return user.namespaces()


@router.get(NAMESPACE + "/permissions")
def get_permissions(user: User, namespace: str) -> Permissions:
    return user.permissions(namespace)
