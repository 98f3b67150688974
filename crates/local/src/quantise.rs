//! A model's own files as one Q8_0 GGUF file, which also holds its configuration and tokenizer.

use std::io;
use std::path::Path;

use toolmill_text::human_bytes;
use toolmill_trace::Event;

use crate::Result;
use crate::cache::disk_failure;
use crate::config::{Config, ModelSpec, unusable};
use crate::gguf::{GgufWriter, TensorInfo};
use crate::network::matrix;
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
    writer.header(&spec, &declared).map_err(on_disk)?;
    let head_size = spec.config.head_size() as usize;
    let step = head_size * HEADS_AT_ONCE;
    let mut progress = Progress::of_bytes("Quantising the model".to_owned(), total);
    let mut done = 0;
    for Conversion { from, to, rotary } in &conversions {
        writer.align().map_err(on_disk)?;
        for start in (0..from.rows).step_by(step) {
            reporter.check_cancelled()?;
            let end = from.rows.min(start + step);
            let rows = from.read_rows(start..end).and_then(finite);
            let mut rows = rows.map_err(unreadable)?;
            if *rotary {
                rows = interleave(&rows, head_size, from.columns);
            }
            let mut bytes = Vec::new();
            if to.is_quantised() {
                matrix::quantise(&rows, &mut bytes);
            } else {
                bytes.extend(rows.into_iter().flat_map(f32::to_le_bytes));
            }
            writer.bytes(&bytes).map_err(on_disk)?;
            done += bytes.len() as u64;
            progress.show(done, |event| reporter.emit(event));
        }
    }
    writer.finish(destination).map_err(on_disk)
}

/// Refuses rows that are not numbers. Quantising would turn those into zero, and so hide the
/// damage.
fn finite(rows: Vec<f32>) -> io::Result<Vec<f32>> {
    if rows.iter().all(|weight| weight.is_finite()) {
        Ok(rows)
    } else {
        Err(io::Error::other("some are not numbers"))
    }
}

/// Reorders rows for rotary embeddings. Hugging Face rotates a head's two halves against each
/// other, and GGUF its neighbouring rows.
fn interleave(rows: &[f32], head_size: usize, columns: usize) -> Vec<f32> {
    let mut reordered = Vec::with_capacity(rows.len());
    for head in rows.chunks(head_size * columns) {
        let (upper, lower) = head.split_at(head.len() / 2);
        for (first, second) in upper.chunks(columns).zip(lower.chunks(columns)) {
            reordered.extend(first);
            reordered.extend(second);
        }
    }
    reordered
}

fn plan(config: &Config, weights: &Weights) -> Result<Vec<Conversion>, String> {
    let hidden = config.hidden_size as usize;
    let inner = config.inner_size() as usize;
    let keys = (config.key_value_heads() * config.head_size()) as usize;
    let embedding = [config.vocab_size as usize, hidden];

    let find = |name: &str, shape: &[usize]| weights.find(&format!("{name}.weight"), shape);
    let mut conversions = Vec::new();
    let mut add = |from: StoredTensor, to: &str| {
        let is_vector = to.ends_with("norm");
        conversions.push(Conversion {
            to: TensorInfo {
                name: format!("{to}.weight"),
                shape: [from.rows, from.columns][usize::from(is_vector)..].to_vec(),
            },
            rotary: to.ends_with("attn_q") || to.ends_with("attn_k"),
            from,
        });
    };
    add(find("model.embed_tokens", &embedding)?, "token_embd");
    add(find("model.norm", &[hidden])?, "output_norm");
    if !config.tie_word_embeddings {
        add(find("lm_head", &embedding)?, "output");
    }
    for layer in 0..config.num_hidden_layers {
        let part =
            |name: &str, shape: &[usize]| find(&format!("model.layers.{layer}.{name}"), shape);
        let ([gate, up], down) = if config.has_shared_mlp() {
            let both = part("shared_mlp.input_linear", &[2 * inner, hidden])?;
            (both.halves(), "shared_mlp.output_linear")
        } else {
            let gate = part("mlp.gate_proj", &[inner, hidden])?;
            let up = part("mlp.up_proj", &[inner, hidden])?;
            ([gate, up], "mlp.down_proj")
        };
        for (from, to) in [
            (part("input_layernorm", &[hidden])?, "attn_norm"),
            (part("self_attn.q_proj", &[hidden, hidden])?, "attn_q"),
            (part("self_attn.k_proj", &[keys, hidden])?, "attn_k"),
            (part("self_attn.v_proj", &[keys, hidden])?, "attn_v"),
            (part("self_attn.o_proj", &[hidden, hidden])?, "attn_output"),
            (part("post_attention_layernorm", &[hidden])?, "ffn_norm"),
            (gate, "ffn_gate"),
            (up, "ffn_up"),
            (part(down, &[hidden, inner])?, "ffn_down"),
        ] {
            add(from, &format!("blk.{layer}.{to}"));
        }
    }
    Ok(conversions)
}
