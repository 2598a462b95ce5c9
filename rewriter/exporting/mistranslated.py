"""The operators that PyTorch's exporters get wrong at some sizes or arguments, so that our rules take them instead.

`python benchmarks/translations.py` looks for more.
"""

_NEAREST = [f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)]
_LINEAR = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"]
_ADAPTIVE = [f"adaptive_{kind}_pool{n}d" for kind in ("avg", "max") for n in (1, 2, 3)]
_AVERAGE = [f"avg_pool{n}d" for n in (1, 2, 3)]

# Their first result has the rank and type of their first argument, which the TorchScript exporter has to be told.
IN_BOTH = frozenset(
    f"aten::{name}"
    for name in (*_NEAREST, *_LINEAR, *_ADAPTIVE, *_AVERAGE, "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa")
)
MISTRANSLATED = IN_BOTH | {
    f"aten::{name}"
    for name in (
        *("_adaptive_avg_pool2d", "_adaptive_avg_pool3d", "logcumsumexp", "scatter_reduce", "index_reduce"),
        *("_grouped_mm", "tensor_split"),
    )
}
WITH_FLOATS = frozenset({"aten::arange"})  # it counts the steps in float32
