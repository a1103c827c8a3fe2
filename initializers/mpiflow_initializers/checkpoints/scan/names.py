"""Parses file names. The guesses form series and choose where to resume; they never decide what is stored."""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The word before a number gives its kind.
_STEP = _words("step steps globalstep iter iters iteration iterations it ba update updates checkpoint ckpt")
_EPOCH = _words("epoch epochs ep")
_SHARD = _words("rank r shard part of layer expert block chunk tp pp dp mp gpu worker node proc process host states")
_VARIANT = _words(
    "run exp experiment version fold seed trial split stage phase task client member class level size dim lr wd bs"
)
_METRIC = _words("loss acc accuracy score f auc bleu rouge wer cer map miou dice ppl mse mae rmse psnr fid reward val")

# The words of a name suggest its content.
_WEIGHTS = _words("model models weights params net network policy agent classifier adapter")
_ROLLING = _words("checkpoint ckpt chkpt snapshot snap last latest current resume state")
_AUXILIARY = _words("optim optimizer optimiser opt scheduler sched rng random scaler ema sampler dataloader loader")
_DESCRIPTION = _words("meta metadata info index")
_SIDE = _words(
    "eval evaluation sample samples pred preds prediction predictions logits metric metrics result results history "
    "stats log logs events tfevents wandb plot plots image images tokenizer tokenized vocab config args hparams cache "
    "cached data dataset embeddings features labels losses scores"
)
_SIDE_FOLDER = _SIDE - _words("result results log logs data dataset")
_STATE = _WEIGHTS | _ROLLING | {"best", "final"}
_FILLER = _WEIGHTS | _AUXILIARY | _DESCRIPTION | _SHARD | {"state", "dict", "pytorch", "lr"}

_CONVERTED_SUFFIXES = _words(".onnx .gguf .tflite .engine")
_WEIGHT_SUFFIXES = _CONVERTED_SUFFIXES | _words(
    ".pt .pth .ckpt .safetensors .npz .keras .h5 .hdf5 .distcp .index .data .meta .pdparams .nemo .state"
)
_ARCHIVE_SUFFIXES = _words(".bin .joblib .msgpack .tar .zip")
_DATA_SUFFIXES = _ARCHIVE_SUFFIXES | _words(".npy .pkl .pickle .gz")
_TEXT_SUFFIXES = _words(".json .txt .yaml .yml .toml")
_LOG_SUFFIXES = _words(
    ".log .out .err .csv .tsv .jsonl .png .jpg .jpeg .gif .svg .pdf .html .wav .mp3 .mp4 .wandb .lock .pid .sha256 .md5"
)
_SOURCE_SUFFIXES = _words(".md .py .sh .jinja")

_SUFFIX = re.compile(
    r"(\.(?:pth?|ckpt|pkl|bin|tar))*(\.data)-\d+-of-\d+$|(\.(?:pth?|ckpt|pkl|bin|tar))*(\.[a-z][a-z0-9]*)$"
)
_NUMBER = re.compile(r"([a-z]*)([-_=. ]?)(?:((?<==)-?(?:nan|inf)|\d+\.\d+(?:e[-+]?\d+)?|\d+e-\d+)|(\d+)(k(?![a-z]))?)")
_HASH = re.compile(
    r"(?<![a-z0-9])(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{8,}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?(?![a-z0-9])"
)
_NO_WORDS = re.compile(r"eval_(?!step|epoch|iter)[a-z]+(?=[-_=]?\d)|\bopt(?=[-_]?[\d.]+[mb])")
"""Not counted as words: a metric's name, and the model OPT."""
_DATE = re.compile(r"20\d\d-?[01]\d-?[0-3]\d|\d\d-\d\d-\d\d")
_TEMPORARY = re.compile(
    r"(^|[-_.])(tmp\d*|partial|incomplete|(temp|part)(?![-_=]?\d))($|[-_.])|^\.?tmp\w{8}($|\.)", re.IGNORECASE
)

Kind = Literal["epoch", "step", "shard", "unlabelled"]


class Role(IntEnum):
    """From least to most suitable to resume from."""

    SIDE = 0
    """Logs, samples, results, settings and pointers."""
    AUXILIARY = 1
    """Part of a save, but of no use alone, such as an optimizer's state."""
    POSSIBLE = 2
    """May be a checkpoint, as `step-5.json` or `attention_step5.npy` may."""
    WEIGHTS = 3


