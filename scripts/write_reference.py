"""Writes docs/api.md from the docstrings, and the base Hydra config from ImageDataModule's signature.

Run it with `make reference`. tests/test_structure.py fails while either file is out of date.
"""

import dataclasses
import inspect
from pathlib import Path

import docstring_parser
import yaml

import lit_loaders
from lit_loaders._base.splits import SPLITS
from lit_loaders.diagnostics.report import Report

PROJECT = Path(__file__).parent.parent
INTRODUCTION = """# API reference

<!-- Generated from the docstrings by `make reference`. Edit those, and not this file. -->

Everything public is imported from `lit_loaders`, and is on this page. Submodules, and members that are not listed here,
are private.
"""
# An export is listed under the first section that names its module.
SECTIONS = {
    "DataModules": "datamodules",
    "Loaders": "loading",
    "The report": "diagnostics",
    "Sources": ("sources", "discovery"),
    "Transforms": "transforms",
    "Serving": "classifier",
    "Sampling": "samplers",
    "Options": "_base.options",
    "Errors and warnings": "_base",
}
# The public methods of other classes serve the loader, and not the user.
WITH_MEMBERS = ("ImageDataModule", "Loader", "Source", "Report", "DistributedEpochSampler")
# The commands use these, so their names have no underscore.
INTERNAL_MEMBERS = ("loader_engine",)
STARS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def parameters(thing):
    if isinstance(thing, property) or (isinstance(thing, type) and issubclass(thing, Exception | Report)):
        return {}
    found = inspect.signature(thing).parameters
    return {name: one for name, one in found.items() if name != "self"}


def one_line(text):
    return " ".join(text.split()).replace("|", r"\|")


def entry(name, thing, level):
    """The heading, text and tables for one object. Raises if its docstring leaves out an argument."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if not text:
        raise SystemExit(f"{name} has no docstring.")
    doc, arguments = docstring_parser.parse(text, docstring_parser.Style.GOOGLE), parameters(thing)
    described = {one.arg_name: one.description for one in doc.params if one.args[0] == "param"}
    shown = {STARS.get(one.kind, "") + key: one for key, one in arguments.items()}
    if "**settings" in described:  # a ready-made DataModule, whose signature may spell these out
        inherited = parameters(lit_loaders.ImageDataModule)
        shown = {key: one for key, one in shown.items() if key in described or key not in inherited}
        shown["**settings"] = None
    if shown.keys() != described.keys():
        raise SystemExit(f"The docstring and the signature of {name} differ in {sorted(shown.keys() ^ described)}.")
    call = "" if isinstance(thing, property) or (isinstance(thing, type) and not shown) else "(...)" if shown else "()"
    blocks = [f"{'#' * level} `{name}{call}`", doc.short_description, doc.long_description]
    if shown:
        rows = [f"| `{key}` | {default_of(one)} | {one_line(described[key])} |" for key, one in shown.items()]
        blocks.append("\n".join(["| Argument | Default | Meaning |", "|---|---|---|", *rows]))
    if attributes := [one for one in doc.params if one.args[0] == "attribute"]:
        rows = [f"| `{one.arg_name}` | {one_line(one.description)} |" for one in attributes]
        blocks.append("\n".join(["| Attribute | Meaning |", "|---|---|", *rows]))
    if doc.returns:
        blocks.append(f"Returns: {one_line(doc.returns.description)}")
    return [block for block in blocks if block]


def default_of(parameter):
    if parameter is None or parameter.kind in STARS:
        return ""
    return "required" if parameter.default is parameter.empty else f"`{parameter.default!r}`".replace("'", '"')


def members(kind):
    """The public methods and properties that a class has from our own code."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("lit_loaders.")]
    for name in dict.fromkeys(name for base in ours for name in vars(base) if not name.startswith("_")):
        member = getattr(kind, name)
        is_lightnings = (getattr(member, "__module__", None) or "").startswith("lightning.")
        if is_lightnings or name in INTERNAL_MEMBERS:
            continue
        if isinstance(member, property) or inspect.isroutine(member):
            yield name, member


def reference():
    things = {name: getattr(lit_loaders, name) for name in lit_loaders.__all__} | {"Report": Report}
    blocks = [INTRODUCTION.strip()]
    for title, package in SECTIONS.items():
        blocks.append(f"## {title}")
        names = [
            name for name, thing in things.items() if thing.__module__.removeprefix("lit_loaders.").startswith(package)
        ]
        for name in sorted(names, key=lambda name: name not in WITH_MEMBERS):
            blocks += entry(name, thing := things.pop(name), 3)
            for member_name, member in members(thing) if name in WITH_MEMBERS else ():
                blocks += entry(f"{name}.{member_name}", member, 4)
    if things:
        raise SystemExit(f"SECTIONS has no place for {sorted(things)}.")
    return "\n\n".join(blocks) + "\n"


def base_config():
    defaults = {name: one.default for name, one in parameters(lit_loaders.ImageDataModule).items()}
    # These are spelled out, so that an override of one of their keys needs no plus.
    defaults["num_workers"] = dict.fromkeys(SPLITS, defaults["num_workers"])
    defaults["decode"] = dataclasses.asdict(lit_loaders.DecodeOptions())
    defaults["pool"] = dataclasses.asdict(lit_loaders.PoolOptions())
    head = "# Every argument of ImageDataModule, at its default. The other data configs build on this one.\n"
    config = {"_target_": "lit_loaders.ImageDataModule", "_convert_": "all"} | defaults
    return f"{head}# Generated by `make reference`.\n{yaml.safe_dump(config, sort_keys=False)}"


if __name__ == "__main__":
    (PROJECT / "docs/api.md").write_text(reference())
    (PROJECT / "lit_loaders/conf/data/image_data_module.yaml").write_text(base_config())
