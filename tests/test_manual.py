"""The manual is true to the code: its examples run, its tables are current, and its links lead somewhere."""

import dataclasses
import re
import runpy
import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import command, parse

import rewriter
from rewriter import cli, limits, record
from rewriter.authoring.rule import RuleOptions
from rewriter.check.allowances import Allowance
from rewriter.runtimes.adapters import RUNTIMES

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

EXAMPLE = re.compile(
    r"^```(?P<language>python|text)\n(?P<code>.*?)^```"
    r"|^    (?:pip install \. && )?python -m rewriter (?P<arguments>.*?)$",
    re.MULTILINE | re.DOTALL,
)
# It stands in for every model that an example names.
STAND_IN = """
    g (float[1, 3, height, width] image) => (float[1, 2] scores) <float[2, 3, 1, 1] w = {1, -2, 3, 0.5, 1, -1}> {
        features = Conv(image, w)
        rectified = Relu(features)
        scores = ReduceMean<axes = [2, 3], keepdims = 0>(rectified)
    }
"""


def text_of(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def run_command(capsys, line):
    """The accelerators' converters are not installed here, so their commands are only parsed."""
    arguments = [str(ROOT / it) if it.startswith("examples/") else it for it in shlex.split(line, comments=True)]
    flags = vars(cli._parser().parse_intermixed_args(arguments))
    if flags.get("target") in RUNTIMES and RUNTIMES[flags["target"]].packages:
        return
    if flags["model"] and not Path(flags["model"]).exists():
        onnx.save(parse(STAND_IN), flags["model"])
    if "inputs" in flags:
        np.savez(flags["inputs"], image=np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32))
    if "runtime_python" in flags:
        arguments += ["--runtime-python", sys.executable]
    if "tune" in flags:
        arguments += ["--tune-seconds", "1"]
    code, said = command(capsys, *arguments)
    assert code == 0, f"{line}\n{said}"


@pytest.mark.parametrize("page", [it for it in PAGES if EXAMPLE.search(it.read_text("utf-8"))], ids=lambda it: it.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    """In a page's order. A block whose first line names a file is saved under that name."""
    monkeypatch.chdir(tmp_path)
    onnx.save(parse(STAND_IN), "in.onnx")
    names = {"__name__": "example"}
    for example in EXAMPLE.finditer(page.read_text("utf-8").replace("\\\n", "")):
        if example["arguments"]:
            run_command(capsys, example["arguments"])
            continue
        if file := re.match(r"# (\w+\.\w+)\n", example["code"]):
            Path(file[1]).write_text(example["code"], "utf-8")
        if example["language"] == "python":
            exec(example["code"], names)


@each_page
def test_the_generated_tables_are_current(page):
    filled, text = runpy.run_path(str(ROOT / "docs" / "generate.py"))["filled"], page.read_text("utf-8")
    assert filled(text) == text, "run `python docs/generate.py`"


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], file


@each_page
def test_the_flags_that_are_named_exist(page):
    known = {flag for action in cli._parser()._actions for flag in action.option_strings}
    benchmarks = "".join(file.read_text("utf-8") for file in (ROOT / "benchmarks").glob("*.py"))
    named = set(re.findall(r"`(--[a-z-]+)", page.read_text("utf-8")))
    assert {flag for flag in named - known if f'"{flag}"' not in benchmarks} <= {"--no-deps"}


def fields_of(*classes):
    return [field.name for it in classes for field in dataclasses.fields(it) if not field.name.startswith("_")]


def members_of(cls):
    return [name for name in vars(cls) if re.fullmatch("[a-z][a-z_]*", name)]


RECORDS = [it for it in vars(record).values() if dataclasses.is_dataclass(it) and it is not record.Drawn]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("check.md", [it.label for it in Allowance]),
        ("adapters.md", fields_of(rewriter.Runtime, rewriter.Target, rewriter.Limit, rewriter.Use)),
        ("rules.md", [*RuleOptions.__annotations__, *members_of(rewriter.Op), *members_of(rewriter.Tensor)]),
        ("report.md", fields_of(*RECORDS)),
    ],
)
def test_each_public_name_is_documented(page, names):
    words = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", text_of(page)))))
    assert [name for name in names if name not in words] == []


def test_each_limit_is_documented():
    table = text_of("usage.md").partition("## Limits")[2]
    assert [name for name, value in vars(limits).items() if name.isupper() and f" {value:,.0f} " not in table] == []


def test_the_changelog_starts_with_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)[1] == version
