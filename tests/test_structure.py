"""The rules of CONTRIBUTING.md that a test can check."""

import ast
import importlib.metadata
import re
import runpy
import sys

import pytest
import tomli

from tests.support import PROJECT

PACKAGE = PROJECT / "lit_loaders"
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in sorted(PACKAGE.rglob("*.py"))}
# A module may import its own package, and the rows above its own.
LAYERS = [
    {"errors", "version", "cache_folder", "seeding", "stamps", "progress", "startup"},
    {"checks", "plain", "mapped_files"},
    {"options", "splits", "saved_arguments", "kernel"},
    {"images", "samplers", "pool"},
    {"sources", "transforms"},
    {"diagnostics", "packs"},
    {"loading"},
    {"catalog"},
    {"datamodules"},
    {"classifier"},
    {"__init__"},
    {"cli", "conf"},
    {"__main__"},
]
LAYER = {name: number for number, names in enumerate(LAYERS) for name in names}


def imports(tree):
    """The full name of everything that a module imports, also within functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_run_one_way():
    wrong = []
    for path, tree in TREES.items():
        own = path.parts[0].removesuffix(".py")
        for name in imports(tree):
            package, other, *_ = [*name.split("."), "__init__"]
            if package == "lit_loaders" and other != own and LAYER.get(other, LAYER["__init__"]) >= LAYER[own]:
                wrong.append(f"{path} imports {name}")
    assert wrong == []


def test_tests_never_import_each_other():
    trees = {path: ast.parse(path.read_text()) for path in (PROJECT / "tests").rglob("*.py")}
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
    assert generator["reference"]() == (PROJECT / "docs/api.md").read_text(), "Run `make reference`."
    assert generator["base_config"]() == (PACKAGE / "conf/data/image_data_module.yaml").read_text()


def test_an_argument_that_a_docstring_leaves_out_is_refused(generator):
    def scale(image, factor):
        """Scales an image.

        Args:
            image: The image.
        """

    with pytest.raises(SystemExit, match="factor"):
        generator["entry"]("scale", scale, 3)
