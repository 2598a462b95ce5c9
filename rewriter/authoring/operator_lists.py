"""Reads the list of `--only`: bare names, or a vendor's table as a spreadsheet saves it.

An operator is allowed only where the text clearly says so. Where it may say either, the error names the line.
"""

import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .. import limits
from ..errors import InputError
from ..options import Location

_YES = r"yes|y|true|ok|supported|allowed|[✓✔✅√]"
_NO = r"no|n|false|n/a|(?:not\s+(?:yet\s+)?|un)(?:supported|allowed|implemented)|forbidden|[✗✘❌×]"  # noqa: RUF001
_VERDICT = re.compile(rf"(?<![\w.:/])(?:(?P<no>{_NO})|{_YES})(?![\w:/]\w)(?!\w)", re.IGNORECASE)
_MAX_INPUTS = re.compile(r"\W*max[ _-]?inputs\b[\s=:,;|\"']*(.*?)[\s,;|\"']*", re.IGNORECASE)
_CELL_BORDER = re.compile(r"[,;|\t]")
_WORD = re.compile(r"(?:[\w.]*::)?\w(?:[\w.]*\w)?")
_DECORATION = " \t,;:=|\"'`*[]()\xa0"
_WAY_OUT = "keep only the allowed operators, or one column of yes and no"


@dataclass(frozen=True)
class OperatorList:
    names: list[str]  # as ONNX spells them, or `domain::Op`
    unknown: list[str]
    max_inputs: int | None


@dataclass(frozen=True)
class _Row:
    number: int
    text: str
    names: list[str]
    others: list[str]  # words that are neither operators nor verdicts
    verdicts: set[bool]

    def error(self, problem: str) -> InputError:
        return InputError(f"--only: line {self.number} of the list ({self.text.strip()[:60]}) {problem}")


def read_operator_list(only: Location | Sequence[str], operators: Iterable[str]) -> OperatorList:
    """`only` is a file, or its lines."""
    lines = _text_of(only).splitlines() if isinstance(only, str | os.PathLike) else list(map(str, only))
    spellings = {name.lower(): name for name in operators}
    rows, max_inputs = [], None
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0] if not re.match(r"\W*#\s*[,;|\t]", line) else ""
        row = _row(number, text, spellings)
        if not (setting := _MAX_INPUTS.fullmatch(text)):
            rows.append(row)
        elif re.fullmatch("[0-9]{1,9}", setting[1]) and int(setting[1]) >= 2:
            max_inputs = int(setting[1])
        else:
            raise row.error("needs a whole number of 2 or more, as in max_inputs = 8")
    _refuse_a_list_of_exclusions(rows)
    verdicts = _verdicts([row for row in rows if row.names])
    if verdicts is None:
        names = [name for row in rows for name in row.names]
        unknown = [word for row in rows for word in row.others if not word.isdigit()]
        return OperatorList(names, list(dict.fromkeys(unknown)), max_inputs)
    refused = {name for row, is_allowed in verdicts if not is_allowed for name in row.names}
    misspelt = [row.others[0] for row in rows[1:] if row.verdicts == {True} and row.others and not row.names]
    return OperatorList(
        [name for row, _ in verdicts for name in row.names if name not in refused], misspelt, max_inputs
    )


def _text_of(file: Location) -> str:
    try:
        with Path(file).open("rb") as stream:
            data = stream.read(limits.LIST_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"--only: {os.fspath(file)} cannot be read: {error.strerror}") from None
    if len(data) > limits.LIST_CHARACTERS:
        raise InputError(f"--only: {os.fspath(file)} has more than {limits.LIST_CHARACTERS} characters, the limit")
    text = data.decode(json.detect_encoding(data), "replace")  # the names are ASCII in any code page
    if re.search("[\0-\b]", text):
        raise InputError(f"--only: {os.fspath(file)} is not text; save a spreadsheet as CSV")
    return text


