"""The run-time wrapper of every step: it reads the inputs, makes a client, and handles errors and signals."""

import functools
import inspect
import os
import signal
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from kfp.dsl import Artifact, Input

from mpiflow.client import Client
from mpiflow.errors import BadInput, MpiflowError
from mpiflow.kfp.parameter_substitution import extra_artifact_names, substitute


class SharedInput(NamedTuple):
    """An input that is declared in a table, so that steps can share it or pass it on."""

    default: str | float | bool
    description: str


BACKEND = {
    "backend": SharedInput("auto", "Where the work runs: kubernetes, local, or auto (kubernetes on a KFP server)."),
    "namespace": SharedInput("", "The namespace for the work. Default: the step's own, or the kubeconfig's."),
}


class Terminated(BaseException):
    """The step got SIGTERM or SIGINT. KFP kills it about a second later."""


def step(*shared: Mapping[str, SharedInput]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates a step function. The step also takes the `shared` inputs, and the `BACKEND` ones for its `client`."""

    fields = {name: field for group in (*shared, BACKEND) for name, field in group.items()}

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(**inputs: Any) -> Any:
            signal.signal(signal.SIGTERM, _terminate)
            signal.signal(signal.SIGINT, _terminate)
            try:
                inputs = {name: field.default for name, field in fields.items()} | substitute(inputs)
                return function(_connect(inputs.pop("backend"), inputs.pop("namespace")), **inputs)
            except MpiflowError as error:
                log(str(error))
                raise SystemExit(2 if isinstance(error, BadInput) else 1) from None
            except Terminated:
                raise SystemExit(128 + signal.SIGTERM) from None

        _declare_inputs(run, fields)
        return run

    return decorate


def on_server() -> bool:
    return "KFP_POD_NAME" in os.environ


def log(text: str) -> None:
    print(text, flush=True)


def _declare_inputs(function: Any, fields: Mapping[str, SharedInput]) -> None:
    """Adds inputs where KFP looks for them: in the signature, and in the docstring's `Args`."""
    signature = inspect.signature(function)
    own = [each for name, each in signature.parameters.items() if name not in ("client", "form", *fields)]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=type(field.default))
        for name, field in fields.items()
    ]
    function.__signature__ = signature.replace(parameters=own + added)
    # KFP's executor looks up the type of each artifact that it is sent.
    function.__annotations__ = function.__annotations__ | dict.fromkeys(extra_artifact_names(), Input[Artifact])
    described = "".join(f"\n    {name}: {field.description}" for name, field in fields.items())
    function.__doc__ = inspect.cleandoc(function.__doc__).replace("Args:", f"Args:{described}", 1)


def _connect(backend: str, namespace: str) -> Client:
    if backend == "kubernetes" or (backend == "auto" and on_server()):
        return Client.kubernetes(namespace or None)
    if backend not in ("auto", "local"):
        raise BadInput(f"backend is {backend!r}. Set it to kubernetes, local or auto.")
    if on_server():
        raise BadInput("backend is local, but on a KFP server each step has a pod of its own. Set it to kubernetes.")
    return Client.local()


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second signal must not cut the clean-up short.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise Terminated
