"""The `webhook` operation: posts JSON to a URL. The URL may be secret, so no message holds any part of it."""

import json
import os
import re
from typing import Any
from urllib.parse import unquote

import urllib3

from mpiflow_initializers import chat
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput, MpiflowError
from mpiflow_initializers.http.client import HttpClient
from mpiflow_initializers.retries import Backoff, Transient
from mpiflow_initializers.tasks.spec import Task

_PATIENCE = 10
"""Seconds after which no further try starts; a run's end waits for its webhook."""


def post(url: str, document: dict[str, Any], credentials: Credentials, simpler: dict[str, Any] | None = None) -> None:
    """`simpler` is posted instead if the server finds fault with the document."""
    match = re.fullmatch(r"(https?://)(?:([^/]*)@)?([\w.:\[\]-]+)([/?][!-~]*)?", url.strip())
    if not match:
        raise BadInput("Its address is not an http:// or https:// URL. Correct it.")
    scheme, login, host, path = match.groups("")
    headers = {"Content-Type": "application/json"}
    headers |= urllib3.make_headers(basic_auth=unquote(login)) if login else {}
    try:
        status = _send(f"{scheme}{host}/{path.removeprefix('/')}", headers, json.dumps(document).encode(), credentials)
    except MpiflowError as error:
        reason = str(error).replace(f"{scheme}{host}", "its server").replace(host.rsplit(":", 1)[0], "its server")
        raise MpiflowError(reason[:1].upper() + reason[1:]) from None
    if status == 400 and simpler:
        post(url, simpler, credentials)
    elif not 200 <= status < 300:  # A redirect is not followed: the result would go where nobody asked for it.
        raise MpiflowError(f"Its server answered HTTP {status}. Check its URL.")


def run_task(task: Task) -> dict[str, Any]:
    credentials = Credentials.for_task(task)
    url, document = _url(task.arguments, credentials), json.loads(task.arguments["document"])
    form = (task.arguments.get("format") or chat.format_for(url)) if "message" in task.arguments else "json"
    if form == "json":
        post(url, document, credentials)
    elif form == "slack":
        body = chat.for_slack(chat.Message.from_json(task.arguments["message"]))
        post(url, body, credentials, {"text": document["text"], "mrkdwn": False, "unfurl_links": False})
    else:
        post(url, chat.for_teams(chat.Message.from_json(task.arguments["message"])), credentials)
    return {}


def _url(webhook: dict[str, Any], credentials: Credentials) -> str:
    if "url" in webhook:
        return str(webhook["url"])
    if variable := webhook.get("env"):
        if not os.environ.get(variable):
            raise BadInput(f"Set {variable} where you submit a local run, or use `webhook: {{secret: NAME}}`.")
        return os.environ[variable]
    keys = [key for key in credentials.secret if key.lower() == "url"] or list(credentials.secret)
    if len(keys) != 1:
        raise BadInput(f"The Secret {webhook.get('secret')} has no key `url`. Put the webhook's URL under that key.")
    return credentials.secret[keys[0]]


def _send(url: str, headers: dict[str, str], body: bytes, credentials: Credentials) -> int:
    http, backoff = HttpClient(credentials), Backoff(1, tries=3)
    while True:
        try:
            response = http.send("POST", url, headers, body)
        except Transient as fault:
            if not backoff.wait(_PATIENCE, fault.after):
                raise
        else:
            response.close()
            return response.status
