"""Casts by other means, against ONNX Runtime's kernel."""

import numpy as np
from cases import table

from rewriter import Limit, Target
from rewriter.testing import check_rule

INTEGERS = np.array([[0, 1, -1, 127, 128], [255, 256, -129, 40000, -70000]], np.int32)


@table(
    (INTEGERS, 9),
    (np.float32([0, -0.0, 0.5, np.nan]), 9),
    (INTEGERS > 1, 1),
    (INTEGERS, 3),
    (INTEGERS, 2),
    (INTEGERS, 5),
    (np.float32([0, -0.9, 2.5, -3.5, 2e9]), 6),
)
def test_a_cast_has_another_form(row):
    x, to = row
    target = Target("t", [Limit("Cast", "wrong", lambda use: use.attributes["to"] == to and use.dtype() == x.dtype)])
    check_rule("Cast", x, attributes={"to": to}, target=target, opsets=(13,))


BYTES = np.uint8([[0, 1, 127], [128, 254, 255]])


@table(
    *((BYTES, to) for to in (1, 3, 6, 7, 9, 10)),
    (INTEGERS, 2),
    (INTEGERS.astype(np.int8), 2),
    (INTEGERS > 1, 2),
    (np.float32([0, 0.5, 1.5, 2.99, 254.6, 255]), 2),
)
def test_bytes_go_through_quantisers(row):
    x, to = row
    on_bytes = Limit(
        "Cast Where", "wrong", lambda use: use.attributes.get("to") == 2 or np.uint8 in map(use.dtype, (0, 1))
    )
    check_rule("Cast", x, attributes={"to": to}, target=Target("t", [on_bytes]), opsets=(13, 19))
