"""Flags in, text out. Nothing heavy is imported before the flags are read."""

import argparse
import functools
import gc
import io
import os
import shlex
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from .errors import InputError, InternalError, RewriterError
from .options import Options
from .report import text
from .report.progress import progress_on
from .supervisor import INTERRUPTED, interruptible, supervised

_UNCHECKED = 4
_INTRODUCTION = """\
Makes an ONNX file run in your runtime, and checks that its outputs there are
the original's. What cannot be done right is refused, with the reason.

With no flags, PyTorch's ATen nodes and vendor nodes become standard ONNX.
Without out.onnx, it only lists what it would do and what blocks."""
_EXITS = """exit codes:
  0  written, and its outputs agreed with the original's (or --no-check)
  1  the outputs differ; nothing written
  2  bad usage, or no usable model or runtime; nothing written
  3  some nodes have no form that works; nothing written, unless --partial
  4  written and valid, but a part could not be compared"""
_PAIRS = ("shape", "pin", "target_option", "batch_axis", "io_type")  # whose keywords take a dict


def _pair(example: str, read: Callable[[str], Any] = str) -> Callable[[str], tuple[str, Any]]:
    """A reader of NAME=VALUE. The name of a tensor may itself hold a `=`."""

    def split(given: str) -> tuple[str, Any]:
        name, _, value = given.rpartition("=")
        if name:
            with suppress(ValueError):
                return name, read(value)
        raise argparse.ArgumentTypeError(f"write {example}, not {given!r}")

    return split


def _sizes(given: str) -> list[int]:
    if not given:
        return []  # a scalar
    sizes = [int(it) for it in given.split(",")]
    if min(sizes) < 0:
        raise ValueError(given)
    return sizes


def _setting(given: str) -> tuple[str, str]:
    key, is_set, value = given.partition("=")
    if not key or not is_set:
        raise argparse.ArgumentTypeError(f"write KEY=VALUE, such as chip=rk3576, not {given!r}")
    return key, value


def _names(given: str) -> list[str]:
    return given.replace(",", " ").split()


def _job(parser: argparse.ArgumentParser, title: str, example: str) -> Callable[..., None]:
    """Starts a group of flags, and returns what adds one. A flag without a placeholder is a switch."""
    group = parser.add_argument_group(title, f"python -m rewriter in.onnx out.onnx {example}")

    def add(usage: str, meaning: str, **how: Any) -> None:
        flag, _, placeholder = usage.partition(" ")
        if placeholder:
            group.add_argument(flag, metavar=placeholder, help=meaning, **how)
        else:
            group.add_argument(flag, action="store_true", help=meaning)

    return add


