"""The layout is the design: each part imports only the parts that are listed before it."""

import ast
import subprocess
import sys
from collections import Counter, defaultdict
from graphlib import TopologicalSorter

import pytest

from benchmarks.servers import ROOT

PARTS = {
    "processors": """
        errors checkpoint tokens regex schema backends masking grammars document verbatim compile
        base_constraint matcher budget constraint __init__ notation extended_constraint
        alteration reply labels transformers vllm
    """,
    "deployments": """
        __init__ support local protocol config serve_internals tenancy placement routing ingress
        replica app reference jobs cli
    """,
}
LAYERS = [f"{package}.{name}" for package, names in PARTS.items() for name in names.split()]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for package in PARTS
    for path in (ROOT / package).rglob("*.py")
}


def imported_by(module):
    """Dotted names, those in functions and under TYPE_CHECKING too. Ours resolve to their files."""
    for node in ast.walk(MODULES[module]):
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


def test_at_no_depth_do_two_files_or_folders_depend_on_each_other():
    """An import counts for the two neighbours at which the paths of its two ends part."""
    graph = defaultdict(set)
    for module in MODULES:
        for name in set(imported_by(module)) & MODULES.keys() - {module}:
            ends = module.split("."), name.split(".")
            depth = next(
                at for at, parts in enumerate(zip(*ends, strict=False), 1) if len(set(parts)) > 1
            )
            importer, imported = (".".join(path[:depth]) for path in ends)
            graph[importer].add(imported)
    TopologicalSorter(graph).prepare()  # It raises CycleError, which names the parts.
    assert "deployments.ingress.dialects" in graph["deployments.ingress.http"]


def test_no_folder_is_a_flat_heap():
    sizes = Counter(module.rpartition(".")[0] for module in MODULES)
    del sizes["deployments.replica.families"]  # It has a file for each value of `tool_syntax`.
    assert {folder: size for folder, size in sizes.items() if size >= 24} == {}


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
