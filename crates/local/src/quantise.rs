//! A model's own files as one Q8_0 GGUF file, which also holds its configuration and tokenizer.

use std::path::Path;

use candle_core::quantized::QTensor;
use candle_core::{DType, Tensor};
use toolmill_text::human_bytes;
use toolmill_trace::Event;

use crate::Result;
use crate::cache::disk_failure;
use crate::config::{Config, ModelSpec, unusable};
use crate::gguf::{self, GgufWriter, Metadata, TensorInfo};
use crate::safetensors::{StoredTensor, Weights};
use crate::worker::{Progress, Reporter};

/// How many heads are converted at once. Rows go in whole heads, since the rotary layout is changed
/// within each.
const HEADS_AT_ONCE: usize = 8;

struct Conversion {
    from: StoredTensor,
    to: TensorInfo,
    rotary: bool,
}

/// Converts the model in `folder`, which errors call `name`.
pub fn quantise(name: &str, folder: &Path, destination: &Path, reporter: &Reporter) -> Result<()> {
    let spec = ModelSpec::read(name, folder)?;
    let conversions = Weights::open(folder)
        .and_then(|weights| plan(&spec.config, &weights))
        .map_err(|reason| unusable(name, &reason))?;
    let declared: Vec<_> = conversions.iter().map(|planned| &planned.to).collect();
    let total = declared.iter().map(|tensor| tensor.size()).sum();
    reporter.emit(Event::Notice(format!(
        "Quantising {name} to {} ({}).",
        destination.display(),
        human_bytes(total)
    )));

    let on_disk = |error| disk_failure(destination, &error);
    let unreadable = |error| unusable(name, &format!("its weights cannot be converted ({error})"));
    let mut writer = GgufWriter::beside(destination).map_err(on_disk)?;
    let metadata = metadata(&spec);
    writer.header(&metadata, &declared).map_err(on_disk)?;
    let head_size = spec.config.head_size() as usize;
    let step = head_size * HEADS_AT_ONCE;
    let mut progress = Progress::of_bytes("Quantising the model".to_owned(), total);
    let mut done = 0;
    for Conversion { from, to, rotary } in &conversions {
        writer.align().map_err(on_disk)?;
        for start in (0..from.rows).step_by(step) {
            reporter.check_cancelled()?;
            let end = from.rows.min(start + step);
            let mut rows = from.read_rows(start..end).and_then(finite);
            if *rotary {
                rows = rows.and_then(|rows| interleave(&rows, head_size));
            }
            let quantised = rows.and_then(|rows| QTensor::quantize(&rows, to.dtype()));
            let quantised = quantised.map_err(unreadable)?;
            let bytes = quantised.data().map_err(unreadable)?;
            writer.bytes(&bytes).map_err(on_disk)?;
            done += bytes.len() as u64;
            progress.show(done, |event| reporter.emit(event));
        }
    }
    writer.finish(destination).map_err(on_disk)
}

/// Refuses rows that are not numbers. Quantising would turn those into zero, and so hide the
/// damage.
fn finite(rows: Tensor) -> candle_core::Result<Tensor> {
    let rows = rows.to_dtype(DType::F32)?;
    if rows.sum_all()?.to_scalar::<f32>()?.is_finite() {
        Ok(rows)
    } else {
        Err(candle_core::Error::msg("some are not numbers"))
    }
}

/// Reorders rows for rotary embeddings. Hugging Face rotates a head's two halves against each
/// other, and GGUF its neighbouring rows.
fn interleave(rows: &Tensor, head_size: usize) -> candle_core::Result<Tensor> {
    let (count, columns) = rows.dims2()?;
    rows.reshape((count / head_size, 2, head_size / 2, columns))?
        .transpose(1, 2)?
        .reshape((count, columns))
}

fn plan(config: &Config, weights: &Weights) -> Result<Vec<Conversion>, String> {
    let hidden = config.hidden_size as usize;
    let inner = config.intermediate_size as usize;
    let keys = (config.key_value_heads() * config.head_size()) as usize;
    let embedding = [config.vocab_size as usize, hidden];

    let mut conversions = Vec::new();
    let mut add = |from: &str, to: &str, shape: &[usize]| {
        conversions.push(Conversion {
            from: weights.find(&format!("{from}.weight"), shape)?,
            to: TensorInfo {
                name: format!("{to}.weight"),
                shape: shape.to_vec(),
            },
            rotary: to.ends_with("attn_q") || to.ends_with("attn_k"),
        });
        Ok::<(), String>(())
    };
    add("model.embed_tokens", "token_embd", &embedding)?;
    add("model.norm", "output_norm", &[hidden])?;
    if !config.tie_word_embeddings {
        add("lm_head", "output", &embedding)?;
    }
    let in_each_layer: [(&str, &str, &[usize]); 9] = [
        ("input_layernorm", "attn_norm", &[hidden]),
        ("self_attn.q_proj", "attn_q", &[hidden, hidden]),
        ("self_attn.k_proj", "attn_k", &[keys, hidden]),
        ("self_attn.v_proj", "attn_v", &[keys, hidden]),
        ("self_attn.o_proj", "attn_output", &[hidden, hidden]),
        ("post_attention_layernorm", "ffn_norm", &[hidden]),
        ("mlp.gate_proj", "ffn_gate", &[inner, hidden]),
        ("mlp.up_proj", "ffn_up", &[inner, hidden]),
        ("mlp.down_proj", "ffn_down", &[hidden, inner]),
    ];
    for layer in 0..config.num_hidden_layers {
        for (from, to, shape) in in_each_layer {
            let from = format!("model.layers.{layer}.{from}");
            add(&from, &format!("blk.{layer}.{to}"), shape)?;
        }
    }
    Ok(conversions)
}

fn metadata(spec: &ModelSpec) -> [(&'static str, Metadata<'_>); 10] {
    use Metadata::{Count, Float, Text};
    let config = &spec.config;
    let heads = Count(config.num_attention_heads);
    let key_value_heads = Count(config.key_value_heads());
    let epsilon = Float(config.rms_norm_eps);
    [
        ("general.architecture", Text("llama")),
        ("llama.block_count", Count(config.num_hidden_layers)),
        ("llama.embedding_length", Count(config.hidden_size)),
        ("llama.attention.head_count", heads),
        ("llama.attention.head_count_kv", key_value_heads),
        ("llama.attention.layer_norm_rms_epsilon", epsilon),
        ("llama.rope.dimension_count", Count(config.head_size())),
        ("llama.rope.freq_base", Float(config.rope_base())),
        (gguf::CONTEXT_KEY, Count(config.max_position_embeddings)),
        (gguf::TOKENIZER_KEY, Text(&spec.tokenizer_json)),
    ]
}
