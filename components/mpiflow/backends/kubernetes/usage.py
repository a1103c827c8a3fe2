"""Usage sheets as TrainingUsages. No run owns them, and only the controller writes them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime

from mpiflow.backends.bookkeeping import SETTLING, Filed
from mpiflow.backends.kubernetes.api.client import Api, ApiError, Forbidden
from mpiflow.backends.kubernetes.api.objects import (
    TRAINING_RUN,
    TRAINING_USAGE,
    Object,
    deletion_deadline,
    dig,
    name_of,
    uid_of,
    version_of,
)
from mpiflow.backends.kubernetes.api.read_cache import Reader
from mpiflow.backends.kubernetes.renderer import read_site
from mpiflow.backends.kubernetes.training_runs.status import stored_record
from mpiflow.errors import BadInput, Conflict, MpiflowError
from mpiflow.model.metering import sheet_name, sheet_of
from mpiflow.model.usage import PRICES, Book, Sheet


class ClusterSheets:
    def __init__(self, api: Api) -> None:
        self._api = api

    def get(self, name: str) -> Filed | None:
        item = self._api.get(TRAINING_USAGE, name)
        return filed(item) if item else None

    def put(self, name: str, sheet: Sheet, token: str | None) -> None:
        metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "mpiflow"}}
        body = TRAINING_USAGE.type_meta | {"metadata": metadata, "data": sheet.to_json()}
        with _conflict(name, 409, *([404] if token else [])):
            if token:
                self._api.replace(TRAINING_USAGE, body | {"metadata": metadata | {"resourceVersion": token}})
            else:
                self._api.create(TRAINING_USAGE, body)

    def remove(self, name: str, token: str) -> None:
        with _conflict(name, 409):
            self._api.delete(TRAINING_USAGE, name, preconditions={"resourceVersion": token})


@contextmanager
def _conflict(name: str, *statuses: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status in statuses:
            raise Conflict(f"The usage sheet {name} has changed.") from error
        raise


def filed(item: Object) -> Filed:
    name = f"{item['metadata']['namespace']}/{name_of(item)}"
    return Filed(Sheet.parse(item.get("data", ""), name), item["metadata"]["resourceVersion"])


def may_use_gpus(run: Object) -> bool:
    """Without reading its record. A retry may have fewer GPUs than the attempts before it."""
    return bool(dig(run, "status", "gpus") or (dig(run, "status", "attempt") or 0) > 1)


def meter(run: Object, now: datetime, *, deleted: bool = False) -> tuple[str, Sheet] | None:
    """A TrainingRun's sheet, and its name. It is of the status alone, which no user can write."""
    if not may_use_gpus(run) or not (record := stored_record(run)):
        return None
    gone = deletion_deadline(run) or (now if deleted else None)
    if gone and now - gone > SETTLING:  # A finalizer keeps it, and its sheet may have been folded since.
        return None
    sheet = sheet_of(record, gone or now, version_of(run))
    return sheet_name(record), sheet.closed(gone) if gone else sheet


def books(api: Api) -> list[Book]:
    """Of the namespace, or with none, of the cluster. It takes the rights to list TrainingRuns and TrainingUsages."""
    found: dict[str, Book] = {api.namespace: Book(api.namespace)} if api.namespace else {}

    def book(item: Object) -> Book:
        namespace = item["metadata"]["namespace"]
        return found.get(namespace) or found.setdefault(namespace, Book(namespace))

    try:
        for page in api.pages(TRAINING_USAGE):
            for item in page["items"]:
                with _noting(book(item).warnings.append):
                    book(item).sheets[name_of(item)] = filed(item).sheet
    except ApiError as error:
        if error.status != 404:
            raise
        raise MpiflowError("This cluster keeps no usage yet. Ask an admin to apply runtimes/ again.") from None
    current = {(sheet.uid, sheet.revision) for each in found.values() for sheet in each.sheets.values()}
    for page in api.pages(TRAINING_RUN):
        for run in filter(may_use_gpus, page["items"]):
            if not (dig(run, "status", "finished") and (uid_of(run), version_of(run)) in current):
                with _noting(book(run).warnings.append):
                    if metered := meter(run, api.now()):
                        book(run).sheets[metered[0]] = metered[1]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda each: _add_prices(api.in_namespace(each.namespace), each), found.values()))
    return list(found.values())


def visible_books(api: Api, candidates: Callable[[], set[str]]) -> list[Book]:
    """The whole cluster's, or else those of the namespaces that the account can find, and may read."""
    try:
        return books(api.in_namespace(""))
    except Forbidden as error:
        refusal = error

    def if_allowed(namespace: str) -> list[Book]:
        with suppress(Forbidden):
            return books(api.in_namespace(namespace))
        return []

    with ThreadPoolExecutor(8) as threads:
        found = [
            book for each in threads.map(if_allowed, sorted({*candidates(), api.namespace} - {""})) for book in each
        ]
    if not found:
        raise refusal
    names = ", ".join(book.namespace for book in found)
    found[0].warnings.insert(0, f"This account may not read the whole cluster's usage. This is that of: {names}.")
    return found


def _add_prices(api: Api, book: Book) -> None:
    try:
        book.prices = read_site(Reader(api)).prices
    except BadInput as error:
        book.prices = book.sheets.get(PRICES, Sheet()).prices or book.prices
        if not isinstance(error, Forbidden):  # A viewer may not read the settings, and has the controller's copy.
            book.warnings.append(f"The prices of {book.namespace} are the last that were valid. {error}")


@contextmanager
def _noting(note: Callable[[str], None]) -> Iterator[None]:
    """One damaged object does not hide the others."""
    try:
        yield
    except MpiflowError as error:
        note(str(error))
