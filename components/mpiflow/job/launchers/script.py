"""Finds the launch line in a shell script, and makes the rest of the script fit to run on every rank."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from mpiflow.job import shell_parser, shell_words
from mpiflow.job.launchers import programs
from mpiflow.job.launchers.line import RENDEZVOUS, Line, Untranslatable
from mpiflow.job.launchers.scope import SETTING, Scope
from mpiflow.job.shell_parser import Pipeline, Token
from mpiflow.job.shell_words import Command, Word

PLACE = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
"""A launcher overwrites these for its ranks, so a script's own values must not reach them."""

_ON_EVERY_RANK = {
    *("cd", "pushd", "popd", "export", "unset", "set", "shopt", "source", ".", "eval", "ulimit", "umask", "trap"),
    *("conda", "mamba", "micromamba", "module", "declare", "readonly", "alias", "read", "shift", "exec", "exit"),
    *("echo", "printf", "true", "false", ":", "[", "test", "grep", "wait", "sleep", "date", "pwd", "which", "command"),
}
"""These set up a rank's own shell, or change nothing."""
_TESTS = ("[", "[[", "test", "grep", "which", "command")

Edit = tuple[int, int, str]


class Script(NamedTuple):
    text: str
    parsed: shell_parser.Script
    command: Command
    """The one that runs the launcher."""
    words: list[Word]
    tokens: list[Token]
    """For each of `words`, the token that it was expanded from."""
    scope: Scope
    functions: set[str]

    @property
    def is_one_command(self) -> bool:
        return len(list(shell_words.flatten(self.parsed.statements))) == 1


def find(text: str, env: Mapping[str, str]) -> Script | None:
    try:
        parsed = shell_parser.parse(text)
    except shell_parser.Unreadable as error:
        if any(programs.find(part.split()) for part in re.split(r"[\n;&|]", text)):
            _refuse_placeholder(text)
            raise Untranslatable(f"This is not valid shell: {error}. Correct its syntax.") from None
        return None
    scope, found = Scope({name: Word(value, value if "$" in value else None) for name, value in env.items()}), None
    pairs = list(pairwise(token.text for token in parsed.tokens))
    functions = {name for name, after in pairs if after == "("} | {name for word, name in pairs if word == "function"}
    for command in shell_words.flatten(parsed.statements):
        if command.parsed.kind != "simple" or (not found and scope.follow(command)):
            continue
        expanded = [(word, token) for token in command.parsed.words for word in scope.expand(token.text)]
        if programs.find([word.text for word, _ in expanded]):
            _refuse_placeholder(text[command.parsed.start : command.pipeline.commands[-1].end])
            if found or command.repeated:
                raise Untranslatable(
                    "This may start ranks more than once, and a job starts them once. Keep one launch line, outside "
                    "any loop, and make a job of each other one."
                )
            found = Script(
                text, parsed, command, [each[0] for each in expanded], [each[1] for each in expanded], scope, functions
            )
    return found


def _refuse_placeholder(text: str) -> None:
    """A shell would read `<script>` as two redirections, and `[a|b]` as a pipeline."""
    bare = re.sub(r"""'[^']*'|"[^"]*"|(?<!\S)#.*""", "", text)
    if found := re.search(r"(?<!<)<\w([\w .,-]{0,60}\w)?>(?![>&])|\[[\w-]+ ?\| ?[\w| -]{1,60}\]", bare):
        raise Untranslatable(f"{found[0]} is a placeholder from an example. Write your own value in its place.")


