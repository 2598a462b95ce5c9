"""Weights in blocks. ONNX Runtime's quantisers make the models, and its kernels are the truth."""

import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from cases import ints, rand, randn
from graphs import op_types, run
from hypothesis import given, settings
from hypothesis import strategies as st
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from quantizing import mlp, one_node, proven, weight_bytes, with_weights

from rewriter import rewrite


def in_four_bits(model, **options):
    quantizer = MatMulNBitsQuantizer(model, block_size=16, **options)
    quantizer.process()
    quantizer.model.model.opset_import[0].version = 17
    return quantizer.model.model


def codes(*shape, seed=0):
    return ints(*shape, high=256, seed=seed, dtype=np.uint8)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("options", "opset"), [({}, 21), ({"keep_opset": True}, 17), ({"forbid": "DequantizeLinear"}, 17)]
)
def test_four_bits_keep_their_size(symmetric, options, opset):
    model = in_four_bits(mlp(), is_symmetric=symmetric, accuracy_level=4)
    result = proven(model, **options)
    assert result.report.after.opset == opset
    assert weight_bytes(result.model) < 1.05 * weight_bytes(model)
    assert ("DequantizeLinear" in op_types(result.model)) == (opset == 21)
    assert ("opset was raised" if opset == 21 else "8 times as large") in " ".join(result.report.notes)


def test_optimize_does_not_fold_packed_weights():
    model = in_four_bits(mlp())
    assert weight_bytes(proven(model, keep_opset=True, optimize=True).model) < 1.1 * weight_bytes(model)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bitsandbytes(quant_type):
    quantizer = MatMulBnb4Quantizer(mlp(), quant_type, 64)
    quantizer.process()
    assert weight_bytes(proven(quantizer.model.model).model) < 1.25 * weight_bytes(quantizer.model.model)


@settings(max_examples=14, derandomize=True, deadline=None, database=None)
@given(
    bits=st.sampled_from([2, 4, 8]),
    length=st.integers(1, 70),
    width=st.sampled_from([1, 5]),
    zero=st.sampled_from([None, "packed", "float"]),
    dtype=st.sampled_from([np.float32, np.float16]),
    keep_opset=st.booleans(),
    fed=st.sampled_from([1, 3]),
)
def test_any_packing(bits, length, width, zero, dtype, keep_opset, fed):
    blocks = -(-length // 16)
    zeros = {"packed": codes(width, -(-blocks * bits // 8)), "float": rand(width, blocks).astype(dtype)}
    zero_points = None if (zero, bits) in (("float", 2), ("float", 8)) else zeros.get(zero)
    weights = codes(width, blocks, 2 * bits), rand(width, blocks).astype(dtype) / 2**bits, zero_points
    arrays = randn(2, 3, length, dtype=dtype), *weights, None, randn(width, dtype=dtype)
    model, feeds = one_node("com.microsoft::MatMulNBits", *arrays, fed=fed, K=length, N=width, bits=bits, block_size=16)
    for info in model.graph.input[1:]:
        info.type.tensor_type.shape.dim[0].dim_value = width
    proven(model, feeds, keep_opset=keep_opset)


def test_shuffled_blocks():
    arrays = randn(2, 32), codes(3, 2, 8), rand(3, 2), None, ints(32, high=2, dtype=np.int32)
    proven(*one_node("com.microsoft::MatMulNBits", *arrays, K=32, N=3, block_size=16))


@pytest.mark.parametrize(
    ("data", "scales", "zero_points", "attributes"),
    [
        (codes(9, 24), rand(9, 3), codes(9, 2), {}),
        (codes(9, 2, 8), rand(9, 2, 2), None, {"bits": 2, "quantize_axis": 2}),
        (codes(9, 20), rand(9, 2).astype(np.float16), codes(9, 2), {"bits": 8}),
        (codes(9, 21).astype(ml_dtypes.int4), rand(9, 2), codes(9, 2).astype(ml_dtypes.int4), {}),
        (codes(20, 9).astype(ml_dtypes.uint4), rand(2, 9), None, {"quantize_axis": 0}),
        (codes(20, 9).astype(ml_dtypes.int4), rand(2, 9), None, {"quantize_axis": 0, "gather_axis": -1}),
        (randn(9, 20).astype(ml_dtypes.float8_e4m3fn), rand(9, 2), None, {}),
    ],
)
def test_gather(data, scales, zero_points, attributes):
    indices = np.int64([[0, 8, -1], [3, 3, 40]])
    arrays = indices, data, scales, zero_points
    model, feeds = one_node("com.microsoft::GatherBlockQuantized", *arrays, opset=21, block_size=16, **attributes)
    model.graph.node[0].input[:2] = "x1", "x0"
    proven(model, feeds)


@pytest.mark.parametrize("zero_points", ["", ", zeros"])
def test_tied_embeddings_are_stored_once(zero_points):
    text = f"""tied (int64[batch, length] ids) => (float[batch, length, 500] logits) <int64[2] flat = {{500, 32}}> {{
        table = Reshape(w, flat)
        x = com.microsoft.GatherBlockQuantized<block_size = 32>(table, ids, scales{zero_points})
        logits = com.microsoft.MatMulNBits<K = 64, N = 500, block_size = 32>(x, w, scales{zero_points}) }}"""
    model = with_weights(text, w=codes(500, 2, 16), scales=rand(500, 2), zeros=codes(500, 1))
    model.opset_import.add(domain="com.microsoft", version=1)
    assert weight_bytes(proven(model).model) < 1.3 * weight_bytes(model)


def test_repacking_holds_one_weight_at_a_time(tmp_path):
    layers, size = 48, 512
    nodes = " ".join(
        f"x{i + 1} = com.microsoft.MatMulNBits<K = {size}, N = {size}, block_size = 128>(x{i}, w{i}, scales)"
        for i in range(layers)
    )
    weights = {f"w{i}": codes(size, 4, 64, seed=i) for i in range(layers)}
    model = with_weights(f"g (float[1, {size}] x0) => (float[1, {size}] x{layers}) {{ {nodes} }}", **weights)
    model.graph.initializer.append(onnx.numpy_helper.from_array(rand(size, 4), "scales"))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True)
    rewrite(in_four_bits(mlp()), no_check=True)  # imports and caches do not count
    tracemalloc.start()
    rewrite(tmp_path / "in.onnx", tmp_path / "out.onnx", no_check=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < layers * size * size / 2 / 2  # half of the packed weights


def test_a_form_without_a_kernel_is_held_to_the_reference():
    packed, scales, zeros = codes(3, 2, 16), rand(3, 2), rand(3, 2)
    x = randn(2, 32)
    model, feeds = one_node("com.microsoft::MatMulNBits", x, packed, scales, zeros, K=32, N=3, bits=8, block_size=16)
    result = rewrite(model, inputs=feeds)
    weights = (packed - zeros[..., None]) * scales[..., None]
    np.testing.assert_allclose(run(result.model, feeds)[0], x @ weights.reshape(3, 32).T, rtol=1e-4, atol=1e-3)
    assert not result.report.unchecked


def test_an_adapter_that_a_call_leaves_empty():
    x, packed = randn(2, 32), codes(3, 2, 8)
    model, feeds = one_node("com.microsoft::MatMulNBits", x, packed, rand(3, 2), fed=2, K=32, N=3, block_size=16)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "rows"
    result = rewrite(model, inputs=feeds).model
    assert not run(result, feeds | {model.graph.input[1].name: packed[:0]})[0].any()
