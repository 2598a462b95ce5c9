"""Regenerates shipped tables by asking the runtimes: `python benchmarks/tables.py TARGET[=PYTHON]...`.

Each of ONNX's operator tests runs there, and one test of each operator again in every other type. An operator may stay
in the types that passed, without the attributes that occur only in tests that failed.
"""

import json
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from rewriter.check.outputs import OutputJudge
from rewriter.check.tolerance import Tolerance
from rewriter.check.whole_model import WholeModel
from rewriter.graph.nodes import RANDOM
from rewriter.opsets.versions import NEWEST_OPSET, OLDEST_OPSET, oldest_ir_version, type_variables
from rewriter.runtimes.adapters import RUNTIMES
from rewriter.runtimes.failures import CannotLoad, Rejected
from rewriter.runtimes.worker import worker_for
from rewriter.search.judge import Judge
from rewriter.search.probes import Probe
from rewriter_rules.targets.tables import features, typed_input

TYPES = ["bool", "float16", "float32", "float64"] + [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]
USUAL_OPSET, TESTS_OF_ONE_FORM = 21, 2
TABLES = Path(__file__).parents[1] / "rules" / "targets"


def tests():
    """Each test of one standard node on plain tensors: the node, its opset and its inputs."""
    with warnings.catch_warnings(action="ignore"):
        cases, seen = collect_testcases(None), Counter()
    for case in cases:
        graph, arrays = case.model.graph, case.data_sets[0][0]
        opset = next((it.version for it in case.model.opset_import if not it.domain), 0)
        is_plain = all(isinstance(it, np.ndarray | np.generic) and it.dtype.name in TYPES for it in arrays)
        if len(graph.node) == 1 and "expanded" not in case.name and is_plain and opset >= OLDEST_OPSET:
            node, named = graph.node[0], {info.name: np.asarray(it) for info, it in zip(graph.input, arrays)}
            attributes = {it.name: onnx.helper.get_attribute_value(it) for it in node.attribute}
            form = node.op_type, type_of(node, named), frozenset(features(attributes, len(node.output)))
            # Most tests are written for an operator's newest version, which may only have added types.
            older = (it for it in (min(opset, USUAL_OPSET), min(opset, NEWEST_OPSET)) if probe_of(node, it, named))
            if seen[form] < TESTS_OF_ONE_FORM and (runnable := next(older, None)):
                seen[form] += 1
                yield node, runnable, named


def probe_of(node, opset, arrays):
    """Parameters are stored as weights, as in a real model. None if ONNX Runtime does not run it."""
    data = node.input[: 1 + typed_input(node.op_type)]
    feed = {name: it for name, it in arrays.items() if name in data}
    weights = [onnx.numpy_helper.from_array(it, name) for name, it in arrays.items() if name not in feed]

    def declared(name, array):
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = onnx.helper.make_graph([node], "test", [declared(*it) for it in feed.items()], outputs, weights)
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
    return Probe(model, feed, "float16" if any(it.dtype == np.float16 for it in arrays.values()) else "float32")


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


def table(judge, cases):
    def passes(node, opset, arrays):
        if (probe := probe_of(node, opset, arrays)) is None:
            return None
        failure = judge.probe(probe)
        return failure is None or (node.op_type in RANDOM and failure.difference is not None)

    results = defaultdict(list)
    for test in cases:
        if (passed := passes(*test)) is not None:
            results[test[0].op_type].append((test, passed))
    found = {}
    for op_type, outcomes in sorted(results.items()):
        good = [test for test, passed in outcomes if passed]
        types = {type_of(node, arrays) for node, _, arrays in good}
        for dtype in sorted(set(TYPES) - types) if good and any(good[0][0].input[:1]) else ():
            with np.errstate(all="ignore"):
                types |= {dtype} if passes(*good[0][:2], retyped(*good[0], dtype)) else set()
        seen = {True: set(), False: set()}
        for (node, _, arrays), passed in outcomes:
            if type_of(node, arrays) in types:
                attributes = {it.name: onnx.helper.get_attribute_value(it) for it in node.attribute}
                seen[passed] |= features(attributes, len(node.output))
        if good:
            found[op_type] = {"types": " ".join(sorted(types)), "without": " ".join(sorted(seen[False] - seen[True]))}
    return found


def regenerate(target, python, cases):
    runtime = RUNTIMES[target]
    with tempfile.TemporaryDirectory() as folder:
        outputs = OutputJudge(Tolerance(looseness=10, has_floor=True), False)
        judge = Judge(runtime, worker_for(runtime, python), outputs, Path(folder), float("inf"))
        rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(row)}" for name, row in table(judge, cases).items())
    (TABLES / f"{target}.json").write_text(f'{{"runtime": "{judge.name}", "operators": {{\n{rows}\n}}}}\n', "utf-8")


if __name__ == "__main__":
    every_test = list(tests())
    for argument in sys.argv[1:]:
        name, _, interpreter = argument.partition("=")
        regenerate(name, interpreter or None, every_test)
