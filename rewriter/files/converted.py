"""`--converted`: puts the converter's files that were judged where the user wants them.

The named file may be replaced, unless the run itself reads or writes it. A companion, such as ncnn's weights, has a
name that the user did not type, so it replaces a file only together with the named one.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..options import Options
from ..record import Converted
from . import saving


def require_a_place(options: Options, others: Iterable[object]) -> None:
    """Before any work is done. `others` are the paths of the model, its weights and the output."""
    if options.converted:
        _require_free(Path(os.path.realpath(options.converted)), options, others)


def publish_converted(converted: Converted, options: Options, others: Sequence[object]) -> Converted:
    """The first file gets the wanted name, and each other one the same with its own ending."""
    assert options.converted
    named, files = Path(os.path.realpath(options.converted)), list(map(Path, converted.files))
    places = [named, *(named.with_suffix(file.suffix) for file in files[1:])]
    _require_free(named, options, others)
    for file, place in zip(files[1:], places[1:]):
        if place == named:
            raise InputError(f"--converted: {named.name} is the name of the second file; end it in {files[0].suffix}")
        _require_free(place, options, others)
        if place.exists() and not named.exists() and not filecmp.cmp(file, place, shallow=False):
            raise InputError(f"--converted would also overwrite {place}; move that, or choose another name")
    with saving.staging(named) as folder, saving.writing(named):
        copies = [shutil.copyfile(file, folder / file.name) for file in files]
        for copy, place in reversed(list(zip(copies, places))):
            os.replace(copy, place)
    return replace(converted, files=list(map(str, places)))


def _require_free(place: Path, options: Options, others: Iterable[object]) -> None:
    used = (*others, options.report, options.inputs, options.expected, options.only, *options.rules)
    paths = {os.path.realpath(it) for it in used if isinstance(it, str | os.PathLike)}
    if os.path.realpath(place) in paths:
        raise InputError(f"--converted would overwrite {place}, which this run reads or writes; choose another name")
    with saving.staging(place):  # shows that it can be written
        pass
