"""The shape of the project: what may import what, what is packaged, and that the docs are current."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

import rewriter
from rewriter import cli, limits
from rewriter.authoring.registry import Registry
from rewriter.options import Keywords
from rewriter.report.catalogue import markdown

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_the_list_of_operators_is_current():
    assert (ROOT / "docs" / "operators.md").read_text("utf-8") == markdown(), "regenerate it as its first lines say"


def test_each_flag_is_a_keyword_and_is_documented():
    flags = {flag for action in cli._parser()._actions for flag in action.option_strings} - {"-h", "--help"}
    assert {flag[2:].replace("-", "_") for flag in flags - {"--list-rules", "--version"}} == set(
        Keywords.__annotations__
    )
    usage = (ROOT / "docs" / "usage.md").read_text("utf-8")
    assert [flag for flag in flags if f"`{flag}" not in usage] == []


def test_each_limit_is_documented():
    table = (ROOT / "docs" / "usage.md").read_text("utf-8").partition("## Limits")[2]
    assert [name for name, value in vars(limits).items() if name.isupper() and f" {value:,.0f} " not in table] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
