"""Einsum as transposes and matrix products, which every opset and runtime has, and runs faster."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from rewriter import Op, Size, Tensor, Unsupported, node

Label = str | int  # a letter, or an axis of the ellipsis counted from its end
_A_DYNAMIC_SIZE = 64  # a guess, which only orders the products


@dataclass(frozen=True)
class Term:
    """A tensor with a label for each axis."""

    x: Tensor
    labels: list[Label]

    def size(self, label: Label) -> Size:
        return self.x.size(self.labels.index(label)) if label in self.labels else 1

    def without(self, gone: Sequence[Label]) -> "Term":
        """Sums over these labels."""
        axes = [self.labels.index(label) for label in gone]
        x = self.x.squeeze(*axes) if all(self.x.shape[axis] == 1 for axis in axes) else self.x.sum(axes)
        return Term(x, [label for label in self.labels if label not in gone])

    def arranged(self, order: Sequence[Label]) -> Tensor:
        """With an axis of size 1 for each label that it lacks."""
        x = self.x.permute([self.labels.index(label) for label in order if label in self.labels])
        return x.unsqueeze(*(axis for axis, label in enumerate(order) if label not in self.labels))

    def grouped(self, batch: list[Label], rows: list[Label], columns: list[Label]) -> Tensor:
        """As a batch of matrices."""
        merged = (math.prod(map(self.size, group)) for group in (rows, columns))
        return self.arranged([*batch, *rows, *columns]).reshape([*map(self.size, batch), *merged])


def _labels(subscripts: str, rank: int) -> list[Label]:
    before, dots, after = subscripts.partition("...")
    spare = rank - len(before + after)
    if not all(map(str.isalpha, before + after)) or spare < 0 or (spare and not dots):
        raise Unsupported(f"the subscripts {subscripts!r} do not fit a tensor of rank {rank}")
    return [*before, *range(-spare, 0), *after]


def _parsed(equation: str, operands: Sequence[Tensor]) -> tuple[list[Term], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(left.split(",")) != len(operands):
        raise Unsupported(f"the equation {equation!r} does not have {len(operands)} operands")
    terms = [Term(x, _labels(subscripts, x.rank)) for subscripts, x in zip(left.split(","), operands)]
    if not arrow:
        right = "..." + "".join(sorted(it for it in left if it.isalpha() and left.count(it) == 1))
    seen = {label for term in terms for label in term.labels}
    spare = sum(isinstance(label, int) for label in seen) if "..." in right else 0
    result = _labels(right, len(right.replace("...", "")) + spare)
    if len(seen.intersection(result)) < len(result):
        raise Unsupported(f"the result of {equation!r} repeats a subscript or has one that no operand has")
    return terms, result


def _diagonals(op: Op, term: Term) -> Term:
    """Leaves one axis for a label that is repeated."""
    for first, label in enumerate(term.labels):
        if label in term.labels[first + 1 :]:
            pair, n = [first, term.labels.index(label, first + 1)], term.size(label)
            others = [axis for axis in range(term.x.rank) if axis not in pair]
            x = term.x.permute(others + pair).flatten(-2).take(-1, op.arange(n) * (n + 1))
            return _diagonals(op, Term(x, [*(term.labels[axis] for axis in others), label]))
    return term


def _product(op: Op, a: Term, b: Term, needed: set[Label]) -> Term:
    # An axis of size 1 broadcasts, so a sum along it concerns the other factor alone.
    a, b = (it.without([k for k in it.labels if k not in needed and it.size(k) == 1]) for it in (a, b))
    a = a.without([label for label in a.labels if label not in needed and label not in b.labels])
    b = b.without([label for label in b.labels if label not in needed and label not in a.labels])
    summed = [label for label in a.labels if label not in needed]
    batch = [label for label in a.labels if label in needed and label in b.labels]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not summed:
        return Term(a.arranged(a.labels + columns) * b.arranged(a.labels + columns), a.labels + columns)
    common = dict(zip(summed, op.broadcast_sizes(*([*map(it.size, summed)] for it in (a, b)))))
    a, b = (Term(it.x.expand([common.get(k, it.size(k)) for k in it.labels]), it.labels) for it in (a, b))
    x = a.grouped(batch, rows, summed) @ b.grouped(batch, summed, columns)
    return Term(x.reshape([*x.sizes[:-2], *map(a.size, rows), *map(b.size, columns)]), batch + rows + columns)


def contracted(op: Op, terms: Sequence[Term], result: Sequence[Label]) -> Tensor:
    """Multiplies the pair with the smallest product first, and sums over a label as soon as nothing else needs it."""
    left = [_diagonals(op, term) for term in terms]

    def needed(pair: tuple[int, ...]) -> set[Label]:
        return set(result).union(*(term.labels for i, term in enumerate(left) if i not in pair))

    def elements(pair: tuple[int, ...]) -> int:
        sizes = {label: size for i in pair for label, size in zip(left[i].labels, left[i].x.shape) if size != 1}
        return math.prod(_A_DYNAMIC_SIZE if isinstance(n, str) else n for k, n in sizes.items() if k in needed(pair))

    while len(left) > 1:
        i, j = pair = min(itertools.combinations(range(len(left)), 2), key=elements)
        left[i] = _product(op, left[i], left[j], needed(pair))
        del left[j]
    return left[0].without([label for label in left[0].labels if label not in result]).arranged(result)


@node("Einsum")
def einsum(op: Op, *operands: Tensor, equation: str) -> Tensor:
    return contracted(op, *_parsed(equation, operands))
