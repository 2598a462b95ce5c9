"""ONNX's operator tests in a runtime, alone and after rewriting: `python benchmarks/runtimes.py TARGET[=PYTHON]...`.

rewriter gets a test's inputs, never its outputs. A result is right if the runtime gives the test's outputs, floats
within 0.1% of the largest (2% in float16). A runtime that only builds a model has to build it, and ONNX Runtime gives
the values. The tests that were not right are listed on standard error.
"""

import argparse
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from judging import Judge, print_heading, print_row
from operator_tests import operator_tests

import rewriter


def outcome(test, file, judge, no_fallback):
    output = file.with_name("out.onnx")
    where = {"target": judge.target, "runtime_python": judge.python, "no_fallback": no_fallback}
    try:
        with warnings.catch_warnings(action="ignore"):
            rewriter.rewrite(file, output, inputs=test.example.inputs, **where)
    except rewriter.RewriterError:
        return "refused"
    return "right" if judge.is_right(output, [test.example]) else "WRONG"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="+", metavar="TARGET[=PYTHON]")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth test")
    parser.add_argument("-k", default="", metavar="TEXT", help="only the tests with this in their name")
    parser.add_argument("--no-fallback", action="store_true", help="pass that flag to rewriter")
    arguments = parser.parse_args()
    tests = [it for it in operator_tests(arguments.every) if arguments.k in it.name]
    wrong = 0
    print_heading("Runtime", "Tests", "Right alone", "Right after rewriter", "Refused", "Wrong")
    for judge in map(Judge, arguments.targets):
        counts = Counter()
        for test in tests:
            with tempfile.TemporaryDirectory() as folder:
                file = test.save(Path(folder))
                counts["alone"] += judge.runs(file, [test.example])
                found = outcome(test, file, judge, arguments.no_fallback)
            counts[found] += 1
            if found != "right":
                print(f"{judge.name}: {test.name}: {found}", file=sys.stderr)
        print_row(judge.name, len(tests), *(counts[it] for it in ("alone", "right", "refused", "WRONG")))
        wrong += counts["WRONG"]
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
