"""Merges layers of settings (a file, form parameters, overrides) into a job, and reports all their problems at once."""

import copy
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pydantic import ValidationError

from mpiflow.job import field_types, uris, user_manifest, yaml_document, yaml_nodes
from mpiflow.job.launchers import filled
from mpiflow.job.launchers.line import Untranslatable
from mpiflow.job.problems import FieldPath, Mistake, Position, dotted, explain, invalid_job, position_of, section_at
from mpiflow.job.sections import Section, Source, Topology, Webhook
from mpiflow.job.units import quoted
from mpiflow.job.yaml_document import Document

Job = TypeVar("Job", bound=Section)

MAX_FIELDS = 200

_ONE_CHOICE = (Topology, Webhook)
_LOCATIONS = {("code", "uri"), ("dataset", "uri"), ("model", "uri"), ("checkpoints", "to"), ("workspace",)}


class Builder(Generic[Job]):
    """Sections merge key by key, lists and values replace, and None unsets."""

    def __init__(self, model: type[Job], *, read_files: bool = True) -> None:
        self._model, self._read_files = model, read_files
        self._recount = False
        self._data: dict[str, Any] = {}
        self._positions: dict[FieldPath, Position] = {}
        self._problems: list[Mistake] = []
        self._settings: list[str] = []
        self._before_settings: Builder[Job] | None = None

    def add_file(self, path: Path) -> Self:
        return self.add_text(yaml_nodes.read_file(path), str(path), path.parent)

    def add_text(self, text: str | bytes, origin: str, folder: Path | None = None) -> Self:
        text = yaml_nodes.decode(text, origin) if isinstance(text, bytes) else text
        read = None if user_manifest.looks_like_user_manifest(text) else yaml_document.parse(text, origin)
        if read is None or user_manifest.is_user_manifest(read.data):
            return self.add_data({"manifest": user_manifest.only_job(text, origin)}, origin)
        return self.add(read, folder)

    def add_data(self, data: object, origin: str = "", folder: Path | None = None) -> Self:
        return self.add(Document(data, {(): Position(origin)}), folder)

    def add_setting(self, setting: str) -> Self:
        """One override as `--set` gives it, such as `resources.gpus=8`."""
        self._before_settings = self._before_settings or copy.deepcopy(self)
        key, equals, text = setting.partition("=")
        key = key.strip()
        if not equals or not key:
            self._problems.append(Mistake(Position("--set"), (), "Write each as FIELD=VALUE, such as workers=8."))
            return self
        if key.startswith("command.") and not key[-1].isdecimal():
            message = "Only a sweep can replace one argument. Set all of `command`, or write $(NAME) and set env.NAME."
            self._problems.append(Mistake(Position("--set"), ("command",), message))
            return self
        self._settings.append(dotted((key,)))
        if not yaml_document.is_verbatim(self._path(key)):
            if text.strip() in yaml_nodes.NULLS:
                return self.add_data({key: None}, "--set")
            if text.lstrip().startswith(("[", "{")):
                return self.add_data({key: self.parse_value(text, "--set", key)}, "--set")
        return self.add_data({key: text}, "--set")

    def parse_value(self, text: str, origin: str, key: str) -> Any:
        """Parses YAML text as the value of one field."""
        read = yaml_document.parse(text, origin, self._path(key))
        self._problems += read.problems
        return read.data

    def add(self, layer: Document, folder: Path | None = None) -> Self:
        """Relative paths in the layer are resolved against `folder`, or else the working folder."""
        position, data = layer.positions[()], {} if layer.data is None else layer.data
        if not isinstance(data, Mapping):
            message = "A job is a set of keys, such as `name: my-job` and `command: [python, train.py]`."
            if isinstance(data, str) and (setting := re.fullmatch(r"([\w.]+)=(\S*)", data)):
                message = f"This takes YAML. Write `{setting[1]}: {setting[2]}`."
            raise position.error(message)
        if user_manifest.is_user_manifest(data):
            data = {"manifest": data}
        self._positions.setdefault((), position)
        self._problems += layer.problems
        fields = {str(key): value for key, value in data.items() if key != "$schema" and not str(key).startswith("x-")}
        if len(fields) > MAX_FIELDS:
            unknown = ", ".join(map(quoted, [key for key in fields if key not in self._model.model_fields][:3]))
            message = f"This has {len(fields):,} keys, such as {unknown}, and is not a job. Put variables under env."
            raise position.error(message)
        changes_a_translated_job = "translated_from" in self._data and "translated_from" not in fields
        if changes_a_translated_job and "command" in fields:
            filled.undo(self._data)
        for key, value in fields.items():
            self._add_field(key, value, layer, folder or Path())
            if changes_a_translated_job:
                path = self._path(key)
                changed = set(map(dotted, _paths(_expand_shorthand(value, path, None), path)))
                filled.release(self._data, changed)
                self._recount |= bool(changed & filled.COUNTS)
        return self

    def build(self, tolerated: Collection[tuple[FieldPath, str]] = ()) -> Job:
        job, mistakes = self._validated(tolerated)
        if job and not mistakes:
            return job
        if self._before_settings and not self._before_settings._validated(tolerated)[1]:
            mistakes = [_blame(self._settings, mistake) for mistake in mistakes]
        raise invalid_job(mistakes)

    def _validated(self, tolerated: Collection[tuple[FieldPath, str]]) -> tuple[Job | None, list[Mistake]]:
        try:
            data = self._model.translated(self._data, read_files=self._read_files, recount=self._recount)
            job = self._model.model_validate(data)
        except Untranslatable as error:
            mistake = Mistake(position_of(("command",), self._positions), ("command",), str(error))
            return None, [*self._problems, mistake]
        except ValidationError as error:
            return None, [*self._problems, *explain(error, self._model, self._positions)]
        mistakes = [
            Mistake(position_of(mistake[0], self._positions), *mistake)
            for mistake in job.mistakes()
            if mistake not in tolerated
        ]
        return job, [*self._problems, *mistakes]

    def _path(self, key: str) -> tuple[str, ...]:
        """Splits `labels.example.com/team` at the dots between fields, and not at those within a label."""
        path: tuple[str, ...] = ()
        while "." in key and (section_at(self._model, path) or path == ("inputs",)):
            step, key = key.split(".", 1)
            path += (step,)
        return (*path, key)

    def _add_field(self, key: str, value: Any, layer: Document, folder: Path) -> None:
        path = self._path(key)
        position = layer.positions.get((key,), layer.positions[()])
        for step in reversed(path[1:]):
            value = {step: value}
        if not isinstance(value, Mapping):
            self._positions = {known: where for known, where in self._positions.items() if known[:1] != path[:1]}
        self._positions |= dict.fromkeys(_paths(value, path[:1]), position)
        self._positions |= {
            (*path, *known[1:]): where for known, where in layer.positions.items() if known[:1] == (key,)
        }
        self._data[path[0]] = self._merge(self._data.get(path[0]), value, path[:1], folder)

    def _merge(self, old: Any, new: Any, path: FieldPath, folder: Path) -> Any:
        kind = section_at(self._model, path)
        if isinstance(new, Section):
            return new.model_dump(mode="json", exclude_defaults=True)
        new = _expand_shorthand(new, path, kind)
        if field_types.is_text(new) and (_is_location(path) or (path == ("resume_from",) and os.sep in str(new))):
            return uris.resolve_path(str(new).strip(), folder)
        if not isinstance(new, Mapping) or path == ("manifest",):
            return new
        if isinstance(old, list | tuple) and any(str(key).split(".")[0].isdigit() for key in new):
            message = "One item of a list cannot be set. Give the whole list, as in [a, b]."
            self._problems.append(Mistake(self._positions.get(path, Position()), path, message))
            return old
        result = dict(old) if isinstance(old, dict) else {}
        if new.keys() & set(choices := getattr(kind, "one_of", ()) if kind in _ONE_CHOICE else ()):
            result = {key: value for key, value in result.items() if key not in choices}
        for key, value in new.items():
            if value is None and kind is None and not yaml_document.is_kubernetes_data(path):
                result.pop(key, None)
            else:
                result[key] = self._merge(result.get(key), value, (*path, key), folder)
        if kind is Source and "digest" not in new and isinstance(old, dict) and old.get("uri") != result.get("uri"):
            result.pop("digest", None)  # It was the digest of the old URI's content.
        return result