def _parser() -> argparse.ArgumentParser:
    """The table of flags in docs/usage.md is generated from this."""
    parser = argparse.ArgumentParser(
        prog="python -m rewriter",
        usage="%(prog)s in.onnx [out.onnx] [options]",
        description=_INTRODUCTION,
        epilog=_EXITS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for name in ("model", "output"):
        parser.add_argument(name, nargs="?", default=None, help=argparse.SUPPRESS)
    repeated, listed = {"action": "append"}, {"action": "extend", "type": _names}

    add = _job(parser, "to run it in your runtime", "--target opencv")
    add("--target NAME", "onnxruntime, openvino, opencv, tract, mnn, tensorrt, tensorrt-rtx, or an accelerator")
    add("--runtime-python PATH", "the interpreter that has that runtime, in the version that you deploy")

    add = _job(parser, "to run it on an accelerator: rknn, litert, qnn, webgpu or ncnn", "--target rknn --no-fallback")
    add("--target-option KEY=VALUE", "a setting of that runtime, such as chip=rk3576", type=_setting, **repeated)
    add("--no-fallback", "refuse if the accelerator leaves a node to the CPU")
    add("--converted PATH", "keep the very .rknn, .tflite, .mnn or ncnn files that were judged")

    add = _job(parser, "to meet a converter's limits", "--opset 12 --forbid Erf --static")
    add("--opset N", "raise or lower the model to exactly this opset", type=int)
    add("--keep-opset", "refuse rather than change the opset")
    add("--only FILE", "a list of the operators that may stay")
    add("--forbid OP", "avoid an operator, one Op.attribute, a type such as int64, or ai.onnx.ml", **listed)
    add("--static", "fix every size, to those of --shape or of the first --inputs")
    add("--max-rank N", "no value may have more axes", type=int)

    add = _job(parser, "to change its inputs and outputs", "--dynamic-batch --channels-last image")
    add("--start-at TENSOR", "make this an input, and drop what computed it", **repeated)
    add("--end-at TENSOR", "make this an output, in place of the model's own", **repeated)
    add("--list-tensors", "print the name, type and shape of each tensor")
    add("--dynamic-batch", "free the inputs' first axis, which is fixed at 1")
    add("--batch-axis NAME=1", "free this axis of that input instead", type=_pair("NAME=1", int), **repeated)
    add("--io-type NAME=TYPE", "give an input or output that element type", type=_pair("NAME=int32"), **repeated)
    add("--channels-first NAME", "turn an input or output from NHWC into NCHW", **repeated)
    add("--channels-last NAME", "turn an input or output from NCHW into NHWC", **repeated)
    add("--pin NAME=VALUE", "turn an input into a constant", type=_pair("NAME=16000"), **repeated)
    add("--no-zipmap", "give a classifier's probabilities as a tensor, not as dicts")

    add = _job(parser, "to make it float16", "--precision float16 --inputs samples.npz")
    add("--precision TYPE", "store and compute in float16 or bfloat16, as far as --max-error allows")
    add("--max-error X", "each output's L2 error over its L2 norm; 0.01 by default", type=float)

    add = _job(parser, "to make it faster", "--target openvino --tune")
    add("--optimize", "fold constants and fuse nodes in the whole graph")
    add("--tune", "--optimize, then choose among equal forms by timing them in the target's runtime")
    add("--tune-seconds N", "the time that --tune may take; 240 by default", type=float)
    add("--fuse RULE", "apply a fusion, such as normalize, even where it changes an edge case", **listed)

    add = _job(parser, "to add rules of your own", "--rules my_rules.py")
    add("--rules FILE_OR_MODULE", "your own rules, patterns and targets", **repeated)
    add("--skip RULE", "turn a rule off, by its name or its operator", **listed)
    add("--list-rules", "print every rule and target")

    add = _job(parser, "to check it on your own data", "--inputs samples.npz --expected outputs.npz")
    add("--inputs PATH", "an .npz by input name, or a folder of test_data_set_N")
    add("--expected FILE", "an .npz of the framework's own outputs for --inputs, by name or in order")
    add(
        "--shape NAME=2,3,64,64",
        "the shape of a generated input; with --static, of that input or of an output to pad",
        type=_pair("NAME=2,3,64,64", _sizes),
        **repeated,
    )
    add("--reference NAME", "what ATen nodes are compared with: numpy (the default) or torch")
    add("--rtol X", "the relative tolerance; the default follows the type", type=float)
    add("--atol X", "the absolute tolerance; the default follows the type and the size of the values", type=float)
    add("--seed N", "for generated inputs; 0 by default", type=int)
    add("--no-check", "validate and save without running anything")

    add = _job(parser, "to choose what is written", "--report report.html")
    add("--report FILE", "write the whole report as .html or .json, on a refusal too")
    add("--data-file NAME", "save the weights beside the output, under this name")
    add("--partial", "write what could be done even if nodes are blocked: unchecked, with exit 3")
    add("--verbose", "list every node, why each rule declined, and the runtime's whole message")
    add("--version", "print the versions of rewriter, onnx and ONNX Runtime")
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
    for name in flags.keys() & _PAIRS:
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
            sizes = " (put in the sizes that you need)" if "--shape" in retry else ""
            _complain(f"this command works{sizes}:", f"  python -m rewriter {shlex.join([*arguments, *retry])}")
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
