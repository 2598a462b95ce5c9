"""What users of PyTorch and Hugging Face pass."""

import dataclasses

import numpy as np
import pytest
import torch
import transformers
from graphs import run

import rewriter

X = torch.randn(2, 3)


@dataclasses.dataclass(frozen=True)
class Pair:
    low: torch.Tensor
    high: torch.Tensor


class Sorter(torch.nn.Module):
    def forward(self, pair, *, scale):
        return {"sorted": Pair(pair.low.minimum(pair.high), pair.low.maximum(pair.high) * scale), "nothing": None}


def interface(model):
    def dims(value):
        return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]

    return {value.name: dims(value) for value in (*model.graph.input, *model.graph.output)}


def test_dataclasses_and_dict_keys_name_the_interface():
    result = rewriter.export(Sorter(), Pair(X, -X), kwargs={"scale": 2}, dynamic_shapes={"pair": {0: "n"}})
    assert interface(result.model) == {
        name: ["n", 3] for name in ("pair_low", "pair_high", "sorted_low", "sorted_high")
    }


def test_the_older_keywords_and_further_samples():
    names = {"input_names": ["a"], "output_names": ["b"], "dynamic_axes": {"a": {0: "n"}, "b": {0: "n"}}}
    further = [(torch.randn(70, 3),), {"a": np.ones((90, 3))}]
    result = rewriter.export(torch.nn.Linear(3, 4), X, opset_version=19, inputs=further, **names)
    assert (interface(result.model), result.report.after.opset) == ({"a": ["n", 3], "b": ["n", 4]}, 19)
    assert [it.name for it in result.model.graph.initializer] == ["weight", "bias"]
    assert any("n 1 to 90" in note for note in result.report.notes)


@pytest.mark.parametrize("kind", ["program", "script"])
def test_a_module_that_is_already_captured(kind):
    module = torch.nn.Linear(3, 4)
    if kind == "program":
        result = rewriter.export(torch.export.export(module, (X,), dynamic_shapes=[{0: torch.export.Dim("n")}]))
    else:
        result = rewriter.export(torch.jit.script(module), X, dynamic_shapes=[{0: "n"}])
    x = torch.randn(5, 3)
    np.testing.assert_allclose(run(result.model, {"input": x.numpy()})[0], module(x).detach(), atol=1e-5)


def test_a_mixture_of_experts_with_its_cache():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(**sizes, num_hidden_layers=1, num_local_experts=3, vocab_size=20)
    module, tokens = transformers.MixtralForCausalLM(config).eval(), torch.randint(20, (2, 9))
    with torch.no_grad():
        cache, want = module(tokens[:, :4]).past_key_values, module(tokens[:1]).logits[:, 8:]
        layer = module(tokens[:1, :8]).past_key_values.layers[0]
    axes = {"input_ids": {0: "batch", 1: "tokens"}, "past_key_values": {0: "batch", 2: "past"}}
    result = rewriter.export(module, tokens[:, 4:7], kwargs={"past_key_values": cache}, dynamic_shapes=axes)
    feeds = {"input_ids": tokens[:1, 8:], "past_key_values_0_key": layer.keys, "past_key_values_0_value": layer.values}
    logits, keys, _ = run(result.model, {name: x.numpy() for name, x in feeds.items()})
    np.testing.assert_allclose(logits, want, atol=1e-5)
    assert (keys.shape, cache.get_seq_length()) == ((1, 2, 9, 4), 4)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"f": "out.onnx"}, "pass the path as `output`"),
        ({"dynamic_shape": None}, "did you mean `dynamic_shapes`"),
        ({"opset": 17, "opset_version": 18}, "contradict"),
        ({"dynamic_axes": {"x": [0]}}, "the inputs are input"),
        ({"dynamic_shapes": {0: "n"}}, "one entry for each argument"),
        ({"dynamic_shapes": [{2: "n"}]}, "has 2 axes"),
        ({"inputs": [torch.randn(5, 3)]}, "dynamic_shapes does not allow"),
        ({"output_names": ["a", "b"]}, "2 names for 1 output"),
        ({"kwargs": {"other": 1}}, "the module itself fails on the example"),
        ({"target": "nowhere"}, "nowhere"),
    ],
)
def test_bad_arguments_get_a_message(keywords, message):
    with pytest.raises(rewriter.InputError, match=message):
        rewriter.export(torch.nn.Linear(3, 4), X, **keywords)
