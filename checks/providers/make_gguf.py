"""Downloads a small chat model and writes it in llama.cpp's format, quantised to Q8_0.

It takes the files that `tm` itself takes, and llama.cpp's own converter needs PyTorch.

Usage: make_gguf.py {smollm2-135m,granite-4.0-350m} OUTPUT
"""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Tensor = NDArray[np.float32]


class Model(NamedTuple):
    repository: str
    revision: str
    architecture: str
    pre_tokenizer: str

    def fetch(self, name: str) -> Path:
        return Path(hf_hub_download(self.repository, name, revision=self.revision))


MODELS = {
    "smollm2-135m": Model(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "12fd25f77366fa6b3b4b768ec3050bf629380bac",
        "llama",
        "smollm",
    ),
    "granite-4.0-350m": Model(
        "ibm-granite/granite-4.0-350m",
        "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2",
        "granite",
        "dbrx",
    ),
}


def read_tensors(path: Path) -> dict[str, Tensor]:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    index = json.loads(data[8:start])
    index.pop("__metadata__", None)
    tensors = {}
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{name} is {entry['dtype']}, not BF16")
        first, last = entry["data_offsets"]
        halves = np.frombuffer(data[start + first : start + last], dtype="<u2")
        widened = halves.astype(np.uint32) << 16
        tensors[name] = widened.view(np.float32).reshape(entry["shape"])
    return tensors


def interleave(weights: Tensor, heads: int) -> Tensor:
    """Transformers rotates the two halves of a head, and llama.cpp neighbouring pairs."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    if "logits_scaling" in config:
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer: gguf.GGUFWriter, model: Model, config: dict[str, Any]) -> None:
    tokenizer = json.loads(model.fetch("tokenizer.json").read_bytes())
    ids: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.__getitem__)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(model.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def as_llama(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Granite has other names for the feed-forward matrices, and joins two of them."""
    renamed = {}
    for name, weights in tensors.items():
        if "input_linear" in name:
            for part, half in zip(("gate", "up"), np.split(weights, 2), strict=True):
                renamed[name.replace("shared_mlp.input_linear", f"mlp.{part}_proj")] = half
        else:
            renamed[name.replace("shared_mlp.output_linear", "mlp.down_proj")] = weights
    return renamed


def add_weights(writer: gguf.GGUFWriter, model: Model, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in as_llama(read_tensors(model.fetch("model.safetensors"))).items():
        if ".q_proj." in name:
            weights = interleave(weights, config["num_attention_heads"])
        elif ".k_proj." in name:
            weights = interleave(weights, config["num_key_value_heads"])
        known = names.get_name(name, try_suffixes=(".weight",))
        if known is None:
            raise ValueError(f"llama.cpp has no tensor for {name}")
        if weights.ndim == 1:
            writer.add_tensor(known, weights)
        else:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(known, gguf.quantize(weights, kind), raw_dtype=kind)


def main(model: Model, output: Path) -> None:
    config = json.loads(model.fetch("config.json").read_bytes())
    partial = output.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, model.architecture)
    add_shape(writer, config)
    add_tokenizer(writer, model, config)
    add_weights(writer, model, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(output)


if __name__ == "__main__":
    main(MODELS[sys.argv[1]], Path(sys.argv[2]))