class Number(NamedTuple):
    kind: Kind
    value: int


@dataclass(frozen=True)
class Name:
    """A path below the checkpoints' folder.

    Names that differ only in counters, shard numbers and metrics have the same `shape`. The number in `resnet50` or
    `fold_3` is none of these, and stays in it. `place` is what the parts of one save have in common.
    """

    path: str
    shape: str
    place: tuple[str, ...]
    numbers: tuple[Number, ...]
    words: tuple[str, ...]
    suffix: str
    is_folder: bool

    @property
    def base(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> str:
        return self.path.rpartition("/")[0]

    def last(self, kind: Kind) -> int | None:
        return next((number.value for number in reversed(self.numbers) if number.kind == kind), None)

    @cached_property
    def labelled(self) -> bool:
        return any(number.kind in ("step", "epoch") for number in self.numbers)

    @cached_property
    def counted(self) -> bool:
        return any(number.kind != "shard" for number in self.numbers)

    @property
    def temporary(self) -> bool:
        return not self.is_event_file and bool(_TEMPORARY.search(self.base))

    @property
    def best(self) -> bool:
        return "best" in self.words or "best" in self.parent.lower().split("/")

    @property
    def final(self) -> bool:
        return "final" in self.words or self.suffix in _CONVERTED_SUFFIXES

    @property
    def rolling(self) -> bool:
        """Named like `last.pt` or `checkpoint/`, which training overwrites."""
        return not (self.counted or self.best or self.final) and not _ROLLING.isdisjoint(self.words)

    @property
    def says_weights(self) -> bool:
        return not _WEIGHTS.isdisjoint(self.words)

    @property
    def says_state(self) -> bool:
        return not _STATE.isdisjoint(self.words)

    @property
    def says_auxiliary(self) -> bool:
        return not _AUXILIARY.isdisjoint(self.words)

    @property
    def says_optimizer(self) -> bool:
        return any(word.startswith("optim") or word == "opt" for word in self.words)

    @property
    def says_side(self) -> bool:
        folder = self.parent.rpartition("/")[2].lower()
        words = [word for word in self.words if word not in _STEP | _EPOCH | _SHARD | {"train", "val", "test"}]
        significant = words[-1:] if self.suffix in _WEIGHT_SUFFIXES else words  # `image_encoder.pt` holds no images.
        return not self.says_state and (not _SIDE.isdisjoint(significant) or folder in _SIDE_FOLDER)

    @property
    def is_text(self) -> bool:
        return self.suffix in _TEXT_SUFFIXES or not self.suffix

    @property
    def is_event_file(self) -> bool:
        """TensorBoard's. Its name ends with a host's, which may hold any word."""
        return "tfevents" in self.words

    @property
    def is_log(self) -> bool:
        return self.suffix in _LOG_SUFFIXES or self.is_event_file

    @cached_property
    def tag(self) -> tuple[str, ...]:
        """Equal for `last_model.pt` and `last_optimizer.pt`, which have no step to tie them together."""
        stem = self.shape.rpartition("/")[2].removesuffix(self.suffix)
        if re.search(r"[\d~*]", stem) or re.search(r"-v\d+\.ckpt$", self.base):
            return (self.path,)
        if self.is_folder:
            return (self.shape,)
        return tuple(word for word in self.words if word not in _FILLER)

    @cached_property
    def role(self) -> Role:
        """Meaningful only for a file."""
        words = set(self.words)
        if self.base == ".metadata" or self.suffix in (".index", ".meta"):
            return Role.AUXILIARY
        if self.is_log or self.suffix in _SOURCE_SUFFIXES or "/." in f"/{self.path}":
            return Role.SIDE
        if self.says_side and self.suffix != ".ckpt":
            return Role.SIDE
        in_auxiliary_folder = self.parent.rpartition("/")[2].lower() in _AUXILIARY
        leads = self.says_auxiliary and (self.words[0] in _AUXILIARY or not words & {"checkpoint", "ckpt", "snapshot"})
        auxiliary = (leads or in_auxiliary_folder) and not self.says_weights
        if auxiliary or (self.counted and words & _DESCRIPTION and self.suffix not in _WEIGHT_SUFFIXES):
            return Role.AUXILIARY
        plain = words <= _STATE | _STEP | _EPOCH | _SHARD
        if self.is_text:
            holds_state = words & (_WEIGHTS | {"state"}) or (self.suffix == ".json" and words & {"checkpoint", "ckpt"})
            return Role.POSSIBLE if plain and (self.labelled or holds_state) else Role.SIDE
        hinted = self.says_state or (self.labelled and (plain or self.suffix in _ARCHIVE_SUFFIXES))
        if hinted or self.suffix in _WEIGHT_SUFFIXES:
            return Role.WEIGHTS
        return Role.POSSIBLE if self.labelled or (self.counted and self.suffix in _DATA_SUFFIXES) else Role.SIDE


@lru_cache(maxsize=1 << 15)
def parse(path: str, is_folder: bool = False) -> Name:
    *folders, base = path.split("/")
    stem, suffix = base.lower(), ""
    if (found := _SUFFIX.search(stem)) and found.start() and (not is_folder or stem.endswith(".ckpt")):
        stem, suffix = stem[: found.start()], found[2] or found[4]
    suffix = inner[1] if (inner := re.search(r"(\.pth?|\.ckpt)\.tar$", base.lower())) else suffix
    ending = re.sub(r"\d+-of-\d+", "#", base.lower()[len(stem) :])
    stem = re.sub(r"-v\d+$", "", stem) if suffix == ".ckpt" else stem  # Lightning adds -vN when a name is taken.
    above = [_Component(folder.lower(), inner=False) for folder in folders]
    own = _Component(stem, inner=not (is_folder and _DATE.search(stem)), shards=suffix == ".distcp")
    numbers = [number for component in (*above, own) for number in component.numbers]
    if suffix == ".data" and (shard := re.search(r"(\d+)-of-\d+$", base)):
        numbers.append(Number("shard", int(shard[1])))
    place = [folder.shape for folder in above if folder.shape not in _WEIGHTS | _AUXILIARY]
    shape = "/".join([*(folder.shape for folder in above), own.shape + ending])
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", base[: len(stem)]).lower()
    words = re.findall(r"[a-z]+", _NO_WORDS.sub(" ", _HASH.sub(" ", spaced)))
    return Name(path, shape, (*place, *own.variants), tuple(numbers), tuple(words), suffix, is_folder)


class _Component:
    """One level of a path. In a folder that only holds saves, an unlabelled number tells experiments apart."""

    def __init__(self, text: str, *, inner: bool, shards: bool = False) -> None:
        self.numbers: list[Number] = []
        self.variants: list[str] = []
        self._inner, self._shards = inner, shards
        self.shape = _NUMBER.sub(self._read, _HASH.sub("*", text) if inner else text)

    def _read(self, found: re.Match[str]) -> str:
        word, gap, decimal, digits, thousands = found.groups()
        before, after = found.string[: found.start()], found.string[found.end() :]
        if word in _VARIANT or (decimal and not self._inner):
            self.variants.append(found[0])
            return found[0]
        if decimal or word in _METRIC or (gap == "=" and word not in _STEP | _EPOCH | _SHARD):
            return f"{word}{gap}~" if self._inner else found[0]
        kind = self._kind(word, gap, before, after)
        if kind is None or len(digits) > 18 or (kind == "unlabelled" and not self._inner):
            return found[0]
        self.numbers.append(Number(kind, int(digits) * (1000 if thousands else 1)))
        return f"{word}{gap}#"

    def _kind(self, word: str, gap: str, before: str, after: str) -> Kind | None:
        following = re.match(r"[-_]?([a-z]*)(?![a-z]*[-_=]?\d)", after)
        if self._shards or word in _SHARD or after.startswith("-of-"):
            return "shard"
        for label in (word, following[1] if following and following[1] not in _ROLLING else ""):
            if label in _EPOCH or label.endswith("epoch"):
                return "epoch"
            if (label in _STEP or label.endswith(("step", "iter"))) and before != "hpc_":
                return "step"
        if self._inner and not (word or gap or before or after):
            return "step"
        glued = re.match(r"[a-z](?!\d)", after) or (word and not gap and word not in _STATE | _AUXILIARY | {"e", "s"})
        return None if glued else "unlabelled"
