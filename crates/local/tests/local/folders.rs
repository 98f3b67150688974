//! A model in a folder of the user's.

use std::fs;

use serde_json::{Value, json};

use crate::support::assert_has;
use crate::tiny_model::{self, another_caller, workspace};

#[tokio::test]
async fn a_folder_is_quantised_once_and_never_written_to() {
    let (root, caller) = workspace();
    caller.ask("Hello").await.unwrap();
    assert_has(&caller.notices(), &["Quantising"]);
    assert_eq!(root.path().join("tiny").read_dir().unwrap().count(), 3);

    let later = another_caller(&root);
    later.ask("Hello").await.unwrap();
    assert_eq!(later.notices(), "");
}

#[tokio::test]
async fn changed_files_replace_the_cached_copy_and_shards_give_the_same_model() {
    let (root, caller) = workspace();
    let whole = caller.ask("Hello").await.unwrap();
    let folder = root.path().join("tiny");
    fs::remove_dir_all(&folder).unwrap();
    tiny_model::write(&folder, 3);

    assert_eq!(caller.ask("Hello").await.unwrap().message, whole.message);
    assert_eq!(caller.notices().matches("Quantising").count(), 2);
    let mut entries = root
        .path()
        .join("cache/models/_folders")
        .read_dir()
        .unwrap();
    let lock_and_model = entries.next().unwrap().unwrap().path().read_dir().unwrap();
    assert_eq!(lock_and_model.count(), 2);
}

#[tokio::test]
async fn a_chatml_models_own_template_and_names_for_attention_change_nothing() {
    let (root, caller) = workspace();
    let before = caller.ask("Hello").await.unwrap();
    let mut config = tiny_model::config();
    config["layer_types"] = json!(["full_attention", "full_attention"]);
    fs::write(root.path().join("tiny/config.json"), config.to_string()).unwrap();
    fs::write(
        root.path().join("tiny/chat_template.jinja"),
        "{% generation %}",
    )
    .unwrap();
    assert_eq!(caller.ask("Hello").await.unwrap().message, before.message);
}

#[tokio::test]
async fn a_configuration_that_cannot_run_is_named() {
    let (root, caller) = workspace();
    let cases: [(&str, Value, &str); 12] = [
        ("model_type", json!("qwen2"), "its architecture is `qwen2`"),
        ("hidden_size", json!("wide"), "config.json is not valid"),
        (
            "hidden_size",
            json!(48),
            "`hidden_size` is not a positive multiple of 32",
        ),
        ("hidden_size", json!(128), "has the shape [258, 64]"),
        (
            "num_attention_heads",
            json!(0),
            "twice `num_attention_heads`",
        ),
        ("num_key_value_heads", json!(0), "`num_key_value_heads`"),
        ("num_hidden_layers", json!(u32::MAX), "lack model.layers.2."),
        ("vocab_size", json!(10), "more tokens than `vocab_size`"),
        ("rope_scaling", json!({"factor": 8}), "RoPE scaling"),
        ("layer_types", json!(["mamba", "attention"]), "Mamba"),
        ("num_local_experts", json!(8), "a mixture of experts"),
        ("shared_intermediate_size", json!(96), "other than RoPE"),
    ];
    for (key, value, expected) in cases {
        let mut config = tiny_model::config();
        config[key] = value;
        fs::write(root.path().join("tiny/config.json"), config.to_string()).unwrap();
        assert_has(&caller.refusal().await, &[expected, "openai-chat"]);
    }
}

#[tokio::test]
async fn a_bad_file_is_named() {
    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    let cases: [(&str, Damage, &str); 8] = [
        ("config.json", |_| None, "config.json cannot be read"),
        ("config.json", |_| Some(b"[]".into()), "no `model_type`"),
        (
            "tokenizer.json",
            |_| Some(b"{".into()),
            "tokenizer.json is not valid",
        ),
        (
            "tokenizer.json",
            |json| {
                Some(
                    String::from_utf8(json)
                        .unwrap()
                        .replace("im_start", "start")
                        .into(),
                )
            },
            "not a ChatML model",
        ),
        ("model.safetensors", |_| None, "no .safetensors file"),
        (
            "model.safetensors",
            |_| Some(b"version https://git-lfs".into()),
            "git lfs pull",
        ),
        (
            "model.safetensors",
            |bytes| Some(bytes[..bytes.len() - 1].into()),
            "cut short",
        ),
        (
            "model.safetensors",
            |mut bytes| {
                bytes[4096..].fill(0xff);
                Some(bytes)
            },
            "not numbers",
        ),
    ];
    for (name, damage, expected) in cases {
        let (root, caller) = workspace();
        let path = root.path().join("tiny").join(name);
        match damage(fs::read(&path).unwrap()) {
            Some(bytes) => fs::write(&path, bytes).unwrap(),
            None => fs::remove_file(&path).unwrap(),
        }
        assert_has(&caller.refusal().await, &[expected]);
    }
}

#[tokio::test]
async fn a_cache_that_cannot_be_made_names_the_variable() {
    let (root, caller) = workspace();
    fs::write(root.path().join("cache"), "a file").unwrap();
    assert_has(&caller.refusal().await, &["TM_CACHE_DIR"]);
}
