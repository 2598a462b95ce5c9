"""The shape of the project: what may import what, and what is packaged."""

import ast
import re
import tomllib
from pathlib import Path

import rewriter
from rewriter import cli
from rewriter.authoring.registry import Registry
from rewriter.options import Keywords

ROOT = Path(__file__).parents[1]


def nodes_in(folder):
    files = sorted((ROOT / folder).rglob("*.py"))
    return [(file, node) for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]


def test_rules_use_only_public_names():
    imported = set()
    for file, node in nodes_in("rules"):
        if isinstance(node, ast.ImportFrom) and not node.level and node.module.startswith("rewriter"):
            assert node.module == "rewriter", file
            imported |= {alias.name for alias in node.names}
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith(("rewriter", "torch")) for alias in node.names), file
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
            assert getattr(node.value, "id", None) == "self", f"{file}:{node.lineno}"
    assert {"Op", "Tensor"} <= imported <= set(rewriter.__all__)


def test_the_engine_names_aten_operators_only_in_its_dialect_tables():
    names = {operator for operator in Registry().rules if operator.startswith("aten::")}
    names |= {name.removeprefix("aten::") for name in names if "_" in name}
    strings = [(file, node.value) for file, node in nodes_in("rewriter") if isinstance(node, ast.Constant)]
    assert {file.name for file, text in strings if text in names} == {"dialects.py", "mistranslated.py"}


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]["packages"]
    folders = {file.parent.relative_to(ROOT) for top in ("rewriter", "rules") for file in (ROOT / top).rglob("*.py")}
    assert set(listed) == {re.sub("^rules", "rewriter_rules", ".".join(folder.parts)) for folder in folders}


def test_every_aten_rule_has_a_reference_or_is_random():
    rules = [rule for name, found in Registry().rules.items() if name.startswith("aten::") for rule in found]
    assert [rule.operator for rule in rules if not (rule.reference or rule.random)] == []


def test_each_flag_is_a_keyword():
    flags = {flag for action in cli._parser()._actions for flag in action.option_strings}
    flags -= {"-h", "--help", "--list-rules", "--list-tensors", "--version"}
    assert {flag[2:].replace("-", "_") for flag in flags} == set(Keywords.__annotations__)
