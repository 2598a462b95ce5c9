"""Tiny models with random weights, built from the libraries' own classes, for benchmarks/exporting.py.

Each function gives a module, a maker of its inputs, their dynamic axes, and three sets of sizes. The first set is the
example's. The other two are for judging the exported file.
"""

import torch

IMAGE, TEXT = {0: "batch", 2: "height", 3: "width"}, {0: "batch", 1: "tokens"}
VOLUME, AUDIO = {0: "batch", 2: "depth", 3: "height", 4: "width"}, {0: "batch", 2: "samples"}
MODELS = {}


def model(make):
    MODELS[make.__name__] = make
    return make


class Picked(torch.nn.Module):
    """Only tensors go in and come out, so that PyTorch's exporters can take the model too."""

    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *inputs):
        return self.call(self.inner, *inputs)


def fields(inner, *names, **settings):
    return Picked(inner, lambda it, *inputs: tuple(map(it(*inputs, **settings).__getitem__, names)))


def vision(module, sizes=((2, 64, 64), (3, 96, 128), (1, 128, 96)), channels=3):
    return module, lambda n, *rest: (torch.rand(n, channels, *rest),), [IMAGE if len(sizes[0]) == 3 else VOLUME], sizes


def text(module):
    def inputs(n, tokens):
        mask = torch.ones(n, tokens, dtype=torch.int64)
        mask[1:, -2:] = 0
        return torch.randint(3, 50, (n, tokens)), mask

    return module, inputs, [TEXT, TEXT], ((2, 8), (3, 13), (1, 21))


# transformers

LAYERS = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = {**LAYERS, "vocab_size": 50, "num_key_value_heads": 1}
DETR = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}


def hugging_face(name, **settings):
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


def resnet(*stages):
    from transformers import ResNetConfig

    sizes = {"embedding_size": 8, "hidden_sizes": [8] * max(stages), "depths": [1] * max(stages)}
    return ResNetConfig(**sizes, layer_type="basic", out_indices=list(stages))


@model
def bert():
    return text(fields(hugging_face("BertModel", **LAYERS, vocab_size=50), "last_hidden_state", "pooler_output"))


@model
def llama_with_cache():
    from transformers import DynamicCache

    def step(llama, tokens, mask, keys, values):
        cache = DynamicCache()
        cache.update(keys, values, 0)
        return llama(tokens, mask, past_key_values=cache).logits, cache.layers[0].keys, cache.layers[0].values

    def inputs(n, tokens, past):
        mask = torch.ones(n, past + tokens, dtype=torch.int64)
        return torch.randint(50, (n, tokens)), mask, torch.randn(n, 1, past, 8), torch.randn(n, 1, past, 8)

    axes = [TEXT, {0: "batch", 1: "total"}, *[{0: "batch", 2: "past"}] * 2]
    return Picked(hugging_face("LlamaForCausalLM", **DECODER), step), inputs, axes, ((2, 3, 7), (3, 5, 4), (1, 1, 12))


@model
def mixtral():
    return text(fields(hugging_face("MixtralForCausalLM", **DECODER, num_local_experts=4), "logits", use_cache=False))


@model
def qwen3_moe():
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "head_dim": 8}
    return text(fields(hugging_face("Qwen3MoeForCausalLM", **DECODER, **experts), "logits", use_cache=False))


