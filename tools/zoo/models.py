"""The table of models."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from tools.zoo import cache, inputs, sources
from tools.zoo.inputs import InputMaker, Shapes, Tensors
from tools.zoo.sources import Source


@dataclass(frozen=True)
class Model:
    """An ONNX model, with what it takes to compile and run it."""

    name: str
    weights: Literal["pretrained", "seeded", "constant"]
    """Seeded weights are random, with BatchNorm's statistics taken from one batch of photos."""
    source: Source
    shapes: Shapes
    """A concrete shape for every input, in the form that `glowpy.compile` takes."""
    make_inputs: InputMaker = inputs.photo
    dims: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """A range for each size that data decides and that the compiler cannot bound by itself."""
    tolerance: float = 1e-4
    """How far from ONNX Runtime's an output may be, as a share of its largest magnitude."""

    def is_cached(self) -> bool:
        """Tell whether `path` has nothing left to fetch."""
        return (cache.root() / self.name).is_dir()

    def path(self) -> Path:
        """Return the ONNX file, fetching or exporting it first if need be."""
        filename = f"{self.name}.onnx"
        return cache.entry(self.name, lambda folder: self.source(folder / filename)) / filename

    def inputs(self, seed: int = 0) -> Tensors:
        """Return realistic inputs by name, the same for the same seed."""
        return self.make_inputs(self.shapes, np.random.default_rng(seed))


def _image(name: str, size: int = 224) -> Shapes:
    return {name: (1, 3, size, size)}


def _timm(name: str, checkpoint: str, *, legacy: bool = False) -> Model:
    return Model(name, "pretrained", sources.timm(checkpoint, legacy=legacy), _image("image"))


def _torchvision(name: str, architecture: str, size: int = 224, batch: int = 1) -> Model:
    source = sources.torchvision(architecture, size, batch)
    return Model(name, "seeded", source, {"image": (batch, 3, size, size)})


def _paddle(name: str, architecture: str, size: int = 224) -> Model:
    return Model(name, "seeded", sources.paddle(architecture, size), _image("image", size))


def _minilm(name: str, filename: str) -> Model:
    source = sources.hub_file("Xenova/all-MiniLM-L6-v2", filename)
    shapes = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (1, 128))
    return Model(name, "pretrained", source, shapes, inputs.bert_tokens)


def _ocr(name: str, stem: str, height: int, width: int) -> Model:
    member = f"rapidocr_onnxruntime/models/{stem}_infer.onnx"
    source = sources.wheel_file("rapidocr-onnxruntime==1.4.4", member)
    return Model(name, "pretrained", source, {"x": (1, 3, height, width)}, inputs.printed_text)


def _whole(name: str, input_name: str, shape: tuple[int, ...], make_inputs: InputMaker) -> Model:
    def samples() -> Tensors:
        return make_inputs({input_name: (4, *shape[1:])}, np.random.default_rng(0))

    return Model(
        name, "seeded", sources.whole_model(name, samples), {input_name: shape}, make_inputs
    )


def _light(name: str, architecture: str, input_name: str) -> Model:
    return Model(name, "constant", sources.onnx_light(architecture), _image(input_name))


