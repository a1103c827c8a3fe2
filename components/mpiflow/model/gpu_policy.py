"""A site's prices and limits for GPU time. They are the same on a cluster and on one machine."""

import difflib
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Self

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ValidationError, model_validator

from mpiflow.job import MPIJob
from mpiflow.job import field_types as v
from mpiflow.job.sections import Rdma
from mpiflow.job.units import format_duration, quoted
from mpiflow.model.payer import gpu_type
from mpiflow.model.quota import Advice
from mpiflow.model.status import Data

ANY_TYPE = "default"
_MAX_TYPES = 200
_MAX_PRICE = 1e9


def with_unit(text: object) -> object:
    """A bare number is seconds, and someone who meant days would lose every run."""
    if isinstance(text, str) and (number := text.strip()).replace(".", "").isdecimal() and number.strip("0."):
        raise ValueError(f"{number} has no unit. Write it like {number}d or {number}h.")
    return text


def _price(value: object) -> float:
    try:
        if 0 <= (price := float(str(value))) < _MAX_PRICE:
            return price
    except ValueError:
        pass
    raise ValueError(f"{quoted(value)} is not a price. Write it like 2.50, and name the currency under `currency`.")


def _prices(given: object) -> dict[str, float]:
    try:
        given = yaml.load(given, yaml.BaseLoader) if isinstance(given, str) else given
    except yaml.YAMLError as error:
        raise ValueError(f"This is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(given, dict):
        return {ANY_TYPE: _price(given)}
    if len(given) > _MAX_TYPES:
        raise ValueError(f"Give at most {_MAX_TYPES} types of GPU.")
    return {str(name).lower(): _price(price) for name, price in given.items()}


def _currency(text: str) -> str:
    if not (text := text.strip()).isprintable() or len(text) > 16:
        raise ValueError("Give a short name, such as USD, EUR or credits.")
    return text


class Prices(Data, frozen=True):
    per_gpu_hour: dict[str, float] = {}
    """By the type of GPU, in lower case."""
    currency: str = "USD"

    def of(self, gpu: str) -> float | None:
        return self.per_gpu_hour.get(gpu.lower(), self.per_gpu_hour.get(ANY_TYPE))

    def preview(self, job: MPIJob) -> Iterator[Advice]:
        """What the job would cost. Nothing if it has no GPUs, or the site no prices."""
        if not (gpus := job.workers * job.resources.gpus) or not self.per_gpu_hour:
            return
        if (price := self.of(gpu := gpu_type(job))) is None:
            which = f"GPUs of the type {gpu}" if gpu else "a job that names no type of GPU"
            message = f"The site has no price for {which}, so the cost is unknown."
        else:
            each = f"{gpus:,} GPU{'s' * (gpus != 1)} at {price:,.{2 if round(price, 2) == price else 4}f}"
            message = f"It costs {gpus * price:,.2f} {self.currency} an hour: {each}."
            if job.timeout:
                most = gpus * price * job.timeout.total_seconds() / 3600
                message += f" Its timeout of {format_duration(job.timeout)} ends it at {most:,.2f} {self.currency}."
        yield Advice(field="resources.gpus", level="info", message=message)


class GpuPolicy(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    """docs/usage.md describes the fields."""

    gpu_prices: Annotated[dict[str, float], BeforeValidator(_prices)] = {}
    currency: Annotated[str, AfterValidator(_currency)] = "USD"
    default_timeout: Annotated[v.Limit, BeforeValidator(with_unit)] | None = None
    max_timeout: Annotated[v.Limit, BeforeValidator(with_unit)] | None = None
    idle_gpus_after: Annotated[v.LimitOrOff, BeforeValidator(with_unit)] = timedelta(minutes=30)

    @model_validator(mode="after")
    def _default_within_maximum(self) -> Self:
        if self.default_timeout and self.max_timeout and self.default_timeout > self.max_timeout:
            raise ValueError("default_timeout is over max_timeout. Lower the one, or raise the other.")
        return self

    @classmethod
    def explain(cls, error: ValidationError) -> str:
        return " ".join(cls._problem(details["loc"], details["type"], details["msg"]) for details in error.errors())

    @classmethod
    def _problem(cls, location: tuple[int | str, ...], kind: str, message: str) -> str:
        key = ".".join(map(str, location))
        if kind != "extra_forbidden":
            return f"{key}: {message.removeprefix('Value error, ').rstrip('.')}.".removeprefix(": ")
        known = list((cls if len(location) == 1 else Rdma).model_fields)
        close = difflib.get_close_matches(str(location[-1]), known, n=1)
        advice = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(known)}."
        return f"{key} is not a setting. {advice}"

    @property
    def prices(self) -> Prices:
        return Prices(per_gpu_hour=self.gpu_prices, currency=self.currency)

    def with_timeout(self, job: MPIJob) -> tuple[MPIJob, list[str]]:
        """The job with the timeout that it gets here, and the problem if it asks for more than it may have."""
        if job.timeout is None:
            timeout = self.default_timeout or self.max_timeout
            return job.model_copy(update={"timeout": timeout}) if timeout else job, []
        if self.max_timeout and job.timeout > self.max_timeout:
            asked, most = format_duration(job.timeout), format_duration(self.max_timeout)
            return job, [
                f"timeout: {asked} is over this site's max_timeout of {most}. Lower it: `--set timeout={most}`. "
                "A run that reaches its timeout can go on from its checkpoints with `mpiflow retry`."
            ]
        return job, []
