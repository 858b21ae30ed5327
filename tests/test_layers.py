"""The layout is the design: each part imports only the parts that are listed before it."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from itertools import chain

import pytest

from benchmarks.servers import ROOT

PARTS = {
    "processors": """
        errors checkpoint tokens regex schema backends masking grammars document verbatim closing
        compile matcher __init__ notation alteration reply transformers vllm
    """,
    "deployments": """
        __init__ cache children garbage local protocol visit turns threads usage config placement
        routing ingress replica app reference batch cli
    """,
}
LAYERS = [f"{package}.{name}" for package, names in PARTS.items() for name in names.split()]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for package in PARTS
    for path in (ROOT / package).rglob("*.py")
}


def is_for_types(statement):
    return isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING"


def imported_by(module):
    """Dotted names, those inside functions too. Ours are resolved to their files."""
    statements = [each for each in MODULES[module].body if not is_for_types(each)]
    for node in chain.from_iterable(map(ast.walk, statements)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                readings = (f"{node.module}.{alias.name}", f"{node.module}.__init__")
                yield next((name for name in readings if name in MODULES), node.module)


def layer_of(module):
    return LAYERS.index(".".join(module.split(".")[:2]))


def test_no_part_imports_a_later_one():
    upward = [
        (module, name)
        for module in MODULES
        for name in imported_by(module)
        if name in MODULES and layer_of(name) > layer_of(module)
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_cycle():
    graph = {module: set(imported_by(module)) & MODULES.keys() for module in MODULES}
    assert set(TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_in_processors_only_one_folder_imports_vllm():
    folders = {
        module.split(".")[1]
        for module in MODULES
        if module.startswith("processors.")
        and any(name.split(".")[0] == "vllm" for name in imported_by(module))
    }
    assert folders == {"vllm"}


@pytest.mark.parametrize(
    ("module", "banned"),
    [
        ("processors.reply.request_state, processors.masking.device", {"ray", "fastapi", "vllm"}),
        ("deployments.ingress.application", {"ray", "vllm"}),
        ("deployments.cli.batch", {"ray", "fastapi", "processors", "duckdb"}),
        ("deployments.app", {"vllm", "torch", "duckdb"}),
        ("benchmarks.masks", {"ray", "vllm", "numba", "xgrammar"}),
    ],
)
def test_importing_a_part_loads_no_library_that_it_does_without(module, banned):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not banned & set(loaded.stdout.split())