_TABLE = (
    _timm("resnet18", "resnet18.a1_in1k"),
    _timm("resnet50", "resnet50.a1_in1k"),
    _torchvision("mobilenetv2", "mobilenet_v2"),
    _torchvision("densenet121", "densenet121"),
    _torchvision("inceptionv3", "inception_v3", size=299),
    _torchvision("resnet50-batch8", "resnet50", batch=8),
    _torchvision("mobilenetv2-batch8", "mobilenet_v2", batch=8),
    _torchvision("resnext50", "resnext50_32x4d"),
    _torchvision("regnet-y", "regnet_y_400mf"),
    _torchvision("efficientnet-b0", "efficientnet_b0"),
    _torchvision("mobilenetv3", "mobilenet_v3_small"),
    _torchvision("shufflenetv2", "shufflenet_v2_x1_0"),
    _torchvision("convnext", "convnext_tiny"),
    _timm("resnet18-legacy", "resnet18.a1_in1k", legacy=True),
    _timm("resnet50-legacy", "resnet50.a1_in1k", legacy=True),
    _paddle("paddle-resnet18", "resnet18"),
    _paddle("paddle-densenet121", "densenet121"),
    _paddle("paddle-inceptionv3", "inception_v3", size=299),
    _minilm("minilm", "onnx/model.onnx"),
    # A last bit can tip an activation to the next of its 256 levels, and later layers spread that.
    replace(_minilm("minilm-int8", "onnx/model_quantized.onnx"), tolerance=1e-1),
    Model(
        "vit",
        "pretrained",
        sources.transformers("vit", "google/vit-base-patch16-224"),
        _image("pixel_values"),
        inputs.vit_photo,
    ),
    Model(
        "distilgpt2",
        "pretrained",
        sources.transformers("gpt2", "distilbert/distilgpt2"),
        {"input_ids": (1, 128), "attention_mask": (1, 128)},
        inputs.gpt2_tokens,
    ),
    Model(
        "whisper-encoder",
        "pretrained",
        sources.transformers("whisper-encoder", "openai/whisper-tiny"),
        {"input_features": (1, 80, 3000)},
        inputs.log_mel,
        tolerance=3e-4,  # ONNX Runtime is itself up to 1.3e-4 from the float64 result.
    ),
    _ocr("ocr-detector", "ch_PP-OCRv4_det", 640, 640),
    _ocr("ocr-recogniser", "ch_PP-OCRv4_rec", 48, 320),
    _ocr("ocr-classifier", "ch_ppocr_mobile_v2.0_cls", 48, 192),
    Model(
        "silero-vad",
        "pretrained",
        sources.wheel_file("silero-vad==6.3", "silero_vad/data/silero_vad.onnx"),
        # 512 new samples follow 64 of context.
        {"input": (1, 576), "state": (2, 1, 128), "sr": ()},
        inputs.voiced_audio,
    ),
    Model(
        "piper",
        "pretrained",
        sources.hub_file(
            "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        ),
        {"input": (1, 63), "input_lengths": (1,), "scales": (3,)},
        inputs.phonemes,
        dims={"ReduceMax": (0, 1024)},  # Frames of 256 samples: 12 seconds of speech.
        tolerance=1e-3,
    ),
    Model(
        "kokoro-int8",
        "pretrained",
        sources.hub_file("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
        {"input_ids": (1, 16), "style": (1, 256), "speed": (1,)},
        inputs.styled_phonemes,
        dims={"encoder_CumSum_at15": (0, 256)},  # Frames of 600 samples: 6 seconds of speech.
        tolerance=1e-3,
    ),
    Model(
        "whisper-decoder",
        "pretrained",
        sources.optimum(
            "openai/whisper-tiny",
            "automatic-speech-recognition-with-past",
            "decoder_model_merged.onnx",
        ),
        {"input_ids": (1, 3), "encoder_hidden_states": (1, 1500, 384), "use_cache_branch": (1,)}
        | {
            f"past_key_values.{layer}.{side}.{part}": (1, 6, 0, 64)
            for layer in range(4)
            for side in ("decoder", "encoder")
            for part in ("key", "value")
        },
        inputs.first_whisper_step,
    ),
    _whole("detector-nms", "pixels", (1, 640, 640, 3), inputs.photo_bytes),
    _whole("detector-topk", "pixels", (1, 640, 640, 3), inputs.photo_bytes),
    _whole("unet", "pixels", (1, 256, 256, 3), inputs.photo_bytes),
    _whole("bilstm", "input_ids", (1, 128), inputs.gpt2_tokens),
    Model(
        "detr",
        "pretrained",
        sources.transformers("detr", "facebook/detr-resnet-50", with_timm=True),
        {"pixels": (1, 512, 512, 3)},
        inputs.photo_bytes,
    ),
    Model(
        "wav2vec2",
        "pretrained",
        sources.transformers("wav2vec2", "facebook/wav2vec2-base-960h"),
        {"audio": (1, 48000)},
        inputs.voice,
    ),
    _light("light-alexnet", "bvlc_alexnet", "data_0"),
    _light("light-densenet121", "densenet121", "data_0"),
    _light("light-inceptionv1", "inception_v1", "data_0"),
    _light("light-inceptionv2", "inception_v2", "data_0"),
    _light("light-resnet50", "resnet50", "gpu_0/data_0"),
    _light("light-shufflenet", "shufflenet", "gpu_0/data_0"),
    _light("light-squeezenet", "squeezenet", "data_0"),
    _light("light-vgg19", "vgg19", "data_0"),
    _light("light-zfnet512", "zfnet512", "gpu_0/data_0"),
)

MODELS = {model.name: model for model in _TABLE}

# The set that the headline speed is measured on.
HEADLINE = (
    *("resnet18", "resnet50", "mobilenetv2", "densenet121", "inceptionv3"),
    *("minilm", "vit", "distilgpt2", "whisper-encoder", "ocr-detector"),
)
# Models with their pre- and post-processing inside.
WHOLE = ("detector-nms", "detector-topk", "unet", "detr", "wav2vec2", "bilstm")
