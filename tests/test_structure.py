"""The rules of CONTRIBUTING.md that a test can check."""

import ast
import collections
import graphlib
import importlib.metadata
import re
import runpy
import sys

import pytest
import tomli

from lit_loaders import _compat
from tests.support import PROJECT

PACKAGE = PROJECT / "lit_loaders"
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in sorted(PACKAGE.rglob("*.py"))}
# From the bottom up. Each module belongs to the longest name here that it starts with, and may import only the modules
# of that name and of earlier rows.
LAYERS = [
    {"version", "_base"},
    {"_compat"},
    {"kernel", "storage"},
    {"images", "labels", "pool", "samplers"},
    {"sources", "transforms"},
    {"transforms.recipes", "transforms.native"},
    {"transforms.pipeline", "transforms.image_processors"},
    {"diagnostics", "packs"},
    {"discovery"},
    {"discovery.manifests"},
    {"discovery.sources"},
    {"discovery.layouts"},
    {"discovery.resolve"},
    {"loading.worker"},
    {"loading"},
    {"catalog"},
    {"engine"},
    {"engine.dataloader"},
    {"dataloader", "tools"},
    {"datamodules"},
    {"classifier"},
    {"classifier.inference", "classifier.training"},
    {"__init__"},
    {"cli", "conf"},
    {"__main__"},
]
LAYER = {name: number for number, names in enumerate(LAYERS) for name in names}
MODULES = {".".join(path.with_suffix("").parts).removesuffix(".__init__"): tree for path, tree in TREES.items()}


def imports(tree):
    """The full name of everything that a module imports, also within functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def longest_prefix(name, candidates):
    """The longest of the dotted `candidates` that a name starts with. The package itself is "__init__"."""
    prefixes = [candidate for candidate in candidates if f"{name}.".startswith(f"{candidate}.")]
    return max(prefixes, key=len, default="__init__")


def imported_modules(module):
    ours = [name for name in imports(MODULES[module]) if name.partition(".")[0] == "lit_loaders"]
    return {longest_prefix(name.removeprefix("lit_loaders."), MODULES) for name in ours}


def test_every_package_and_subpackage_has_a_layer():
    packages = {".".join(path.parent.parts) for path in TREES} - {""}
    assert packages - LAYER.keys() == set()


def test_imports_run_one_way():
    wrong = []
    for module in MODULES:
        own = longest_prefix(module, LAYER)
        for imported in imported_modules(module):
            other = longest_prefix(imported, LAYER)
            if other != own and LAYER[other] >= LAYER[own]:
                wrong.append(f"{module} imports {imported}")
    assert wrong == []


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: imported_modules(module) - {module} for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == MODULES.keys()


def test_only_the_top_packages_import_lightning_or_hydra():
    frameworks = {"lightning", "pytorch_lightning", "hydra", "omegaconf"}
    lower = [module for module in MODULES if LAYER[longest_prefix(module, LAYER)] <= LAYER["tools"]]
    used = {(module, name.partition(".")[0]) for module in lower for name in imports(MODULES[module])}
    assert [(module, name) for module, name in used if name in frameworks] == []


def test_the_tools_and_the_classifier_read_no_arguments_or_configs():
    below = [module for module in MODULES if module.partition(".")[0] in ("tools", "classifier")]
    used = {(module, name.partition(".")[0]) for module in below for name in imports(MODULES[module])}
    assert [(module, name) for module, name in used if name in ("argparse", "hydra", "omegaconf")] == []


def test_the_tools_and_the_classifier_do_not_call_print():
    below = [module for module in MODULES if module.partition(".")[0] in ("tools", "classifier")]
    names = {(module, node.id) for module in below for node in ast.walk(MODULES[module]) if isinstance(node, ast.Name)}
    assert [module for module, name in names if name == "print"] == []


def test_no_package_holds_more_than_a_sixth_of_the_python():
    lines = collections.Counter()
    for path in TREES:
        lines[path.parts[0]] += len((PACKAGE / path).read_text("utf-8").splitlines())
    assert [package for package, count in lines.items() if 6 * count > lines.total()] == []


def test_every_name_in_the_table_of_moved_modules_imports():
    for old, new in _compat.MOVED.items():
        old_module, _, old_name = old.partition(":")
        new_module, _, new_name = new.partition(":")
        before = importlib.import_module(f"lit_loaders.{old_module}")
        now = importlib.import_module(f"lit_loaders.{new_module}")
        if old_name:
            assert getattr(before, old_name) is getattr(now, new_name)
        else:
            classes = [name for name, value in vars(now).items() if isinstance(value, type)]
            assert classes
            assert all(getattr(before, name) is getattr(now, name) for name in classes)


def test_tests_never_import_each_other():
    trees = {path: ast.parse(path.read_bytes()) for path in (PROJECT / "tests").rglob("*.py")}
    assert [path for path, tree in trees.items() if any(".test_" in name for name in imports(tree))] == []


def test_every_module_and_class_has_a_docstring():
    nodes = [(path, node) for path, tree in TREES.items() for node in ast.walk(tree)]
    bare = [pair for pair in nodes if isinstance(pair[1], ast.Module | ast.ClassDef) and not ast.get_docstring(pair[1])]
    assert [f"{path} {getattr(node, 'name', '')}" for path, node in bare] == []


def test_no_module_uses_the_private_members_of_another():
    def defined(tree):
        nodes = list(ast.walk(tree))
        stored = {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
        return stored | {node.name for node in nodes if isinstance(node, ast.FunctionDef)}

    private = {
        path: {name for name in defined(tree) if re.fullmatch(r"_[a-z]\w*", name)} for path, tree in TREES.items()
    }
    # These are also names in the standard library, torch, torchvision or Lightning.
    shared = {"_mode", "_replace", "_fingerprint", "_load", "_images", "_labels", "_samples"}
    everyones = set().union(*private.values()) - shared
    wrong = [
        f"{path}:{node.lineno} uses {node.attr}"
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr in everyones - private[path]
        and ast.unparse(node.value) not in ("self", "super()")
    ]
    assert wrong == []


@pytest.mark.slow
def test_the_dependencies_are_what_the_package_imports():
    def canonical(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    project = tomli.loads((PROJECT / "pyproject.toml").read_text())["project"]
    extras = [names for extra, names in project["optional-dependencies"].items() if extra not in ("dev", "bench")]
    modules = {name.split(".")[0] for tree in TREES.values() for name in imports(tree)} - sys.stdlib_module_names
    providers = importlib.metadata.packages_distributions()
    imported = {canonical(providers.get(module, [module])[0]) for module in modules - {"lit_loaders"}}
    assert imported - {canonical(name) for names in extras for name in names} == set(
        map(canonical, project["dependencies"])
    )


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(PROJECT / "scripts/write_reference.py"))


def test_the_reference_and_the_base_config_are_up_to_date(generator):
    assert generator["reference"]() == (PROJECT / "docs/api.md").read_text("utf-8"), "Run `make reference`."
    assert generator["base_config"]() == (PACKAGE / "conf/data/image_data_module.yaml").read_text("utf-8")


def test_an_argument_that_a_docstring_leaves_out_is_refused(generator):
    def scale(image, factor):
        """Scales an image.

        Args:
            image: The image.
        """

    with pytest.raises(SystemExit, match="factor"):
        generator["entry"]("scale", scale, 3)