def rewrite(script: Script, head: list[Word], program: int, inserted: list[Word], line: Line) -> str:
    """`head` replaces the words before the one at `program`, and `inserted` follows that one."""
    token = script.tokens[program]
    own = [index for index, each in enumerate(script.tokens) if each is token and index >= program]
    words = [Word("", token.text) if script.tokens.count(token) == 1 else script.words[program], *inserted]
    words += [script.words[index] for index in own[1:]]
    start = script.command.parsed.words[0].start
    between = [each for each in script.command.parsed.redirections if start < each.start < token.start]
    text = " ".join([*map(_source, [*head, *words]), *(each.text for each in between)])
    edits = [(start, token.end, text), *_keep_place(script, line), *_share_output(script, token.end, line)]
    edits += _once_for_each_worker(script, line)
    text = script.text
    for start, end, new in sorted(edits, key=lambda edit: edit[:2], reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _source(word: Word) -> str:
    """Quoting the whole of `A=b c` would make it a program's name."""
    setting = None if word.source else SETTING.fullmatch(word.text)
    return f"{setting[1]}={shell_words.shell_source(Word(setting[2]))}" if setting else shell_words.shell_source(word)


def _keep_place(script: Script, line: Line) -> Iterator[Edit]:
    for command in shell_words.flatten(script.parsed.statements):
        if command.parsed is script.command.parsed:
            return
        if command.words[:1] == ["export"] or all(map(SETTING.fullmatch, command.words)):
            for token in command.parsed.words:
                if (setting := SETTING.fullmatch(token.text)) and setting[1] in PLACE:
                    line.replace(f"`{token.text}`", RENDEZVOUS)
                    yield token.start, token.end, f"{setting[1]}=${setting[1]}"


def _share_output(script: Script, after: int, line: Line) -> Iterator[Edit]:
    """Ranks that each opened the launcher's log file anew would overwrite each other's lines."""
    own, edits = script.command.parsed, []
    for command in script.command.pipeline.commands[script.command.pipeline.commands.index(own) :]:
        words = [word.text for word in command.words]
        if words[:1] == ["tee"] and not {"-a", "--append"} & set(words):
            edits.append((command.words[0].end, command.words[0].end, " -a"))
        for token in command.redirections:
            if token.start >= after and (match := re.match(r"(\d*|&)>(?![>&|(])(?!\s*/dev/)", token.text)):
                edits.append((token.start + match.end(), token.start + match.end(), ">"))
                if match[1] != "2":
                    line.warn(f"`{token.text}` keeps the output from the run's log, its metrics and its diagnosis.")
    if edits:
        line.remark("Every rank writes to the line's log file, so they append to it.")
    yield from edits


def _once_for_each_worker(script: Script, line: Line) -> Iterator[Edit]:
    """A step such as `pip install` ran once beside the launcher. shell.sh has the two functions."""
    once, repeated = [], []
    for statement in script.parsed.statements:
        whole = _stands_alone(statement.pipelines, script)
        # All ranks must come to a step, and a failure must end them all, since only one of them sees it.
        certain = whole or not ("set +" in script.text or any(each.followed_by == "||" for each in statement.pipelines))
        for part in [statement.pipelines] if whole else [[each] for each in statement.pipelines]:
            commands = _commands(part)
            steps = [each for each in commands if _is_step(each) and each.pipeline is not script.command.pipeline]
            if steps and certain and not statement.background and _stands_alone(part, script):
                once += steps
                yield part[0].start, part[0].start, "{ if mpiflow_first; then "
                yield part[-1].commands[-1].end, part[-1].commands[-1].end, "; fi; mpiflow_meet; }"
            else:
                repeated += steps
                certain = certain and not any(_program(each) in _TESTS for each in commands)
    if once:
        line.remark(f"One rank of each worker runs {_names(once)}, while the others wait.")
    if repeated:
        line.warn(f"Every rank runs {_names(repeated)}. If one should, test for it with `[ $LOCAL_RANK = 0 ]`.")


def _commands(pipelines: list[Pipeline]) -> list[Command]:
    return list(shell_words.flatten([shell_parser.Statement(pipelines)]))


def _stands_alone(pipelines: list[Pipeline], script: Script) -> bool:
    """Whether the other ranks' shells lose nothing by skipping these."""
    for pipeline in pipelines:
        in_subshells = len(pipeline.commands) > 1 or pipeline.commands[0].kind == "("
        for each in _commands([pipeline]):
            if each.parsed is script.command.parsed or each.parsed.kind == "function" or "RANK" in str(each):
                return False
            if _program(each) in script.functions or any("<<" in text for text in each.redirections):
                return False
            harmless = each.parsed.kind != "simple" or _is_step(each) or _program(each) in ("echo", "printf", *_TESTS)
            if not (in_subshells or harmless):
                return False
    return True


def _is_step(command: Command) -> bool:
    program = _program(command)
    if command.parsed.kind != "simple" or not program:
        return False
    if program in ("conda", "mamba", "micromamba"):
        return "install" in command.words
    writes = program in ("echo", "printf") and any(re.match(r"1?>(?!&)", each) for each in command.redirections)
    return writes or program not in _ON_EVERY_RANK


def _program(command: Command) -> str:
    return next((word for word in command.words if not shell_parser.ASSIGNMENT.match(word)), "")


def _names(commands: list[Command]) -> str:
    return ", ".join(f"`{str(command)[:60]}`" for command in commands[:5]) + " and more" * (len(commands) > 5)
