"""In a pod the agent has an interpreter of its own, with no other package and none of the rest of mpiflow."""

import ast
import sys
from pathlib import Path

from mpiflow import agent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_agent_imports_only_itself_and_the_standard_library():
    found = {name for path in Path(agent.__file__).parent.rglob("*.py") for name in imports(path)}

    outside = {name for name in found if name.partition(".")[0] not in sys.stdlib_module_names}

    assert {".".join(name.split(".")[:2]) for name in outside} == {"mpiflow.agent"}
