"""Flags in, text out. Nothing heavy is imported before the flags are read."""

import argparse
import functools
import gc
import io
import os
import shlex
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from .errors import InputError, InternalError, RewriterError
from .options import Options
from .report import text
from .report.progress import progress_on
from .supervisor import INTERRUPTED, interruptible, supervised

_UNCHECKED = 4
_EXITS = """exit codes:
  0  written, valid and shown equivalent (or --no-check)
  1  the check found a difference; nothing written
  2  bad usage, or no usable model; nothing written
  3  nodes remain that no rule takes; nothing written, unless --partial
  4  written and valid, but a part could not be checked"""


def _shape(given: str) -> tuple[str, list[int]]:
    name, _, sizes = given.rpartition("=")
    items = sizes.split(",") if sizes else []
    if not name or not all(item.strip().isdecimal() for item in items):
        raise argparse.ArgumentTypeError(f"write NAME=2,3,64,64, not {given!r}")
    return name, [int(item) for item in items]


def _pin(given: str) -> tuple[str, str]:
    name, _, value = given.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"write NAME=16000, not {given!r}")
    return name, value


def _axis(given: str) -> tuple[str, int]:
    name, _, axis = given.rpartition("=")
    if not name or not axis.removeprefix("-").isdecimal():
        raise argparse.ArgumentTypeError(f"write NAME=1, not {given!r}")
    return name, int(axis)


def _typed(given: str) -> tuple[str, str]:
    name, _, kind = given.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"write NAME=int32, not {given!r}")
    return name, kind


def _setting(given: str) -> tuple[str, str]:
    key, is_set, value = given.partition("=")
    if not key or not is_set:
        raise argparse.ArgumentTypeError(f"write KEY=VALUE, such as chip=rk3576, not {given!r}")
    return key, value


def _names(given: str) -> list[str]:
    return given.replace(",", " ").split()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m rewriter",
        usage="%(prog)s [options] in.onnx [out.onnx]",
        description="Rewrites ATen, vendor and unsupported nodes into standard ONNX, and checks the result.",
        epilog=_EXITS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("model", nargs="?", default=None, metavar="in.onnx")
    parser.add_argument(
        "output", nargs="?", default=None, metavar="out.onnx", help="without it, only list what would be done"
    )
    add = parser.add_argument_group("rewriting").add_argument
    add("--target", metavar="NAME", help="the runtime to deploy to; --list-rules names them. By default, onnx")
    add(
        "--runtime-python", metavar="PATH", help="the interpreter that has that runtime, in the version that you deploy"
    )
    add("--target-option", metavar="KEY=VALUE", type=_setting, action="append", help="a setting of that runtime")
    add("--no-fallback", action="store_true", help="refuse if an accelerator leaves a node to the CPU")
    add("--converted", metavar="PATH", help="keep the runtime's own converted file, the very one that was judged")
    add("--only", metavar="FILE", help="the operators that may stay; all others are rewritten")
    add("--forbid", metavar="OP", type=_names, action="extend", help="an operator, an Op.attribute or a type to avoid")
    add("--static", action="store_true", help="give every value a static shape, for the sizes of --shape or --inputs")
    add("--pin", metavar="NAME=VALUE", type=_pin, action="append", help="turn an input into a constant")
    add("--max-rank", metavar="N", type=int, help="no value may have more axes")
    add("--opset", metavar="N", type=int, help="raise or lower the model to this opset")
    add("--keep-opset", action="store_true", help="refuse rather than change the opset")
    add("--optimize", action="store_true", help="also fold constants and fuse nodes in the whole graph")
    add("--fuse", metavar="RULE", type=_names, action="extend", help="fuse this even where it changes an edge case")
    add("--precision", choices=["float16", "bfloat16"], help="store and compute in this type, as far as is right")
    add("--max-error", metavar="X", type=float, help="for that: each output's L2 error over its norm; 0.01 by default")
    add("--no-zipmap", action="store_true", help="give a classifier's probabilities as a tensor, not as dicts")
    add("--rules", metavar="FILE_OR_MODULE", action="append", help="your own rules, patterns and targets")
    add("--skip", metavar="RULE", type=_names, action="extend", help="turn a rule off")
    add("--partial", action="store_true", help="write what could be done, even if nodes remain")
    add("--data-file", metavar="NAME", help="save the weights beside the output, under this name")
    add = parser.add_argument_group("inputs and outputs").add_argument
    add("--start-at", metavar="TENSOR", action="append", help="make this an input, and drop what computed it")
    add("--end-at", metavar="TENSOR", action="append", help="make this an output, in place of the model's own")
    add("--list-tensors", action="store_true", help="print the names and types of the model's tensors")
    add("--dynamic-batch", action="store_true", help="free the inputs' first axis, which is fixed at 1")
    add("--batch-axis", metavar="NAME=1", type=_axis, action="append", help="free this axis of that input instead")
    add("--io-type", metavar="NAME=TYPE", type=_typed, action="append", help="give an input or output that type")
    add("--channels-first", metavar="NAME", action="append", help="turn an input or output from NHWC into NCHW")
    add("--channels-last", metavar="NAME", action="append", help="turn an input or output from NCHW into NHWC")
    add = parser.add_argument_group("checking").add_argument
    add("--inputs", metavar="PATH", help="an .npz by input name, or a folder of test_data_set_N")
    add("--expected", metavar="FILE", help="an .npz of the framework's outputs for --inputs")
    add("--shape", metavar="NAME=2,3,64,64", type=_shape, action="append", help="the shape of a generated input")
    add("--reference", choices=["numpy", "torch"], help="what ATen nodes are compared with")
    add("--rtol", type=float, help="relative tolerance; the default follows the type")
    add("--atol", type=float, help="absolute tolerance; the default follows the type and the size of the values")
    add("--seed", type=int, help="for generated inputs")
    add("--no-check", action="store_true", help="validate and save without running anything")
    add = parser.add_argument_group("reporting").add_argument
    add("--report", metavar="FILE", help="write everything to a .json or .html file")
    add("--verbose", action="store_true", help="say why each candidate rule declined")
    add("--list-rules", action="store_true", help="print what is covered")
    add("--version", action="store_true", help="print the versions of rewriter, onnx and ONNX Runtime")
    return parser