def _row(number: int, text: str, spellings: dict[str, str]) -> _Row:
    verdicts = {match["no"] is None for match in _VERDICT.finditer(text)}
    names, others = list[str](), list[str]()
    for cell in _CELL_BORDER.split(_VERDICT.sub(";", text)):
        if verdicts and names:  # what follows in a table's row is a remark, such as "use Resize"
            break
        for word, name in _words(cell, spellings):
            if name:
                names.append(name)
            else:
                others.append(word)
    return _Row(number, text, names, others, verdicts)


def _words(cell: str, spellings: dict[str, str]) -> Iterator[tuple[str, str | None]]:
    """Each word with its operator. In a sentence, `and`, `not` or `size` name none, so there the case must match."""
    words = _WORD.findall(cell)
    names = [word if "::" in word else spellings.get(word.lower()) for word in words]
    is_sentence = 2 * sum(map(bool, names)) <= sum(not word[0].isdigit() for word in words)
    for word, name in zip(words, names):
        yield word, None if is_sentence and name != word else name


def _refuse_a_list_of_exclusions(rows: Sequence[_Row]) -> None:
    """A heading such as "Unsupported:" turns around what follows it."""
    for row in rows:
        is_heading = re.search(r"(not\s+|un)supported|forbidden", row.text, re.IGNORECASE) and not row.names
        follows_a_verdict = any(it.verdicts and it.names and it.number < row.number for it in rows if is_heading)
        if is_heading and not follows_a_verdict:
            raise row.error(f"announces operators that are not allowed; {_WAY_OUT}, or pass those with --forbid")


def _verdicts(rows: Sequence[_Row]) -> list[tuple[_Row, bool]] | None:
    """Whether each row allows its operators. None for a list without such a column."""
    if any(row.verdicts for row in rows):
        for row in rows:
            if len(row.verdicts) != 1:
                raise row.error(f"says {'both yes and' if row.verdicts else 'neither yes nor'} no; {_WAY_OUT}")
        return [(row, True in row.verdicts) for row in rows]
    if any(len(row.names) > 1 for row in rows):
        return None
    if bits := _column_of_bits(rows):
        return list(zip(rows, bits))
    marks = [_mark(row) for row in rows]
    counts = Counter(marks)
    # Two marks in turn, such as a cross and a blank, are a yes and a no, but which is which?
    has_two_marks = len(counts) == 2 and max(count for mark, count in counts.items() if mark) > 1
    for row, mark in zip(rows, marks):
        if mark in ("-", "x") or (has_two_marks and mark and not mark[0].isdigit()):
            raise row.error(f"has the mark {mark[:20]!r}, which may mean yes or no; {_WAY_OUT}")
    return None


def _column_of_bits(rows: Sequence[_Row]) -> list[bool] | None:
    """A column of 1 and 0, wherever it stands. Any other 0 may be a no too, unless its column numbers the rows."""
    numbers = [list(_numbers_in(row)) for row in rows]
    row_numbers = tuple(range(len(rows))) if len(rows) > 2 else None
    with_zeros = [column for column in itertools.zip_longest(*numbers) if 0 in column and column != row_numbers]
    if not with_zeros:
        return None
    if len(with_zeros) > 1 or not set(with_zeros[0]) <= {0, 1}:
        raise rows[with_zeros[0].index(0)].error(f"has the mark '0', which may mean yes or no; {_WAY_OUT}")
    return [number == 1 for number in with_zeros[0]]


def _numbers_in(row: _Row) -> Iterator[float]:
    for cell in _CELL_BORDER.split(row.text.lower().replace(row.names[0].lower(), ";")):
        with suppress(ValueError):
            yield float(cell.strip(_DECORATION))


def _mark(row: _Row) -> str:
    """What follows the operator in its row, or a cross before it."""
    before, _, after = (it.strip(_DECORATION) for it in row.text.lower().partition(row.names[0].lower()))
    return "x" if before == "x" else after
