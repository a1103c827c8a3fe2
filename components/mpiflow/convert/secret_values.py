"""Recognises credentials by their names and their shapes, to keep them out of a job."""

import re

_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-[\w-]{30,}|xox[abpr]-[\w-]{10,}|wandb_v1_\w{30,}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,})"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY|://[^/\s:@]*:[^\s@]{1,500}@|://[\w-]{20,}@|hooks\.slack\.com/services/"
    r"|(?i:[?&](?:token|sig|x-amz-signature|api_?key|password)=)"
)
_NAME = re.compile(
    r"(?:^|_)(?:secret|passw(?:or)?d|pass|passphrase|credentials?|creds|apikey|auth|authorization|pat|dsn)$"
    r"|(?:api|access|secret|private|license|account|auth|wandb|comet|hf|openai|ssh|encryption)_?key(?:_id)?$"
    r"|token$|(?:password|secret)$"
)
_VOCABULARY = re.compile(
    r"(?:pad|[be]os|unk|sep|cls|mask|stop|start|end|special|image|placeholder|initializer)_?token$"
)
_HARMLESS = re.compile(
    r"(?i)|true|false|none|null|\d{1,3}|/(?:opt|etc|run|var|tmp|mnt)/\S*|arn:aws\S+|<.*>|\$[({]?(?-i:[A-Z_]+)[)}]?"
)
_SETTING = re.compile(
    r"""(?<![\w.-])(?=([\w.-]+)["']?\s*[=:]\s*["']?([^\s"',}]{1,99})|--([\w-]+)\s+["']?([^\s"'-][^\s"']{0,99}))"""
)


def is_secret(name: str, value: str) -> bool:
    """Also if the value holds one, as a URL, a JSON object or a command line may."""
    inner = ((found[1] or found[3], found[2] or found[4]) for found in _SETTING.finditer(value.replace("\\", "")))
    return bool(_SHAPE.search(value)) or any(_is_named_secret(*pair) for pair in ((name, value), *inner))


def _is_named_secret(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()
    return bool(_NAME.search(words)) and not _VOCABULARY.search(words) and not _HARMLESS.fullmatch(value.strip('"'))
