"""Regenerates shipped tables by asking the runtimes: `python benchmarks/tables.py TARGET[=PYTHON]...`.

Each of ONNX's operator tests runs there, and one test of each operator again in every other type. An operator may stay
in the types that passed, without the attributes that occur only in tests that failed. For an accelerator, the table
also has the types in which every test was left to the CPU.
"""

import argparse
import json
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from rewriter import Target
from rewriter.check.ancestry import Ancestry
from rewriter.check.whole_model import WholeModel
from rewriter.graph.nodes import RANDOM
from rewriter.opsets.versions import NEWEST_OPSET, OLDEST_OPSET, oldest_ir_version, type_variables
from rewriter.options import Options
from rewriter.runtimes.failures import CannotLoad, Rejected
from rewriter.search.answers import FellBack, Right, Wrong
from rewriter.search.oracle import Oracle
from rewriter.search.probes import Probe
from rewriter.search.start import start
from rewriter_rules.targets.tables import features, typed_input

TYPES = ["bool", "float16", "float32", "float64"] + [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]
USUAL_OPSET = 21
MOST_PER_FORM = 5
TABLES = Path(__file__).parents[1] / "rules" / "targets"


def tests(newest, types):
    """Each test of one standard node on plain tensors, after its place among those of its form."""
    with warnings.catch_warnings(action="ignore"):
        cases, seen = collect_testcases(None), Counter()
    for case in cases:
        graph, arrays = case.model.graph, case.data_sets[0][0]
        opset = next((it.version for it in case.model.opset_import if not it.domain), 0)
        is_plain = all(isinstance(it, np.ndarray | np.generic) and it.dtype.name in TYPES for it in arrays)
        if len(graph.node) == 1 and "expanded" not in case.name and is_plain and opset >= OLDEST_OPSET:
            named = {info.name: np.asarray(it) for info, it in zip(graph.input, arrays)}
            for node in variants(graph.node[0]):
                attributes = {it.name: onnx.helper.get_attribute_value(it) for it in node.attribute}
                form = node.op_type, type_of(node, named), frozenset(features(attributes, len(node.output)))
                # Most tests are written for an operator's newest version, which may only have added types.
                # Those of one opset can share a call.
                older = (it for it in (min(USUAL_OPSET, newest), min(opset, newest)) if probe_of(node, it, named))
                is_wanted = form[1] in types or node.op_type == "DequantizeLinear"  # which has no test in a float type
                if is_wanted and seen[form] < MOST_PER_FORM and (runnable := next(older, None)):
                    seen[form] += 1
                    yield seen[form], (node, runnable, named)


def variants(node):
    """The tests of a norm ask for its statistics too, which real models seldom do."""
    yield node
    if len(node.output) > 1 and node.op_type.endswith("Normalization"):
        plain = onnx.NodeProto()
        plain.CopyFrom(node)
        del plain.output[1:]
        yield plain


def probe_of(node, opset, arrays):
    """Parameters are stored as weights, as in a real model. None if ONNX Runtime does not run it."""
    if not any(node.input):  # converters refuse a model without inputs
        return None
    data = node.input[: 1 + typed_input(node.op_type)]
    feed = {name: it for name, it in arrays.items() if name in data}
    weights = [onnx.numpy_helper.from_array(it, name) for name, it in arrays.items() if name not in feed]

    def declared(name, array):
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = onnx.helper.make_graph([node], "test", [declared(*it) for it in feed.items()], outputs, weights)
    graph.node[0].name = "node"
    imports = [onnx.helper.make_opsetid("", opset)]
    model = onnx.helper.make_model(graph, opset_imports=imports, ir_version=oldest_ir_version(imports))
    try:
        results = WholeModel(model.SerializeToString(), {}).run(feed)
    except (CannotLoad, Rejected):
        return None
    if not all(isinstance(it, np.ndarray) and it.dtype.name in TYPES for it in results.values()):
        return None
    for info in model.graph.output:
        info.CopyFrom(declared(info.name, results[info.name]))
    is_half = any(it.dtype == np.float16 for it in arrays.values())
    return Probe(model, [feed], Ancestry("float16" if is_half else "float32"))


