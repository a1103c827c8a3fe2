"""The mirrors file: where to look before, or instead of, an origin."""

import difflib
from collections import ChainMap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from mpiflow_initializers import locations
from mpiflow_initializers.credentials import Credentials
from mpiflow_initializers.errors import BadInput
from mpiflow_initializers.locations import HubLocation, Location

MAX_BYTES = 1024 * 1024
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_TOP_KEYS = ("version", "offline", "mirrors", "allow_hosts")
_SCHEMES = ("hf", "s3", "http", "https")


class Target(NamedTuple):
    """One mirror: a server, a prefix in S3, or a folder."""

    url: str
    token_env: str | None = None
    endpoint: str | None = None
    profile: str | None = None
    anonymous: bool = False

    @property
    def is_server(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    def credentials(self, given: Credentials) -> Credentials:
        """A mirror with its own endpoint or profile is another store, so the source's secret does not apply."""
        own = {"AWS_ENDPOINT_URL_S3": self.endpoint, "AWS_PROFILE": self.profile}
        settings = {name: value for name, value in own.items() if value}
        anonymous = {"MPIFLOW_S3_ANONYMOUS": "true"} if self.anonymous else {}
        return Credentials(ChainMap(anonymous, settings or given.secret), given.env)  # type: ignore[arg-type]


class Rule(NamedTuple):
    prefix: str
    to: tuple[Target, ...]

    def rest(self, location: Location) -> str | None:
        """What follows the prefix, if it applies. A prefix ends at a slash: `s3://data` is not `s3://data2`."""
        text = f"hf://{location.repository}" if isinstance(location, HubLocation) else str(location)
        prefix = self.prefix if self.prefix.endswith("/") else f"{self.prefix}/"
        return text[len(prefix) :] if f"{text}/".startswith(prefix) else None


@dataclass(frozen=True)
class Mirrors:
    rules: tuple[Rule, ...] = ()
    offline: bool = False
    allow_hosts: tuple[str, ...] = ()

    @classmethod
    def configured(cls, credentials: Credentials) -> "Mirrors":
        path = Credentials({}, credentials.env).get("MPIFLOW_MIRRORS")
        return cls.from_file(Path(path)) if path else cls()

    @classmethod
    def from_file(cls, path: Path) -> "Mirrors":
        try:
            with path.expanduser().open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
        except OSError as error:
            raise BadInput(f"Cannot read the mirrors file {path}: {error.strerror}.") from error
        if len(data) > MAX_BYTES:
            raise BadInput(f"{path} is over 1 MiB, too large for a mirrors file.")
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise BadInput(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
        return cls.from_text(text, str(path), path.absolute().parent)

    @classmethod
    def from_text(cls, text: str, name: str = "mirrors", folder: Path | None = None) -> "Mirrors":
        """A relative path in the text starts at `folder`."""
        try:
            return _Reader(name, folder or Path.cwd()).read(text)
        except RecursionError:
            raise BadInput(f"{name}: its `<<` keys are nested too deeply. Write the settings out.") from None

    def targets(self, location: Location) -> list[tuple[Target, str]]:
        """The mirrors of every rule that applies, in the file's order, each with what follows its rule's prefix."""
        matches = [(rule, rule.rest(location)) for rule in self.rules]
        return list(dict.fromkeys((target, rest) for rule, rest in matches if rest is not None for target in rule.to))

    def allows(self, url: str) -> bool:
        """Offline, a request may go only to a mirror: an origin's download hosts cannot be known in advance."""
        host = locations.host_of(url)
        address = host.partition("://")[2]
        servers = {locations.host_of(target.url) for rule in self.rules for target in rule.to if target.is_server}
        return (
            not self.offline or host in servers or not {address, address.rsplit(":", 1)[0]}.isdisjoint(self.allow_hosts)
        )


class _Reader:
    """Reads YAML nodes, for their line numbers. It is strict, so that a typo never means `offline: false`."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder
        self._mappings: dict[tuple[int, tuple[str, ...]], dict[str, Any]] = {}
        """Each is read once, however many aliases name it."""

    def read(self, text: str) -> Mirrors:
        import yaml

        if "\0" in text:
            raise BadInput(f"{self._name} holds zero bytes, as UTF-16 does. Save the file as UTF-8.")
        text = text.expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")
        try:
            documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.value != ""]
        except (yaml.YAMLError, RecursionError) as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or "unreadable text"
            raise BadInput(f"{self._name}{f', line {mark.line + 1}' if mark else ''}: not YAML: {problem}.") from None
        if not documents:
            raise BadInput(f"{self._name} is empty. Fill it in, or write `mirrors: []` to go straight to the origins.")
        if len(documents) > 1:
            self._fail(documents[1], "a second document starts here. Join the two.")
        top = self._mapping(documents[0], _TOP_KEYS)
        if "version" in top and self._text(top["version"]) not in ("1", "1.0"):
            self._fail(top["version"], "this mpiflow reads only `version: 1`.")
        hosts = [locations.with_scheme(self._text(node)) for node in self._list(top.get("allow_hosts"))]
        return Mirrors(
            tuple(map(self._rule, self._list(top.get("mirrors")))),
            "offline" in top and self._boolean(top["offline"]),
            tuple(locations.host_of(host).partition("://")[2] for host in hosts),
        )

    def _rule(self, node: Any) -> Rule:
        fields = self._mapping(node, ("prefix", "to"))
        if "prefix" not in fields or not self._list(fields.get("to")):
            self._fail(node, 'a mirror needs `prefix` and `to`, as in {prefix: "hf://", to: ["s3://mirror/hf"]}.')
        scheme, found, rest = self._address(fields["prefix"]).partition("://")
        if not found or scheme not in _SCHEMES or "*" in rest:
            self._fail(fields["prefix"], "a prefix starts with hf://, s3:// or https://, and holds no `*`.")
        if scheme == "hf" and "@" in rest:
            self._fail(fields["prefix"], "a prefix names repositories, with no revision.")
        prefix = f"{scheme}://{rest.removeprefix('models/') if scheme == 'hf' else rest}"
        if prefix.rstrip("/") in ("https://huggingface.co", "https://hf.co"):
            prefix = "hf://"
        return Rule(prefix, tuple(map(self._target, self._list(fields["to"]))))

    def _target(self, node: Any) -> Target:
        fields = self._mapping(node, Target._fields) if node.id == "mapping" else {"url": node}
        if "url" not in fields:
            self._fail(node, "`url` is missing.")
        url = self._address(fields["url"])
        scheme, found, rest = url.partition("://")
        if (found and scheme not in ("http", "https", "s3", "file", "pvc")) or (found and not rest):
            self._fail(node, "a mirror is an https:// server, an s3:// prefix or a folder.")
        if found and "@" in rest.partition("/")[0]:
            self._fail(node, "a mirror's address holds no login. Name a variable that has the token in `token_env`.")
        if found and "://" in rest:
            self._fail(node, "this is several addresses in one. Write them as a list: [first, second].")
        text = {key: self._text(fields[key]) for key in ("token_env", "endpoint", "profile") if key in fields}
        url = url.rstrip("/") if found else str(self._folder / Path(url).expanduser())
        anonymous = "anonymous" in fields and self._boolean(fields["anonymous"])
        return Target(url, text.get("token_env"), text.get("endpoint"), text.get("profile"), anonymous)

    def _mapping(self, node: Any, known: tuple[str, ...]) -> dict[str, Any]:
        if node.id != "mapping":
            self._fail(node, f"expected `key: value` pairs, with the keys {', '.join(known)}.")
        if (id(node), known) in self._mappings:
            return self._mappings[id(node), known] or self._fail(node, "this `<<` brings in itself, or nothing.")
        self._mappings[id(node), known] = {}
        fields: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag.endswith(":merge"):
                for base in self._list(value):
                    inherited = self._mapping(base, known) | inherited
                continue
            if known == _TOP_KEYS and self._text(key).startswith("x-"):  # A place for anchors, as in a job file.
                continue
            if (name := self._text(key)) in fields:
                self._fail(key, f"`{name}` is given twice.")
            if name not in known:
                close = difflib.get_close_matches(name.lower(), known, 1)
                hint = f"Did you mean `{close[0]}`?" if close else f"The keys are {', '.join(known)}."
                self._fail(key, f"unknown key `{name}`. {hint}")
            fields[name] = value
        self._mappings[id(node), known] = inherited | fields
        return inherited | fields

    def _list(self, node: Any) -> list[Any]:
        if node is None or node.tag.endswith(":null"):
            return []
        if node.id == "sequence" and len(node.value) > 100:
            self._fail(node, "a list holds at most 100 entries.")
        return list(node.value) if node.id == "sequence" else [node]

    def _text(self, node: Any) -> str:
        if node.id != "scalar" or node.tag.endswith(":null") or not node.value.strip():
            self._fail(node, "expected one value.")
        return str(node.value).strip().strip("\u201c\u201d\u2018\u2019")

    def _address(self, node: Any) -> str:
        scheme, found, rest = self._text(node).partition("://")
        return f"{'s3' if scheme.lower() in ('s3a', 's3n') else scheme.lower()}://{rest}" if found else scheme

    def _boolean(self, node: Any) -> bool:
        if (text := self._text(node).lower()) not in _BOOLEANS:
            self._fail(node, f"expected true or false, not {text!r}.")
        return _BOOLEANS[text]

    def _fail(self, node: Any, problem: str) -> NoReturn:
        raise BadInput(f"{self._name}, line {node.start_mark.line + 1}: {problem}")
