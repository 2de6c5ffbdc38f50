"""Each engine's file of a model, made on first use and kept in the zoo's cache."""

import ctypes
import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tools.language_models.llama import library
from tools.zoo import cache, sources
from tools.zoo.packages import Environment

CHAT = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
CHECKPOINTS = CHAT | {
    "distilgpt2": "distilbert/distilgpt2",
    "whisper-tiny": "openai/whisper-tiny",
    "t5-small": "google-t5/t5-small",
}
_TASKS = {"whisper-tiny": "automatic-speech-recognition", "t5-small": "text2text-generation"}

_GENAI = Environment(
    "genai",
    ("onnxruntime-genai==0.18.0", "onnx_ir"),
    with_dependencies=False,
    on=sources.TRANSFORMERS,
)

_GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def exported(name: str) -> Path:
    """The folder that optimum writes, in float32 and with a past."""
    task = f"{_TASKS.get(name, 'text-generation')}-with-past"
    return cache.entry(f"{name}+past", sources.optimum(CHECKPOINTS[name], task, "."))


def built(name: str) -> Path:
    """The folder of ONNX Runtime's GenAI builder, in int4 at accuracy level 4."""

    def build(folder: Path) -> None:
        script = _GENAI.folder() / "onnxruntime_genai/models/builder.py"
        places = "-i", _snapshot(name), "-o", folder, "-c", folder / "cache"
        options = "--extra_options", "accuracy_level=4", "hf_token=false"
        _GENAI.run(script, *places, "-e", "cpu", "-p", "int4", *options)
        _keep_last_token(folder / "model.onnx", folder / "last.onnx")

    return cache.entry(f"{name}+genai", build)


def q4_0(name: str) -> Path:
    """As llama.cpp quantises it, which leaves a tied embedding in 8 bits. It has no tokenizer."""

    def quantize(folder: Path) -> None:
        llama, floats = library(), folder / "float32.gguf"
        _write_gguf(_snapshot(name), floats)
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = llama.LLAMA_FTYPE_MOSTLY_Q4_0
        paths = bytes(floats), bytes(folder / "q4_0.gguf")
        if llama.llama_model_quantize(*paths, ctypes.byref(settings)):
            raise cache.ZooError(f"llama.cpp could not quantise {name}")
        floats.unlink()

    return cache.entry(f"{name}+gguf", quantize) / "q4_0.gguf"


def _snapshot(name: str) -> Path:
    import huggingface_hub

    files = ("config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json")
    paths = [huggingface_hub.hf_hub_download(CHAT[name], x) for x in (*files, "model.safetensors")]
    return Path(paths[0]).parent


def _keep_last_token(source: Path, result: Path) -> None:
    """So that ONNX Runtime computes one row of logits, as the others do."""
    model = onnx.load(source, load_external_data=False)
    graph = model.graph
    at, last = next((at, node) for at, node in enumerate(graph.node) if "logits" in node.output)
    bounds = {"last_start": -1, "last_end": 2**62, "last_axis": 1}
    graph.initializer.extend(numpy_helper.from_array(np.array([x]), n) for n, x in bounds.items())
    sliced, last.input[0] = helper.make_node("Slice", [last.input[0], *bounds], ["last"]), "last"
    graph.node.insert(at, sliced)
    graph.ClearField("value_info")
    next(y for y in graph.output if y.name == "logits").type.tensor_type.shape.dim[1].dim_value = 1
    onnx.save(model, result)


def _write_gguf(folder: Path, path: Path) -> None:
    import gguf
    import safetensors.torch

    config, writer = (
        json.loads((folder / "config.json").read_text()),
        gguf.GGUFWriter(path, "llama"),
    )
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
        array = tensor.float().numpy()
        for old, new in _GGUF_NAMES.items():
            name = name.replace(old, new)
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, not halves.
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