def command(owns_process: bool = True) -> NoReturn:
    """The whole process. Looking for cycles during the imports and on the way out would cost seconds."""
    gc.disable()
    code = main(supervise=owns_process)
    gc.freeze()
    sys.exit(code)


def main(arguments: Sequence[str] | None = None, supervise: bool = False) -> int:
    """With `supervise`, the work is done in a child process."""
    parser = _parser()
    flags = vars(parser.parse_intermixed_args(arguments))
    if flags["model"] is None and flags.keys().isdisjoint(("list_rules", "version")):
        parser.error("name a model to rewrite")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import
    work = functools.partial(_run, flags, sys.argv[1:] if arguments is None else arguments)
    with interruptible():
        try:
            return supervised(work) if supervise else work()
        except KeyboardInterrupt:
            _complain("interrupted")
            return INTERRUPTED
        except InputError as error:
            _complain(f"error: {error}")
            return error.exit_code


def _run(flags: dict[str, Any], arguments: Sequence[str]) -> int:
    if flags.pop("version", False):
        return 0 if _say(_versions()) else InputError.exit_code

    from .api import run, tensors_of
    from .report.catalogue import listing

    model, output, list_rules = flags.pop("model"), flags.pop("output"), flags.pop("list_rules", False)
    for name in flags.keys() & {"shape", "pin", "target_option", "batch_axis", "io_type"}:  # these were given as pairs
        flags[name] = dict(flags[name])
    list_tensors = flags.pop("list_tensors", False)
    options = Options(**flags)
    try:
        if list_rules:
            return 0 if _say(listing(options)) else InputError.exit_code
        if list_tensors:
            return 0 if _say(tensors_of(model, options)) else InputError.exit_code
        with progress_on(sys.stderr) as options.progress:
            report = run(model, output, options, plan_only=output is None).report
    except RewriterError as error:
        _say(text.render(error.report, options.verbose) if error.exit_code != 2 else "")
        if options.verbose and isinstance(error, InternalError):
            _complain(*"".join(traceback.format_exception(error.__cause__)).splitlines())
        _complain(f"error: {error.report.message or error}")
        if retry := error.report.retry:
            _complain("this command works:", f"  python -m rewriter {shlex.join([*arguments, *retry])}")
        return error.exit_code
    if not _say(f"{text.render(report, options.verbose)}\n{text.printable(report.message)}") and output is None:
        return InputError.exit_code  # the text was all that was asked for
    return _UNCHECKED if report.unchecked else 0


def _versions() -> str:
    from importlib.metadata import version

    import onnx
    import onnxruntime

    return f"rewriter {version('rewriter')} (onnx {onnx.__version__}, ONNX Runtime {onnxruntime.__version__})"


def _say(lines: str) -> bool:
    """Whether the reader has got all that it wants. The exit code of a model that was written does not hang on that."""
    try:
        print(lines, end="\n" if lines else "", flush=True)
    except OSError as error:
        sys.stdout = io.StringIO()  # or Python would try again on the way out
        if not isinstance(error, BrokenPipeError):  # a reader such as `head` has seen enough
            _complain(f"the standard output cannot be written: {error.strerror}")
            return False
    return True


def _complain(*lines: str) -> None:
    with suppress(OSError):
        print(*map(text.printable, lines), sep="\n", file=sys.stderr, flush=True)