def _blame(settings: list[str], mistake: Mistake) -> Mistake:
    """For a job that is valid without these settings. A line that they contradict keeps its position."""
    if mistake.position.origin == "--set":
        return mistake
    if not (mistake.field and mistake.position.line):
        return mistake._replace(position=Position("--set"))
    return mistake._replace(message=f"{mistake.message} The file alone is valid: check --set {', '.join(settings)}.")


def _is_location(path: FieldPath) -> bool:
    return path in _LOCATIONS or (path[0], *path[2:]) == ("inputs", "uri")


def _expand_shorthand(value: Any, path: FieldPath, kind: type | None) -> Any:
    """The long form of a section, so that `dataset: URI` and `dataset.secret` can be merged."""
    if path in (("rdma",), ("sagemaker",)):
        value = field_types.switch(value)
    if path in (("env",), ("rdma", "env")):
        try:
            return field_types.env_pairs(value)
        except ValueError:
            return value  # Validation reports it, along with every other problem.
    shorthand = getattr(kind, "shorthand", None)
    return {shorthand: value} if shorthand and field_types.is_text(value) else value


def _paths(value: Any, path: FieldPath) -> list[FieldPath]:
    if len(path) > yaml_nodes.MAX_DEPTH:
        raise Position().error(f"This is nested over the limit of {yaml_nodes.MAX_DEPTH} levels.", path[:1])
    inner = value.items() if isinstance(value, Mapping) else enumerate(value) if isinstance(value, list) else ()
    return [path, *(below for key, child in inner for below in _paths(child, (*path, key)))]
