//! Models with arbitrary weights and one token for each byte. They write nonsense quickly.

use std::path::Path;

use half::bf16;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::support::{Caller, offline};

const HIDDEN: usize = 64;
const INNER: usize = 96;
const VOCABULARY: usize = 258;
pub const CONTEXT: usize = 1024;

/// A tensor's name, shape and values.
pub type Tensor = (String, Vec<usize>, Vec<f32>);

/// A workspace with the model in its folder `tiny`, and a caller of it.
pub fn workspace() -> (TempDir, Caller) {
    let root = TempDir::new().unwrap();
    write(&root.path().join("tiny"), 1);
    let caller = another_caller(&root);
    (root, caller)
}

/// As [`workspace`], for a model that the test has made.
pub fn workspace_of(config: &Value, tokenizer: &Value, tensors: &[Tensor]) -> (TempDir, Caller) {
    let root = TempDir::new().unwrap();
    write_files(&root.path().join("tiny"), config, tokenizer, tensors, 1);
    let caller = another_caller(&root);
    (root, caller)
}

/// A caller with nothing in memory, as in a new process.
pub fn another_caller(root: &TempDir) -> Caller {
    Caller::in_folder(root.path(), "tiny", offline(root.path()))
}

pub fn write(folder: &Path, shards: usize) {
    let tokenizer = tokenizer(&["<|im_start|>", "<|im_end|>"], &[]);
    write_files(folder, &config(), &tokenizer, &tensors(), shards);
}

fn write_files(
    folder: &Path,
    config: &Value,
    tokenizer: &Value,
    tensors: &[Tensor],
    shards: usize,
) {
    std::fs::create_dir_all(folder).unwrap();
    std::fs::write(folder.join("config.json"), config.to_string()).unwrap();
    std::fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    for (index, shard) in tensors.chunks(tensors.len().div_ceil(shards)).enumerate() {
        let name = match shards {
            1 => "model.safetensors".to_owned(),
            _ => format!("model-{:05}-of-{shards:05}.safetensors", index + 1),
        };
        save(shard, &folder.join(name));
    }
}

fn save(tensors: &[Tensor], path: &Path) {
    let stored = |value: &f32| bf16::from_f32(*value).to_le_bytes();
    let bytes = tensors
        .iter()
        .map(|it| Vec::from_iter(it.2.iter().flat_map(stored)));
    let bytes = Vec::from_iter(bytes);
    let views = tensors.iter().zip(&bytes).map(|((name, shape, _), bytes)| {
        let view = TensorView::new(Dtype::BF16, shape.clone(), bytes).unwrap();
        (format!("{name}.weight"), view)
    });
    safetensors::serialize_to_file(views, None, path).unwrap();
}

pub fn config() -> Value {
    json!({
        "model_type": "llama",
        "hidden_size": HIDDEN,
        "intermediate_size": INNER,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-5,
        "rope_scaling": null,
    })
}

/// Its first tokens are those that are `special`, and then those that are only `added`.
pub fn tokenizer(special: &[&str], added: &[&str]) -> Value {
    let control = [special, added].concat();
    let mut bytes: Vec<_> = ByteLevel::alphabet()
        .into_iter()
        .map(String::from)
        .collect();
    bytes.sort();
    let spellings = control.iter().map(|it| it.to_string()).chain(bytes);
    let vocab: Map<_, _> = spellings.zip((0..).map(Value::from)).collect();
    let added = control.iter().map(|&content| {
        json!({
            "id": vocab[content], "content": content, "special": special.contains(&content),
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    });
    let byte_level = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false,
    });
    json!({
        "added_tokens": Vec::from_iter(added),
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}

fn tensors() -> Vec<Tensor> {
    let mut shapes = vec![
        ("model.embed_tokens".to_owned(), vec![VOCABULARY, HIDDEN]),
        ("model.norm".to_owned(), vec![HIDDEN]),
        ("lm_head".to_owned(), vec![VOCABULARY, HIDDEN]),
    ];
    for layer in 0..2 {
        let parts = [
            ("input_layernorm", vec![HIDDEN]),
            ("post_attention_layernorm", vec![HIDDEN]),
            ("self_attn.q_proj", vec![HIDDEN, HIDDEN]),
            ("self_attn.k_proj", vec![HIDDEN / 2, HIDDEN]),
            ("self_attn.v_proj", vec![HIDDEN / 2, HIDDEN]),
            ("self_attn.o_proj", vec![HIDDEN, HIDDEN]),
            ("mlp.gate_proj", vec![INNER, HIDDEN]),
            ("mlp.up_proj", vec![INNER, HIDDEN]),
            ("mlp.down_proj", vec![HIDDEN, INNER]),
        ];
        shapes.extend(parts.map(|(part, shape)| (format!("model.layers.{layer}.{part}"), shape)));
    }
    // A fixed sequence, so that every run sees the same model.
    let mut state = 2_u32;
    let mut next = move || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 16) as f32 / 65_536.0 - 0.5
    };
    let tensor = |(name, shape): (String, Vec<usize>)| {
        let mut values: Vec<f32> = (0..shape.iter().product()).map(|_: usize| next()).collect();
        if name == "lm_head" {
            // The control tokens never score highest, so only a limit ends a greedy reply.
            values[..2 * HIDDEN].fill(0.0);
        }
        (name, shape, values)
    };
    shapes.into_iter().map(tensor).collect()
}
