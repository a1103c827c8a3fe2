"""A stand-in for Kubeflow's Model Registry, and a proxy for faults in front of any registry.

The stand-in refuses a request that its published API description does not allow. It has that description in the form
of the `mr_openapi` models, which are generated from it. With MPIFLOW_TEST_MODEL_REGISTRY set to the address of a real
server, the same tests use that.
"""

import json
import os
import re
import secrets
import threading
from contextlib import closing, contextmanager

import pytest
import urllib3

from support.fault_servers import Reply, Server, forwarding_to

API = "/api/model_registry"


def reply(status, document):
    return Reply(status, json.dumps(document).encode(), {"content-type": "application/json"})


def refusal(status, message):
    return reply(status, {"code": str(status), "message": message})


class StandIn:
    def __init__(self, root):
        import mr_openapi as api

        self.root = root
        self.kinds = {
            "registered_model": (api.RegisteredModelCreate, api.RegisteredModel),
            "model_version": (api.ModelVersionCreate, api.ModelVersion),
            "model_artifact": (api.ModelArtifact, api.ModelArtifact),
        }
        self.stored, self.lock = {}, threading.Lock()

    def __call__(self, request):
        path = request.path.removeprefix(f"{self.root}/")
        nested = re.fullmatch(r"(registered_models|model_versions)/(\d+)/(versions|artifacts)", path)
        kind = f"model_{nested[3][:-1]}" if nested else path.removesuffix("s")
        if kind not in self.kinds:
            return Reply(404, b"404 page not found")
        parent = nested[2] if nested else request.query.get("parentResourceId")
        with self.lock:
            if request.method == "POST":
                return self.create(kind, parent, json.loads(request.body))
            if path.endswith("s"):
                items = [item for key, item in self.stored.items() if key[:2] == (kind, parent)]
                return reply(200, {"items": items, "size": len(items), "pageSize": 0, "nextPageToken": ""})
            found = self.stored.get((kind, parent, request.query["name"]))
            return reply(200, found) if found else refusal(404, "not found")

    def create(self, kind, parent, sent):
        asked, answered = self.kinds[kind]
        try:
            understood = asked.from_dict(sent).to_dict()
        except ValueError as error:
            return refusal(400, str(error))
        if unknown := [key for key in sent if understood.get(key) != sent[key]]:
            return refusal(400, f"not as described: {unknown}")
        if (key := (kind, parent or sent.get("registeredModelId"), sent["name"])) in self.stored:
            return refusal(409, "already exists")
        self.stored[key] = answered.from_dict(sent | {"id": str(len(self.stored) + 1)}).to_dict()
        return reply(201, self.stored[key])


class Registry(Server):
    """`name` is a model's name that no other test uses. `versions` reads past any fault."""

    def __init__(self, certs=None, host="127.0.0.1", api="v1alpha3"):
        self.root = f"{API}/{api}"
        real = os.environ.get("MPIFLOW_TEST_MODEL_REGISTRY")
        self.behind = None if real else Server(StandIn(self.root))
        self.direct, self.name = real or self.behind.url, f"model-{secrets.token_hex(4)}"
        super().__init__(forwarding_to(self.direct), certs, host)
        self.field = {"to": self.url, "kind": "kubeflow", "name": self.name}

    def get(self, path, **query):
        return urllib3.request("GET", f"{self.direct}{self.root}/{path}", fields=query).json()

    def versions(self):
        """Each with its `artifacts`."""
        if not (model := self.get("registered_model", name=self.name).get("id")):
            return []
        versions = self.get(f"registered_models/{model}/versions")["items"]
        return [each | {"artifacts": self.get(f"model_versions/{each['id']}/artifacts")["items"]} for each in versions]

    def close(self):
        super().close()
        if self.behind:
            self.behind.close()


@contextmanager
def running_registry(**options):
    with closing(Registry(**options)) as server:
        yield server


@pytest.fixture
def registry():
    with running_registry() as server:
        yield server


def down(request, answer):
    return Reply(503, b"<html>Application is not available</html>")


def losing_the_reply(to):
    """The server does the first POST whose path ends with `to`, and the client is told that it failed."""
    lost = []

    def fault(request, answer):
        done = answer(request)
        if request.method == "POST" and request.path.endswith(to) and not lost:
            lost.append(request)
            return Reply(504)
        return done

    return fault


def in_step(to):
    """Holds a POST whose path ends with `to` until a second one has come."""
    both = threading.Barrier(2)
    met = threading.Event()

    def fault(request, answer):
        if request.method == "POST" and request.path.endswith(to) and not met.is_set():
            both.wait(300)
            met.set()
        return answer(request)

    return fault


def needing(authorization):
    def fault(request, answer):
        sent = request.headers.get("authorization")
        return answer(request) if sent == authorization else refusal(401, f"{sent} is not valid")

    return fault
