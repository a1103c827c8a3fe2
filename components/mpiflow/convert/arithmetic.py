"""Works out the numbers that a launcher's script computes, such as `$(($(wc -l < /etc/mpi/hostfile) * 8))`."""

import ast
import operator
import re
from collections.abc import Mapping

HOSTFILE = "/etc/mpi/hostfile"
"""The MPI Operator writes one line for each worker there."""

_COUNT_LINES = r"""(?:wc\s+-l|sed\s+-n\s+'\$='|grep\s+-c\s+(?:\.|\^|''|""|'\^'))"""
_FILE = rf'"?(?:{HOSTFILE}|\$\{{?(?:OMPI_MCA_orte_default_hostfile|I_MPI_HYDRA_HOST_FILE|HYDRA_HOST_FILE)\}}?)"?'
_LINES = rf"\s*(?:cat\s+{_FILE}\s*\|\s*{_COUNT_LINES}|{_COUNT_LINES}\s*<\s*{_FILE}|(?!wc){_COUNT_LINES}\s+{_FILE})\s*"
_HOSTS = re.compile(rf"\$\({_LINES}\)|`{_LINES}`")
_DEFAULT = re.compile(r"\$\{(\w+):?[-=](\d+)\}")
_SUM = re.compile(r"\$\(\(((?:[^()]|\([^()]*\)){1,200})\)\)")
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.floordiv}


def fold(typed: str, variables: Mapping[str, str | None], hosts: int) -> str:
    """A shell word with its numbers worked out. A variable is None if only a running shell knows it."""

    def with_default(found: re.Match[str]) -> str:
        value = variables.get(found[1], "")
        return found[2] if value == "" else f"${{{found[1]}}}"

    def result(found: re.Match[str]) -> str:
        text = re.sub(r"\$\{(\w+)\}|\$?([A-Za-z_]\w*)", lambda name: variables.get(name[1] or name[2]) or "?", found[1])
        try:
            return str(_value(ast.parse(text.strip()[:400], mode="eval").body))
        except (SyntaxError, ValueError, ZeroDivisionError):
            return found[0]

    folded = _HOSTS.sub(str(hosts), typed)
    return typed if re.search(r"['\\]", folded) else _SUM.sub(result, _DEFAULT.sub(with_default, folded))


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int(number)) if number < 2**31:
            return number
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            if 0 <= (number := _OPERATORS[type(op)](_value(left), _value(right))) < 2**31:
                return int(number)
    raise ValueError
