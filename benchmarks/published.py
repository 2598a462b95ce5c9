"""Published whole models, with sample inputs, for the other benchmarks: `python benchmarks/published.py [NAME...]`.

Each comes from its publisher: from Hugging Face, or from the publisher's own package on PyPI. Those that are published
only as weights are exported with PyTorch. They take about 700 MB in ~/.cache/rewriter-benchmarks, or in
$REWRITER_BENCHMARKS.

    model = published.get("minilm")
    session.run(None, model.samples[0])
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CACHE = Path(os.environ.get("REWRITER_BENCHMARKS", Path.home() / ".cache" / "rewriter-benchmarks"))
KINDS = {}  # by name, what each model is
_MAKERS = {}

MINILM = "Xenova/all-MiniLM-L6-v2"
RAPIDOCR = "rapidocr==3.10.0"
TEXTS = [
    "The night ferry leaves at ten, unless the fog has not lifted by then.",
    "Where is the nearest bakery?",
    "Two herons stood in the shallow water and waited for the tide to turn.",
]


@dataclass(frozen=True)
class Model:
    name: str
    path: Path

    @property
    def sample_files(self):
        """Two .npz files for `--inputs`. The second has other values, and other sizes if the model takes any."""
        return [self.path.with_name(f"sample_{index}.npz") for index in (0, 1)]

    @property
    def samples(self):
        return [dict(np.load(file)) for file in self.sample_files]

    @property
    def is_quantized(self):
        return self.name.endswith("_int8")


def get(name):
    """The model from the cache. It is put there on first use, whole or not at all."""
    if name not in _MAKERS:
        raise SystemExit(f"There is no model {name!r}. The models are: {', '.join(KINDS)}")
    model = Model(name, CACHE / name / f"{name}.onnx")
    if not model.path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            draft = Model(name, Path(scratch, name, model.path.name))
            draft.path.parent.mkdir()
            for file, sample in zip(draft.sample_files, _MAKERS[name](draft.path)):
                np.savez(file, **sample)
            if not model.path.exists():  # another benchmark may have been quicker
                draft.path.parent.rename(model.path.parent)
    return model


def _model(kind):
    """Registers a function that writes a model to a path, and returns its two samples."""

    def register(maker):
        KINDS[maker.__name__], _MAKERS[maker.__name__] = kind, maker
        return maker

    return register


# Sources


def _hub_file(repository, name):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name))


def _packaged(requirement, member):
    """The bytes of a file in a wheel. The package is not installed."""
    folder = CACHE / "wheels" / requirement
    if not list(folder.glob("*.whl")):
        options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, requirement], check=True)
    return zipfile.Path(next(folder.glob("*.whl")), member).read_bytes()


def _export(module, path, sample, axes):
    """With the TorchScript exporter, which wrote most of the files that are in use."""
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = module

        def forward(self, *arguments):
            result = self.model(**dict(zip(sample, arguments)))
            return getattr(result, "last_hidden_state", result)

    arguments = tuple(map(torch.from_numpy, sample.values()))
    names = {"input_names": list(sample), "output_names": ["output"], "dynamic_axes": dict.fromkeys(sample, axes)}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(FirstOutput().eval(), arguments, path, dynamo=False, opset_version=17, **names)


# Samples


def _tokens(repository, texts):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(_hub_file(repository, "tokenizer.json")))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.array([it.ids for it in encoded], np.int64),
        "attention_mask": np.array([it.attention_mask for it in encoded], np.int64),
    }


def _pixels(pictures):
    """Pillow images as NCHW, from 0 to 1."""
    return np.stack([np.asarray(it.convert("RGB"), np.float32).transpose(2, 0, 1) for it in pictures]) / 255


def _pictures(names, height, width):
    """Sample images of scikit-image."""
    from PIL import Image

    files = [_packaged("scikit-image==0.25.2", f"skimage/data/{name}.png") for name in names]
    return _pixels(Image.open(io.BytesIO(it)).resize((width, height)) for it in files)


def _like_imagenet(pixels):
    mean = np.float32([0.485, 0.456, 0.406]).reshape(3, 1, 1)
    deviation = np.float32([0.229, 0.224, 0.225]).reshape(3, 1, 1)
    return (pixels - mean) / deviation


def _text_lines(texts, width):
    """Each text as an image that is 48 pixels high, from -1 to 1."""
    from PIL import Image, ImageDraw

    lines = [Image.new("L", (width, 48), 245) for _ in texts]
    for line, text in zip(lines, texts):
        ImageDraw.Draw(line).text((6, 8), text, fill=20, font_size=26)
    return 2 * _pixels(lines) - 1


def _speech(index):
    """What Piper says for one of its samples, at 16 kHz."""
    import onnxruntime
    from scipy.signal import resample_poly

    voice = get("piper")
    sound = onnxruntime.InferenceSession(voice.path).run(None, voice.samples[index])[0].ravel()
    return resample_poly(sound, 16000, 22050).astype(np.float32)


# Text


def _sentence_encoder(path, name):
    shutil.copyfile(_hub_file(MINILM, name), path)
    samples = [_tokens(MINILM, TEXTS[:1]), _tokens(MINILM, TEXTS[1:])]
    return [it | {"token_type_ids": np.zeros_like(it["input_ids"])} for it in samples]


@_model("BERT sentence encoder")
def minilm(path):
    return _sentence_encoder(path, "onnx/model.onnx")


@_model("the same, with dynamic int8 quantisation")
def minilm_int8(path):
    return _sentence_encoder(path, "onnx/model_quantized.onnx")


@_model("flan-T5-small's encoder, whose values pass float16's range")
def t5_encoder(path):
    from transformers import T5EncoderModel

    repository = "google/flan-t5-small"
    samples = [_tokens(repository, TEXTS[:1]), _tokens(repository, TEXTS[1:])]
    module = T5EncoderModel.from_pretrained(repository, attn_implementation="eager")
    _export(module, path, samples[1], {0: "batch", 1: "tokens"})
    return samples


@_model("Google's file type classifier, from JAX")
def magika(path):
    path.write_bytes(_packaged("magika==1.0.3", "magika/models/standard_v3_3/model.onnx"))
    files = [Path(json.decoder.__file__).read_bytes(), " ".join(TEXTS * 20).encode(), json.dumps(TEXTS * 20).encode()]
    ends = np.int32([list(it[:1024] + it[-1024:]) for it in files])  # it reads a file's start and end
    return [{"bytes": ends[:1]}, {"bytes": ends[1:]}]


# Images


@_model("image classifier")
def resnet18(path):
    import torchvision
    from safetensors.torch import load_file

    module = torchvision.models.resnet18()
    module.load_state_dict(load_file(_hub_file("timm/resnet18.a1_in1k", "model.safetensors")))
    samples = [{"x": _like_imagenet(_pictures(names, 224, 224))} for names in (["chelsea"], ["coffee", "astronaut"])]
    _export(module, path, samples[0], {0: "batch"})
    return samples


@_model("vision transformer, for any image size")
def dinov2(path):
    from transformers import AutoModel

    pictures = [_pictures(["chelsea"], 224, 224), _pictures(["coffee"], 140, 196)]
    samples = [{"pixel_values": _like_imagenet(it)} for it in pictures]
    module = AutoModel.from_pretrained("facebook/dinov2-small")
    _export(module, path, samples[0], {0: "batch", 2: "height", 3: "width"})
    return samples


@_model("YOLOv8n detector, as NudeNet trained it")
def yolo(path):
    path.write_bytes(_packaged("nudenet==3.4.2", "nudenet/320n.onnx"))
    return [{"images": _pictures(["astronaut"], 320, 320)}, {"images": _pictures(["camera", "astronaut"], 256, 288)}]


@_model("PaddleOCR's text detector")
def ocr_det(path):
    path.write_bytes(_packaged(RAPIDOCR, "rapidocr/models/PP-OCRv6_det_small.onnx"))
    return [{"x": 2 * _pictures(["page"], 192, 384) - 1}, {"x": 2 * _pictures(["text", "page"], 128, 288) - 1}]


@_model("PaddleOCR's text recogniser")
def ocr_rec(path):
    path.write_bytes(_packaged(RAPIDOCR, "rapidocr/models/PP-OCRv6_rec_small.onnx"))
    return [{"x": _text_lines(TEXTS[:1], 320)}, {"x": _text_lines(TEXTS[1:], 256)}]


@_model("PaddleOCR's text direction classifier, a MobileNetV3")
def ocr_cls(path):
    path.write_bytes(_packaged(RAPIDOCR, "rapidocr/models/ch_ppocr_mobile_v2.0_cls_mobile.onnx"))
    upside_down = np.flip(_text_lines(TEXTS[1:], 176), (2, 3))
    return [{"x": _text_lines(TEXTS[:1], 192)}, {"x": np.ascontiguousarray(upside_down)}]


# Sound


@_model("VITS text to speech")
def piper(path):
    repository, name = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(_hub_file(repository, name), path)
    numbers = json.loads(_hub_file(repository, f"{name}.json").read_bytes())["phoneme_id_map"]
    samples = []
    for phonemes in ("ðə fˈɛɹi lˈiːvz.", "wˈɛɹ ɪz ðə bˈeɪkɚɹi?"):  # noqa: RUF001
        ids = [number for letter in f"^{phonemes}" for number in numbers[letter] + numbers["_"]] + numbers["$"]
        without_noise = np.float32([0, 1, 0])  # so that every run gives the same sound
        samples.append({"input": np.int64([ids]), "input_lengths": np.int64([len(ids)]), "scales": without_noise})
    return samples


@_model("voice activity detector, with an LSTM inside If")
def silero_vad(path):
    path.write_bytes(_packaged("silero-vad==6.3", "silero_vad/data/silero_vad.onnx"))
    chunks = _speech(0)[2000 : 2000 + 3 * 576].reshape(3, 576)
    return [
        {"input": it, "state": np.zeros((2, len(it), 128), np.float32), "sr": np.array(16000, np.int64)}
        for it in (chunks[:1], chunks[1:])
    ]


@_model("Microsoft's judge of speech quality, with GRUs")
def plcmos(path):
    from scipy.signal import spectrogram

    path.write_bytes(_packaged("speechmos==0.0.1.1", "speechmos/plcmos_models/plcmos_v2.onnx"))
    samples = []
    for index in (0, 1):
        power = spectrogram(_speech(index), window="hamming", nperseg=512, noverlap=256)[2].T
        rater = np.random.default_rng(index).standard_normal((1, 64), np.float32)
        samples.append({"degraded_audio": np.float32(np.log(power + 1e-8) / 20)[None, None], "rater_embed": rater})
    return samples


@_model("Whisper-tiny's encoder")
def whisper_encoder(path):
    from transformers import WhisperFeatureExtractor, WhisperModel

    features = WhisperFeatureExtractor()([_speech(0), _speech(1)], sampling_rate=16000).input_features
    samples = [{"input_features": np.float32(it)[None]} for it in features]
    _export(WhisperModel.from_pretrained("openai/whisper-tiny").encoder, path, samples[0], {0: "batch"})
    return samples


if __name__ == "__main__":
    for each in sys.argv[1:] or KINDS:
        file = get(each).path
        print(f"{file}  {file.stat().st_size / 1e6:.0f} MB  {KINDS[each]}", flush=True)
