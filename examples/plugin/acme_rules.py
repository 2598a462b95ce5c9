"""Rules and a target for a made-up accelerator. `pip install examples/plugin`, then `--target acme`."""

import numpy as np

from rewriter import Limit, Op, Target, Tensor, node

ACME = Target("acme", [Limit("Softsign", "the accelerator has no such unit")], source="its data sheet")


@node("acme::Cube", reference=lambda x: np.power(x, 3))
def cube(op: Op, x: Tensor) -> Tensor:
    return x * x * x


@node("Softsign")
def softsign(op: Op, x: Tensor) -> Tensor:
    return x / (abs(x) + 1)
