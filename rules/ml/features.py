"""The steps that prepare a table of features, and the nodes on maps and strings that no tensor operator can replace."""

import math
from typing import Any

import numpy as np

from rewriter import Op, Tensor, Unsupported, node

from ..vendor.others import refusal

_ML = "ai.onnx.ml"
_AROUND_TEXT = "look them up in your application, and cut this node off with --start-at or --end-at"


@node(f"{_ML}::Scaler")
def scaler(op: Op, x: Tensor, *, offset: list[float], scale: list[float]) -> Tensor:
    x = x if x.is_float else x.cast(np.float32)
    return ((x - op.tensor(offset, x.dtype)) * op.tensor(scale, x.dtype)).cast(np.float32)


@node(f"{_ML}::Normalizer")
def normalizer(op: Op, x: Tensor, *, norm: str = "MAX") -> Tensor:
    """A row whose norm is zero stays. The norm MAX is the largest value, not the largest magnitude."""
    x = x.cast(np.float32)
    if norm == "MAX":
        size = x.max(-1, keepdim=True)
    elif norm in ("L1", "L2"):
        size = x.reduce(f"Reduce{norm}", -1, keepdim=True)
    else:
        raise Unsupported(f"the norm {norm} is not known")
    return x / op.Where(abs(size) > 0, size, 1)


@node(f"{_ML}::Imputer")
def imputer(
    op: Op,
    x: Tensor,
    *,
    imputed_value_floats: list[float] | None = None,
    imputed_value_int64s: list[int] | None = None,
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    values, replaced = (
        (imputed_value_floats, replaced_value_float) if x.is_float else (imputed_value_int64s, replaced_value_int64)
    )
    if not values:
        raise Unsupported(f"it has no values to impute for {x.dtype.name}")
    return op.Where(op.IsNaN(x) if math.isnan(replaced) else op.Equal(x, replaced), op.tensor(values, x.dtype), x)


@node(f"{_ML}::Binarizer")
def binarizer(op: Op, x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return ((x if x.is_float else x.cast(np.float32)) > threshold).cast(x.dtype)


@node(f"{_ML}::ArrayFeatureExtractor")
def extractor(op: Op, x: Tensor, indices: Tensor) -> Tensor:
    """The indices count as one list, and a vector as one row."""
    return (x.unsqueeze(0) if x.rank == 1 else x).take(-1, indices.reshape([indices.numel]))


@node(f"{_ML}::FeatureVectorizer")
def vectorizer(op: Op, *tables: Tensor, inputdimensions: list[int]) -> Tensor:
    """Each input is cut, or filled with zeros, to its stated width."""
    rows = [(x.unsqueeze(0) if x.rank == 1 else x.flatten(1)).cast(np.float32) for x in tables]
    cut = [(x[:, :width], width) for x, width in zip(rows, inputdimensions, strict=True)]
    return op.concat([x.pad({1: (0, width - x.size(1))}) for x, width in cut], 1)


@node(f"{_ML}::OneHotEncoder", limits="categories that are integers; an unknown one gives zeros")
def one_hot(op: Op, x: Tensor, *, cats_int64s: list[int], zeros: bool = True) -> Tensor:
    return op.Equal(x.cast(np.int64).unsqueeze(-1), cats_int64s).cast(np.float32)


@node(f"{_ML}::LabelEncoder", limits="keys and values that are numbers")
def label_encoder(
    op: Op,
    x: Tensor,
    *,
    keys_int64s: list[int] | None = None,
    keys_floats: list[float] | None = None,
    values_int64s: list[int] | None = None,
    values_floats: list[float] | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
    default_string: str = "",
    keys_tensor: Any = None,
    values_tensor: Any = None,
    default_tensor: Any = None,
) -> Tensor:
    keys = np.array(keys_int64s or keys_floats or ()) if keys_tensor is None else keys_tensor.numpy()
    if values_tensor is not None:
        values = values_tensor.numpy()
    else:
        values = np.array(values_int64s, np.int64) if values_int64s else np.array(values_floats or (), np.float32)
    if not keys.size or keys.shape != values.shape or not {keys.dtype.kind, values.dtype.kind} <= set("iuf"):
        raise Unsupported("its keys or its values are no numbers", way_out=_AROUND_TEXT)
    if len(np.unique(keys)) < len(keys):
        raise Unsupported("runtimes disagree on a key that is listed twice")
    default = default_float if values.dtype.kind == "f" else default_int64
    table = np.append(default if default_tensor is None else default_tensor.numpy(), values).astype(values.dtype)
    places = (op.Equal(x.unsqueeze(-1), op.tensor(keys, x.dtype)).cast(np.int32) * np.arange(1, len(keys) + 1)).sum(-1)
    for missing in np.flatnonzero(np.isnan(keys)):
        places = op.Where(op.IsNaN(x), int(missing) + 1, places)
    return op.tensor(table, table.dtype).take(0, places)


node(f"{_ML}::ZipMap", limits="always refused")(
    refusal(
        "it gives a list of dicts, which no tensor operator can",
        "pass --no-zipmap: that output then holds the same numbers as a tensor, with a column for each class",
    )
)
for _name in ("CastMap", "DictVectorizer"):
    node(f"{_ML}::{_name}", limits="always refused")(
        refusal(
            "it reads a dict, which no tensor operator can",
            "build its row of features in your application, and pass --start-at with this node's result",
        )
    )