def retyped(node, opset, arrays, dtype):
    variables = type_variables(onnx.defs.get_schema(node.op_type, opset), len(node.input))
    same = {name for name, it in zip(node.input, variables) if it == variables[typed_input(node.op_type)]}
    whole = np.dtype(dtype).kind != "f"  # small, and never 0, which may be a divisor
    return {
        name: (np.abs(it * 3.0) % 5 + 1 if whole else it).astype(dtype) if name in same else it
        for name, it in arrays.items()
    }


def type_of(node, arrays):
    return arrays[node.input[typed_input(node.op_type)]].dtype.name if any(node.input[:1]) else "float32"


def table(oracle, cases, types, per_form):
    def asked(tests):
        """Each test that ONNX Runtime runs, with the answer. The oracle merges them into few calls."""
        probes = [(test, probe) for test in tests if (probe := probe_of(*test))]
        return [(test, answer) for (test, _), answer in zip(probes, oracle.ask([probe for _, probe in probes]))]

    def is_good(test, answer):
        return isinstance(answer, Right) or (test[0].op_type in RANDOM and isinstance(answer, Wrong))

    results = defaultdict(list)
    for test, answer in asked(test for place, test in cases if place <= per_form):
        results[test[0].op_type].append((test, answer))
    # One odd test, such as a Transpose of the batch axis, must not rule a whole operator out.
    failed = {op_type for op_type, outcomes in results.items() if not any(is_good(*it) for it in outcomes)}
    for test, answer in asked(test for place, test in cases if place > per_form and test[0].op_type in failed):
        results[test[0].op_type].append((test, answer))
    others = []
    for outcomes in results.values():
        good = [test for test, answer in outcomes if is_good(test, answer)]
        untried = set(types) - {type_of(node, arrays) for node, _, arrays in good}
        if good and any(good[0][0].input[:1]):
            with np.errstate(all="ignore"):
                others += [(*good[0][:2], retyped(*good[0], dtype)) for dtype in sorted(untried)]
    # Sorted by type, since a type that fails mostly fails everywhere.
    for test, answer in asked(sorted(others, key=lambda test: type_of(test[0], test[2]))):
        if is_good(test, answer):
            results[test[0].op_type].append((test, answer))
    rows = {op_type: row(outcomes, is_good) for op_type, outcomes in sorted(results.items())}
    return {op_type: it for op_type, it in rows.items() if it["types"]}


def row(outcomes, is_good):
    types = {type_of(test[0], test[2]) for test, answer in outcomes if is_good(test, answer)}
    seen, accelerated = {True: set(), False: set()}, set()
    for test, answer in outcomes:
        node, _, arrays = test
        if type_of(node, arrays) in types:
            attributes = {it.name: onnx.helper.get_attribute_value(it) for it in node.attribute}
            seen[is_good(test, answer)] |= features(attributes, len(node.output))
        if is_good(test, answer) and not isinstance(answer, FellBack):
            accelerated.add(type_of(node, arrays))
    found = {"types": " ".join(sorted(types)), "without": " ".join(sorted(seen[False] - seen[True]))}
    return found | ({"cpu": " ".join(sorted(types - accelerated))} if types - accelerated else {})


def regenerate(target, python, types, per_form):
    options = Options(runtime_python=python)
    started = start(Target(target, runtime=target), options, will_run=True)
    if started.runtime is None:
        sys.exit(f"{target} cannot be asked, because {started.not_run_because}")
    cases = list(tests(started.runtime.opset or NEWEST_OPSET, types))
    with tempfile.TemporaryDirectory() as folder:
        found = table(Oracle(started, Path(folder), options, model_work=float("inf")), cases, types, per_form)
    rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(it)}" for name, it in found.items())
    (TABLES / f"{target}.json").write_text(f'{{"runtime": "{started.name}", "operators": {{\n{rows}\n}}}}\n', "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+")
    parser.add_argument(
        "--types", type=lambda it: it.split(","), default=TYPES, help="only these, for a slow converter"
    )
    parser.add_argument("--per-form", type=int, default=2, help="tests for each set of attributes")
    arguments = parser.parse_args()
    for name, _, interpreter in (it.partition("=") for it in arguments.targets):
        regenerate(name, interpreter or None, arguments.types, arguments.per_form)
