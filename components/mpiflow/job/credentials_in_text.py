"""Finds what looks like a token or a password in a command: by the name before it, or by its own shape."""

import re
from collections.abc import Callable

Replace = Callable[[str], str]

_NAME = (
    r"(?i:(?:(?<!pad.)(?<![eb]os.)(?<!unk.)(?<!sep.)(?<!cls.)(?<!mask.)(?<!stop.)token"
    r"|(?:api|access|secret|private|account|license|wandb)[-_.]?key|secret|pass(?:word|wd|phrase)|credentials?|signature)"
    r"|(?-i:_KEY)|(?<![a-z])(?:pass|pwd|auth|sig)|(?<![\w.-])-{0,2}(?:key|pin|otp))"
)
_VALUE = r"""\\?"(?P<double>[^"\\\n]{1,4096})\\?"|'(?P<single>[^'\n]{1,4096})'|(?P<bare>[^\s"'\\;&|<>()`,}]+)"""
_SHAPES = (
    r"hf_[A-Za-z0-9]{20}|gh[pousr]_[A-Za-z0-9]{20}|github_pat_\w{20}|glpat-[\w-]{20}|sk-[\w-]{20}|xox[abprs]-[\w-]{10}"
    r"|wandb_v1_\w{20}|(?:AKIA|ASIA)[A-Z0-9]{16}|sha256~[\w-]{20}|eyJ[\w-]{10,500}\.eyJ"
)
_IN_TEXT = re.compile(
    rf"(?:(?:{_NAME}(?:=|\\?[\"'] ?[:=] ?)|(?<![\w-])(?=--?[\w.-]{{1,60}}[ \t])[\w.-]*?{_NAME}(?:[ \t]|\\\n)+(?!-)"
    rf"|\b(?:Bearer|Basic) (?=[\w.~+/=-]{{8}})|(?i:api-key|-token): )(?:{_VALUE}))"
    r"|://[^\s/@:]{0,200}:(?P<password>[^\s/]{1,1000})@"
    r"|https?://(?P<user>[\w.-]{16,1000})@"
    r"|\b(?:login|--relogin) (?P<login>[0-9a-f]{40})\b"
    rf"|(?<![\w-])(?P<shaped>(?:{_SHAPES})[\w.-]*)"
)
_IS_NAME = re.compile(rf"{_NAME}$")
_ASSIGNMENT = re.compile(rf"([\w.+-]{{0,60}}?{_NAME}=)(.+)", re.DOTALL)
_HARMLESS = re.compile(r"(?i)true|false|none|null|[01]?|\$[\w{(].*|\$")
_IS_FLAG = re.compile(r"--?[\w.-]{1,60}")


def in_text(text: str, replace: Replace) -> str:
    """The text, with each credential replaced."""

    def change(match: re.Match[str]) -> str:
        start, end = match.span(match.lastgroup or 0)
        return text[match.start() : start] + _unless_harmless(text[start:end], replace) + text[end : match.end()]

    return _IN_TEXT.sub(change, text)


def in_value(name: str, value: str, replace: Replace) -> str:
    """The value of a flag or a setting."""
    return _unless_harmless(value, replace) if _IS_NAME.search(name[-80:]) else in_text(value, replace)


def in_word(before: str, word: str, replace: Replace) -> str:
    """One word of a command, which no shell will split."""
    if assigned := _ASSIGNMENT.fullmatch(word):
        return assigned[1] + _unless_harmless(assigned[2], replace)
    if before in ("-u", "--user") and (login := re.fullmatch(r"([\w.@-]+:)(.+)", word)):
        return login[1] + _unless_harmless(login[2], replace)
    return in_value(before if _IS_FLAG.fullmatch(before) and not word.startswith("--") else "", word, replace)


def _unless_harmless(value: str, replace: Replace) -> str:
    """A switch, or the name of a variable."""
    return value if _HARMLESS.fullmatch(value) else replace(value)
