import numpy as np
import pytest
from graphs import parse, run

import rewriter


@pytest.mark.parametrize(
    ("operator", "release", "want"),
    [
        ("div", "1.2", [-3, 3]),
        ("div", "1.10", [-3.5, 3.5]),
        ("floor_divide", "1.12.1", [-3, 3]),
        ("floor_divide", "1.13.0", [-4, 3]),
        ("floor_divide", "2.0.1", [-4, 3]),
    ],
)
def test_division_follows_the_release_that_wrote_the_file(operator, release, want):
    model = parse(f"g (int64[2] x) => (y) <int64 two = {{2}}> {{ y = aten.{operator}(x, two) }}")
    model.producer_name, model.producer_version = "pytorch", release
    assert run(rewriter.rewrite(model).model, {"x": np.array([-7, 7])})[0].tolist() == want
