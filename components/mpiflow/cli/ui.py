"""`mpiflow ui`, and `mpiflow dashboard` for a cluster's pod."""

import re
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from mpiflow.cli.common import Local, Namespace, note
from mpiflow.errors import BadInput

if TYPE_CHECKING:
    from mpiflow.web.accounts import Account
    from mpiflow.web.pool import Pool

DEFAULT_PORT = 8470


def _address(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]\S*", text):
        raise typer.BadParameter("Give an address that starts with https://.")
    return text


KfpRunUrl = Annotated[
    str | None,
    typer.Option(
        parser=_address,
        metavar="URL",
        envvar="MPIFLOW_KFP_RUN_URL",
        help="A pipeline run's page, to link back to. {id} and {namespace} are filled in.",
    ),
]


def ui(
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help=f"The port to listen on. Default: {DEFAULT_PORT}, or a free one."),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    local: Local = False,
    namespace: Namespace = None,
    kfp_run_url: KfpRunUrl = None,
) -> None:
    """Open the dashboard: for the cluster's runs, or with --local or no cluster, for this machine's."""
    import webbrowser

    from mpiflow.web import pages, server
    from mpiflow.web.logins import TokenLogin
    from mpiflow.web.pool import Pool
    from mpiflow.web.routes.context import Site

    account = _account(local, namespace, pool := Pool())
    try:
        listener = server.listen(DEFAULT_PORT if port is None else port)
    except BadInput:
        if port is not None:
            raise
        listener = server.listen(0)
    login, port = TokenLogin(account), listener.getsockname()[1]
    address = f"http://{server.LOOPBACK}:{port}/?token="
    if not (pages.FOLDER / "index.html").exists():
        note(pages.NOT_BUILT)
    runs = "this machine's runs" if account.local else f"the cluster's runs, as {account.user()}"
    note(f"The dashboard shows {runs}. Ctrl-C stops it, and the runs go on.")
    print(address + login.token, flush=True)
    if not no_browser:
        threading.Thread(target=webbrowser.open, args=[address + login.single_use_token()], daemon=True).start()
    server.serve(Site(login, pool, pages.FOLDER, kfp_run_url), listener)


def dashboard(
    url: Annotated[str, typer.Option(parser=_address, metavar="URL", help="The address that browsers use.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on loopback that the proxy uses.")] = 8080,
    namespaces: Annotated[
        list[str] | None,
        typer.Option("--namespace", "-n", help="A namespace to offer to those with rights in it; may be repeated."),
    ] = None,
    api_server: Annotated[str, typer.Option(parser=_address, metavar="URL")] = "https://kubernetes.default.svc",
    api_ca: Annotated[str, typer.Option(metavar="FILE", help="The API server's CA.")] = "/etc/mpiflow/ca.crt",
    sign_out: Annotated[str | None, typer.Option(metavar="PATH", help="The proxy's page for signing out.")] = None,
    kfp_run_url: KfpRunUrl = None,
) -> None:
    """Serve the dashboard behind an OAuth proxy, with each user's own token. runtimes/dashboard deploys it."""
    from mpiflow.web import pages, server
    from mpiflow.web.logins import ProxyLogin
    from mpiflow.web.pool import Pool
    from mpiflow.web.routes.context import Site

    login = ProxyLogin(url, api_server, api_ca, pool := Pool(), namespaces or ())
    listener = server.listen(port)
    note(f"Serving {url} at http://{server.LOOPBACK}:{listener.getsockname()[1]}")
    server.serve(Site(login, pool, pages.FOLDER, kfp_run_url, sign_out), listener)


def _account(local: bool, namespace: str | None, pool: "Pool") -> "Account":
    from mpiflow.backends.kubernetes.api.connection import NoCluster, connect
    from mpiflow.backends.local.backend import LocalBackend
    from mpiflow.web.accounts.cluster import ClusterAccount
    from mpiflow.web.accounts.local import LocalAccount

    if local and namespace:
        raise BadInput("--local shows this machine's runs, and --namespace a cluster's. Give only one of them.")
    with suppress(*([] if namespace else [NoCluster])):
        if not local:
            return ClusterAccount(connect(namespace), pool)
    return LocalAccount(LocalBackend(), pool)
