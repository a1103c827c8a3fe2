"""What the routes are given."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from mpiflow.web.accounts import Account
from mpiflow.web.logins import Login
from mpiflow.web.pool import Pool

NAMESPACE = "/namespaces/{namespace}"
RUN = NAMESPACE + "/runs/{run}"


@dataclass(frozen=True)
class Site:
    login: Login
    pool: Pool
    static: Path
    kfp_run_url: str | None = None
    sign_out: str | None = None


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


SiteOf = Annotated[Site, Depends(_site)]


def signed_in(request: Request, site: SiteOf) -> Account:
    account = site.login.account(request.state.credential)
    request.state.user = account.user()
    return account


User = Annotated[Account, Depends(signed_in)]


async def changes_nothing(request: Request) -> None:
    """Keeps a POST out of the log of writes."""
    request.state.changes_nothing = True


def attachment(name: str) -> dict[str, str]:
    """The header of a download."""
    plain = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    return {"Content-Disposition": f'attachment; filename="{plain}"'}
