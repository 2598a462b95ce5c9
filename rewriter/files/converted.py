"""`--converted`: puts the converter's files that were judged where the user wants them."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from ..options import Location
from . import saving


def publish_converted(files: Sequence[Path], wanted: Location) -> list[str]:
    """The first file gets the wanted name, and each other one the same with its own ending. Returns the names."""
    first = Path(os.path.realpath(wanted))
    places = [first, *(first.with_suffix(file.suffix) for file in files[1:])]
    with saving.staging(first) as folder, saving.writing(first):
        copies = [shutil.copyfile(file, folder / file.name) for file in files]
        for copy, place in zip(copies, places):
            os.replace(copy, place)
    return list(map(str, places))
