"""A rule's call at an older opset: the same meaning, or a Misfit."""

import numpy as np
import pytest
from cases import table

from rewriter.graph.nodes import Value, constant_value
from rewriter.opsets.changes import Misfit
from rewriter.opsets.respell import in_rule_spelling, spell

X, COMPUTED = Value(np.dtype(np.float32), (2, 3, 4, 5)), Value(np.dtype(np.int64), (1,))


def spelled(op_type, opset, inputs, attributes):
    values = [it if isinstance(it, Value) else constant_value(np.array(it)) for it in inputs]
    schema, values, attributes = spell(op_type, [X, *values], attributes, 1, opset)
    return schema.name, len(values), attributes


@table(
    ("ReduceMean", 18, [[1]], {}, ("ReduceMean", 2, {})),
    ("ReduceMean", 17, [[1]], {}, ("ReduceMean", 1, {"axes": [1]})),
    ("Unsqueeze", 12, [[0, 2]], {}, ("Unsqueeze", 1, {"axes": [0, 2]})),
    ("Slice", 9, [[0], [2], [1], [1]], {}, ("Slice", 1, {"starts": [0], "ends": [2], "axes": [1]})),
    ("Softmax", 11, [], {}, ("Softmax", 1, {"axis": 3})),
    ("GridSample", 16, [X], {}, ("GridSample", 2, {"mode": "bilinear"})),
    ("ScatterElements", 10, [X, X], {"reduction": "none"}, ("Scatter", 3, {})),
    ("MaxPool", 9, [], {"kernel_shape": [2, 2], "dilations": [1, 1]}, ("MaxPool", 1, {"kernel_shape": [2, 2]})),
)
def test_what_an_older_opset_can_say(row):
    assert spelled(*row[:4]) == row[4]


@table(
    ("ReduceMean", 17, [COMPUTED], {}),
    ("Slice", 9, [[0], [2], [1], [2]], {}),
    ("Softmax", 12, [], {"axis": 1}),
    ("Pad", 18, [[1] * 8], {"mode": "wrap"}),
    ("ScatterND", 16, [X, X], {"reduction": "max"}),
    ("Trilu", 13, [], {}),
)
def test_what_it_cannot_say(row):
    with pytest.raises(Misfit):
        spelled(*row)


def test_an_old_default_is_stated_for_the_rule():
    assert [in_rule_spelling("Softmax", {}, opset) for opset in (12, 13)] == [{"axis": 1}, {}]
