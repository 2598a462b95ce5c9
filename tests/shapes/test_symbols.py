"""Sizes by name: what is proven equal is equal for all numbers, and nothing else is."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewriter.graph.nodes import Value, constant_value
from rewriter.opsets.versions import schema_at
from rewriter.shapes.inference import Inference
from rewriter.shapes.symbols import Symbols

OPERATORS = {"Add": lambda a, b: a + b, "Sub": lambda a, b: a - b, "Mul": lambda a, b: a * b, "Max": max, "Min": min}


def test_axes_of_one_name_are_not_taken_as_equal():
    symbols = Symbols()
    assert symbols.fresh("batch") != symbols.fresh("batch")


def test_products_commute_and_divide():
    symbols = Symbols()
    n, m = symbols.fresh(), symbols.fresh()
    assert symbols.product([n, 6, m]) == symbols.product([2, m, 3, n])
    assert symbols.quotient(symbols.product([n, 6, m]), symbols.product([m, 6])) == n
    assert symbols.quotient(symbols.product([n, 6]), 4) is None
    assert symbols.quotient(n, m) is None


def test_a_difference_may_be_negative():
    symbols = Symbols()
    n = symbols.fresh()
    assert symbols.is_natural(symbols.apply("Add", n, 1))
    assert not symbols.is_natural(symbols.apply("Sub", n, 1))


@given(
    st.lists(st.integers(0, 9), min_size=2, max_size=2),
    st.lists(st.tuples(st.sampled_from(sorted(OPERATORS)), st.integers(0, 99), st.integers(0, 99)), max_size=12),
)
def test_equal_names_stand_for_equal_numbers(numbers, program):
    symbols = Symbols()
    known = [(symbols.fresh(), number) for number in numbers] + [(number, number) for number in (0, 1, 2)]
    for op_type, i, j in program:
        (a, x), (b, y) = known[i % len(known)], known[j % len(known)]
        known.append((symbols.apply(op_type, a, b), OPERATORS[op_type](x, y)))
    assert len(set(known)) == len(dict(known))
    assert all(name == number for name, number in known if isinstance(name, int))
    assert all(number >= 0 for name, number in known if symbols.is_natural(name))


def inferring():
    inference = Inference()

    def infer(op_type, *inputs, **attributes):
        values = [it if isinstance(it, Value) else constant_value(np.array(it)) for it in inputs]
        return inference.outputs(schema_at(op_type, 18), values, attributes, 1, 1024)[0]

    return infer, Value(np.dtype(np.float32), (inference.symbols.fresh("n"), 4, inference.symbols.fresh("w")))


def test_a_size_is_followed_through_a_computed_shape():
    infer, x = inferring()
    flat = infer("Reshape", x, infer("Concat", infer("Gather", infer("Shape", x), [0]), [-1], axis=0))
    assert flat.shape[0] == x.shape[0]
    assert infer("Reshape", flat, [0, 4, -1]).shape == x.shape


@pytest.mark.parametrize(("end", "same"), [(2**63 - 1, True), (-1, False), (100, False)])
def test_only_a_whole_slice_keeps_a_size(end, same):
    infer, x = inferring()
    assert (infer("Slice", x, [0], [end], [2]).shape == x.shape) == same


def test_the_static_part_of_a_shape_is_a_constant():
    infer, x = inferring()
    assert math.prod(infer("Gather", infer("Shape", x), [1]).constant()) == 4