@model
def t5_encoder():
    sizes = {"vocab_size": 50, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    return text(fields(hugging_face("T5EncoderModel", **sizes), "last_hidden_state"))


@model
def wav2vec2():
    convolutions = {"conv_dim": [8, 8], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
    positions = {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    module = fields(hugging_face("Wav2Vec2Model", **LAYERS, **convolutions, **positions), "last_hidden_state")
    return module, lambda *sizes: (torch.randn(sizes),), [{0: "batch", 1: "samples"}], ((2, 400), (3, 555), (1, 901))


@model
def encodec():
    sizes = {"hidden_size": 8, "num_filters": 4, "upsampling_ratios": [4, 2], "codebook_size": 16, "num_lstm_layers": 1}
    codec = hugging_face("EncodecModel", **sizes, sampling_rate=800, target_bandwidths=[1.0])
    for layer in codec.quantizer.layers:
        layer.codebook.embed.normal_(std=0.1)
    module = fields(codec, "audio_values")
    return module, lambda n, samples: (torch.randn(n, 1, samples),), [AUDIO], ((2, 64), (3, 101), (1, 160))


@model
def vits():
    flows = {"prior_encoder_num_flows": 1, "prior_encoder_num_wavenet_layers": 1, "duration_predictor_num_flows": 2}
    vocoder = {"upsample_initial_channel": 8, "upsample_rates": [2], "upsample_kernel_sizes": [4]}
    blocks = {"resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1]], "depth_separable_num_layers": 1}
    sizes = {"vocab_size": 50, "ffn_dim": 16, "flow_size": 8, "posterior_encoder_num_wavenet_layers": 1}
    quiet = {"noise_scale": 0.0, "noise_scale_duration": 0.0}
    return text(fields(hugging_face("VitsModel", **LAYERS, **flows, **vocoder, **blocks, **sizes, **quiet), "waveform"))


@model
def segformer():
    sizes = {"hidden_sizes": [8, 16], "depths": [1, 1], "num_attention_heads": [1, 2], "decoder_hidden_size": 8}
    return vision(fields(hugging_face("SegformerForSemanticSegmentation", num_encoder_blocks=2, **sizes), "logits"))


@model
def rt_detr():
    channels = {"encoder_hidden_dim": 32, "encoder_in_channels": [8], "decoder_in_channels": [32]}
    level = {"feat_strides": [8], "encode_proj_layers": [0], "num_feature_levels": 1}
    settings = {**DETR, **channels, **level, "num_queries": 5, "initializer_range": 0.2, "backbone_config": resnet(2)}
    return vision(fields(hugging_face("RTDetrForObjectDetection", **settings), "logits", "pred_boxes"))


@model
def deformable_detr():
    settings = {**DETR, "decoder_layers": 2, "num_queries": 5, "num_feature_levels": 2, "backbone_config": resnet(1, 2)}
    return vision(fields(hugging_face("DeformableDetrForObjectDetection", **settings), "logits", "pred_boxes"))


@model
def mask2former():
    sizes = {"feature_size": 32, "mask_feature_size": 32, "hidden_dim": 32, "encoder_feedforward_dim": 32}
    layers = {"encoder_layers": 1, "decoder_layers": 2, "dim_feedforward": 32, "num_queries": 5}
    module = hugging_face("Mask2FormerForUniversalSegmentation", **sizes, **layers, backbone_config=resnet(1, 2, 3, 4))
    return vision(fields(module, "class_queries_logits", "masks_queries_logits"))


# torchvision


def detector(kind, *names, **settings):
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.ReLU())
    backbone.out_channels = 8
    anchors = {"rpn_" * (kind.__name__ == "MaskRCNN") + "anchor_generator": AnchorGenerator(((16, 32),), ((1.0,),))}
    inner = kind(backbone, min_size=64, max_size=96, **anchors, **settings)
    module = Picked(inner, lambda it, image: tuple(map(it([image])[0].__getitem__, names)))
    return module, lambda *sizes: (torch.rand(3, *sizes),), [{1: "height", 2: "width"}], ((64, 64), (80, 96), (75, 50))


@model
def mask_rcnn():
    from torchvision.models.detection import MaskRCNN, faster_rcnn, mask_rcnn

    heads = {
        "box_head": faster_rcnn.TwoMLPHead(8 * 7 * 7, 16),
        "box_predictor": faster_rcnn.FastRCNNPredictor(16, 3),
        "mask_head": mask_rcnn.MaskRCNNHeads(8, [8], 1),
        "mask_predictor": mask_rcnn.MaskRCNNPredictor(8, 8, 3),
    }
    counts = {"rpn_post_nms_top_n_test": 10, "box_detections_per_img": 4}
    return detector(MaskRCNN, "boxes", "labels", "scores", "masks", **heads, **counts)


@model
def retinanet():
    from torchvision.models.detection import RetinaNet

    module, *rest = detector(RetinaNet, "boxes", "labels", "scores", num_classes=3, detections_per_img=4)
    for layer in module.inner.head.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)  # as it is initialised, all scores are the same
            torch.nn.init.zeros_(layer.bias)
    return module, *rest


@model
def deeplab_head():
    from torchvision.models.segmentation.deeplabv3 import DeepLabHead

    return vision(DeepLabHead(3, 4, atrous_rates=(2,)), ((2, 16, 16), (3, 21, 30), (1, 33, 17)))


# timm


@model
def convnext():
    from timm.models import ConvNeXt

    return vision(ConvNeXt(depths=(1, 1, 1, 1), dims=(8, 8, 16, 16), num_classes=5, ls_init_value=1.0))


@model
def vit_of_any_size():
    from timm.models import VisionTransformer

    return vision(VisionTransformer(64, embed_dim=16, depth=1, num_heads=2, num_classes=5, dynamic_img_size=True))


@model
def swin():
    from timm.models import SwinTransformer

    sizes = {"embed_dim": 8, "depths": (2,), "num_heads": (2,), "window_size": 4, "num_classes": 5}
    return vision(SwinTransformer(64, **sizes, strict_img_size=False, always_partition=True))


# kornia


@model
def gaussian_blur():
    from kornia.filters import GaussianBlur2d

    return vision(GaussianBlur2d((5, 5), (1.5, 1.5)), ((2, 16, 16), (3, 21, 30), (1, 33, 17)))


@model
def sobel():
    from kornia.filters import Sobel

    return vision(Sobel(), ((2, 16, 16), (3, 21, 30), (1, 33, 17)))


@model
def warp_perspective():
    from kornia.geometry import warp_perspective

    def inputs(n, *sizes):
        return torch.rand(n, 3, *sizes), torch.eye(3) + torch.randn(n, 3, 3) / 200

    module = Picked(torch.nn.Identity(), lambda _, image, matrix: warp_perspective(image, matrix, image.shape[2:]))
    return module, inputs, [IMAGE, {0: "batch"}], ((2, 16, 16), (3, 21, 30), (1, 33, 17))


# MONAI

VOLUMES = ((2, 8, 8, 8), (3, 12, 16, 8), (1, 16, 8, 20))


@model
def unet_3d():
    from monai.networks.nets import UNet

    return vision(UNet(3, 1, 2, channels=(4, 8, 8), strides=(2, 2)), VOLUMES, channels=1)


@model
def segresnet():
    from monai.networks.nets import SegResNet

    return vision(SegResNet(blocks_down=(1, 1), blocks_up=(1,)), VOLUMES, channels=1)


# diffusers

BLOCKS = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 4}


@model
def conditional_unet():
    from diffusers import UNet2DConditionModel

    def inputs(n, *sizes):
        return torch.randn(n, 4, *sizes), torch.randint(1000, (n,)), torch.randn(n, 5, 8)

    kinds = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    module = fields(UNet2DConditionModel(**BLOCKS, **kinds, cross_attention_dim=8, attention_head_dim=2), "sample")
    return module, inputs, [IMAGE, {0: "batch"}, {0: "batch"}], ((2, 16, 16), (3, 12, 20), (1, 24, 8))


@model
def autoencoder():
    from diffusers import AutoencoderKL

    kinds = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    return vision(fields(AutoencoderKL(**BLOCKS, **kinds), "sample"), ((2, 16, 16), (3, 12, 20), (1, 25, 9)))
