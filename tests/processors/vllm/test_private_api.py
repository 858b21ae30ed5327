"""`patches.py` is the one home of vLLM's private parts, and the installed vLLM still has them."""

import ast
from functools import cache
from pathlib import Path

import pytest
import vllm
from vllm.config import VllmConfig

from benchmarks.servers import ROOT
from processors.vllm.patches import VLLM_INTERNALS

VLLM = Path(vllm.__file__).parent
SCHEDULER = "v1/core/sched/scheduler.py:Scheduler"
# A subclass overrides methods in its own body, so these files may use what is listed for SCHEDULER.
MIXINS = {f"processors/vllm/{name}.py" for name in ("scheduler", "jump_forward", "fairness")}
V1_RUNNER_FILES = ("v1/worker/gpu_model_runner.py", "v1/worker/gpu_input_batch.py", "v1/sample/")
# These have no underscore, but lead into the engine's or a worker's parts.
INNER_PARTS = {"engine_core", "output_handler", "model_runner", "collective_rpc"}
INNER_MODULES = ("vllm.v1.engine.core", "vllm.v1.engine.core_client", "vllm.logging_utils")
NAMED_TUPLE_API = {"_replace", "_asdict", "_fields", "_make", "_field_defaults"}


def names_defined_in(scope):
    """Returns the names that a class or module binds, and the attributes that it sets on `self`."""
    names = set()
    for node in ast.walk(scope):
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                names.add(name)
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                names.add(name)
    for node in scope.body:
        match node:
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
                names.add(name)
            case ast.ImportFrom(names=aliases):
                names.update(alias.asname or alias.name for alias in aliases)
    return names


@cache
def upstream_names(owner):
    """Reads vLLM's source, because most of the attributes exist only in a running engine."""
    file, _, class_name = owner.partition(":")
    module = ast.parse((VLLM / file).read_text())
    if not class_name:
        return names_defined_in(module)
    classes = [node for node in module.body if getattr(node, "name", None) == class_name]
    return names_defined_in(classes[0]) if classes else set()


@pytest.mark.parametrize("owner", VLLM_INTERNALS)
def test_vllm_still_has_every_attribute_that_we_depend_on(owner):
    if owner.startswith(V1_RUNNER_FILES) and not hasattr(VllmConfig, "use_v2_model_runner"):
        pytest.skip("this release has no V1 runner")
    gone = [name for name in VLLM_INTERNALS[owner] if name not in upstream_names(owner)]
    assert not gone, f"{owner} no longer has {', '.join(gone)}"


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in NAMED_TUPLE_API


def root_name(node):
    while isinstance(node, ast.Attribute):
        node = node.value
    return getattr(node, "id", None)


@cache
def private_names_of_vllm():
    """Returns the underscore names of the classes whose objects our code holds."""
    owners = [*VLLM_INTERNALS, "renderers/base.py", "renderers/hf.py", "sampling_params.py"]
    present = [owner for owner in owners if (VLLM / owner.partition(":")[0]).exists()]
    return {name for owner in present for name in upstream_names(owner) if is_private(name)}


def private_uses(source, is_mixin=False):
    """Yields each private import, private attribute and patch of vLLM in one file's source."""
    nodes, imported = list(ast.walk(ast.parse(source))), set()
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
                if path.split(".")[0] != "vllm":
                    continue
                imported.add(alias.asname or alias.name.split(".")[0])
                is_inner = any(f"{path}.".startswith(f"{module}.") for module in INNER_MODULES)
                if is_inner or any(map(is_private, path.split("."))):
                    yield path
    unlisted = set()
    if is_mixin:
        unlisted = set(filter(is_private, upstream_names(SCHEDULER))) - {*VLLM_INTERNALS[SCHEDULER]}
    for node in nodes:
        match node:
            case ast.FunctionDef(name=name) if name in unlisted:
                yield name
            case ast.Attribute(value=ast.Name(id="self") | ast.Call(func=ast.Name(id="super"))):
                if node.attr in unlisted:
                    yield node.attr
            case ast.Attribute(attr=name):
                is_patch = isinstance(node.ctx, ast.Store) and root_name(node) in imported
                is_vllms = root_name(node) in imported or name in private_names_of_vllm()
                if is_patch or name in INNER_PARTS or (is_private(name) and is_vllms and imported):
                    yield name
            case ast.Call(
                func=ast.Name(id="getattr" | "setattr"), args=[_, ast.Constant(name), *_]
            ):
                if name in INNER_PARTS or (imported and is_private(name)):
                    yield name


def test_no_other_source_file_uses_a_private_part_of_vllm():
    paths = [*ROOT.glob("processors/**/*.py"), *ROOT.glob("deployments/**/*.py")]
    sources = {path.relative_to(ROOT).as_posix(): path.read_text() for path in paths}
    assert list(private_uses(sources.pop("processors/vllm/patches.py")))
    found = [
        (name, use) for name, text in sources.items() for use in private_uses(text, name in MIXINS)
    ]
    assert found == []


@pytest.mark.parametrize(
    ("source", "use"),
    [
        ("from vllm.utils import _helper", "vllm.utils._helper"),
        ("from vllm.v1.engine import core_client", "vllm.v1.engine.core_client"),
        ("self.llm.engine_core.shutdown()", "engine_core"),
        ("import vllm\nllm._run_output_handler()", "_run_output_handler"),
        ("import vllm\ngetattr(llm, '_anything')", "_anything"),
        ("from vllm import SamplingParams\nSamplingParams.clone = None", "clone"),
        ("class Ours:\n    def _free_blocks(self): ...", "_free_blocks"),
    ],
)
def test_each_kind_of_private_use_is_found(source, use):
    assert list(private_uses(source, is_mixin=True)) == [use]
