//! The engine's arithmetic, beside the plainest form of the same network.
//!
//! The reference follows the weights' own layout, keeps no cache and quantises nothing. Every weight
//! is exact in 8 bits, so both must choose the same tokens.

use serde_json::json;

use crate::tiny_model::{self, Tensor};

const HIDDEN: usize = 64;
const INNER: usize = 96;
const LAYERS: usize = 2;
const HEAD: usize = 16;
const QUERIES_PER_KEY: usize = 2;
const VOCABULARY: usize = 258;
const ROPE_BASE: f64 = 100.0;
const EMBEDDING_SCALE: f64 = 3.0;
const ATTENTION_SCALE: f64 = 0.03;
const RESIDUAL_SCALE: f64 = 0.1;

type Vector = Vec<f64>;

struct Reference(Vec<Tensor>);

impl Reference {
    fn new() -> Self {
        let mut shapes = vec![
            ("model.embed_tokens".to_owned(), vec![VOCABULARY, HIDDEN]),
            ("model.norm".to_owned(), vec![HIDDEN]),
            ("lm_head".to_owned(), vec![VOCABULARY, HIDDEN]),
        ];
        for layer in 0..LAYERS {
            let parts = [
                ("input_layernorm", vec![HIDDEN]),
                ("post_attention_layernorm", vec![HIDDEN]),
                ("self_attn.q_proj", vec![HIDDEN, HIDDEN]),
                ("self_attn.k_proj", vec![HIDDEN / QUERIES_PER_KEY, HIDDEN]),
                ("self_attn.v_proj", vec![HIDDEN / QUERIES_PER_KEY, HIDDEN]),
                ("self_attn.o_proj", vec![HIDDEN, HIDDEN]),
                ("shared_mlp.input_linear", vec![2 * INNER, HIDDEN]),
                ("shared_mlp.output_linear", vec![HIDDEN, INNER]),
            ];
            shapes
                .extend(parts.map(|(part, shape)| (format!("model.layers.{layer}.{part}"), shape)));
        }
        let mut state = 7_u32;
        let mut weight = |index: usize| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            // The largest weight of each block of 32 makes the block's scale exact.
            let steps = if index.is_multiple_of(32) {
                254 * (state >> 31)
            } else {
                (state >> 16) % 255
            };
            (steps as f32 - 127.0) / 128.0
        };
        let tensors = shapes.into_iter().map(|(name, shape)| {
            let mut values = Vec::from_iter((0..shape.iter().product()).map(&mut weight));
            if name == "lm_head" {
                // Only the tokens of printable ASCII score, so that a reply shows each of them.
                values[..2 * HIDDEN].fill(0.0);
                values[96 * HIDDEN..].fill(0.0);
            }
            (name, shape, values)
        });
        Self(tensors.collect())
    }

    fn weights(&self, name: &str) -> Vector {
        let (.., values) = self.0.iter().find(|it| it.0 == name).unwrap();
        values.iter().copied().map(f64::from).collect()
    }

    fn multiplied(&self, name: &str, inputs: &[Vector]) -> Vec<Vector> {
        let weights = self.weights(name);
        let product = |input: &Vector| {
            weights
                .chunks(input.len())
                .map(|row| dot(row, input))
                .collect()
        };
        inputs.iter().map(product).collect()
    }

    fn normalised(&self, name: &str, inputs: &[Vector]) -> Vec<Vector> {
        let weights = self.weights(name);
        let normalise = |input: &Vector| {
            let size = (dot(input, input) / HIDDEN as f64 + 1e-5).sqrt();
            input
                .iter()
                .zip(&weights)
                .map(|(x, w)| x / size * w)
                .collect()
        };
        inputs.iter().map(normalise).collect()
    }

    /// The likeliest token after each of `tokens`.
    fn predictions(&self, tokens: &[usize]) -> Vec<usize> {
        let table = self.weights("model.embed_tokens");
        let row = |token: &usize| {
            table[token * HIDDEN..][..HIDDEN]
                .iter()
                .map(|it| it * EMBEDDING_SCALE)
                .collect()
        };
        let mut states: Vec<Vector> = tokens.iter().map(row).collect();
        for layer in 0..LAYERS {
            let name = |part: &str| format!("model.layers.{layer}.{part}");
            let inputs = self.normalised(&name("input_layernorm"), &states);
            let [queries, keys, values] = ["q", "k", "v"]
                .map(|it| self.multiplied(&name(&format!("self_attn.{it}_proj")), &inputs));
            let attended = attention(&rotated(queries), &rotated(keys), &values);
            add(
                &mut states,
                self.multiplied(&name("self_attn.o_proj"), &attended),
            );

            let inputs = self.normalised(&name("post_attention_layernorm"), &states);
            let gated = |both: &Vector| {
                let (gates, ups) = both.split_at(INNER);
                gates
                    .iter()
                    .zip(ups)
                    .map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up)
                    .collect()
            };
            let inner = self.multiplied(&name("shared_mlp.input_linear"), &inputs);
            let inner: Vec<Vector> = inner.iter().map(gated).collect();
            add(
                &mut states,
                self.multiplied(&name("shared_mlp.output_linear"), &inner),
            );
        }
        let scores = self.multiplied("lm_head", &self.normalised("model.norm", &states));
        let best = |all: &Vector| {
            (0..VOCABULARY)
                .max_by(|a, b| all[*a].total_cmp(&all[*b]))
                .unwrap()
        };
        scores.iter().map(best).collect()
    }
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

fn add(states: &mut [Vector], changes: Vec<Vector>) {
    for (state, change) in states.iter_mut().flatten().zip(changes.concat()) {
        *state += change * RESIDUAL_SCALE;
    }
}

fn rotated(mut vectors: Vec<Vector>) -> Vec<Vector> {
    for (position, vector) in vectors.iter_mut().enumerate() {
        for head in vector.chunks_mut(HEAD) {
            let (front, back) = head.split_at_mut(HEAD / 2);
            for (pair, (x, y)) in front.iter_mut().zip(back).enumerate() {
                let angle = position as f64 / ROPE_BASE.powf(2.0 * pair as f64 / HEAD as f64);
                (*x, *y) = (
                    *x * angle.cos() - *y * angle.sin(),
                    *x * angle.sin() + *y * angle.cos(),
                );
            }
        }
    }
    vectors
}

fn attention(queries: &[Vector], keys: &[Vector], values: &[Vector]) -> Vec<Vector> {
    let mut attended = vec![Vec::new(); queries.len()];
    for (position, (query, output)) in queries.iter().zip(&mut attended).enumerate() {
        for (head, query) in query.chunks(HEAD).enumerate() {
            let start = head / QUERIES_PER_KEY * HEAD;
            let weight = |key: &Vector| (dot(query, &key[start..]) * ATTENTION_SCALE).exp();
            let weights: Vector = keys[..=position].iter().map(weight).collect();
            let total: f64 = weights.iter().sum();
            let mean = |at: usize| {
                weights
                    .iter()
                    .zip(values)
                    .map(|(w, value)| w * value[at] / total)
                    .sum::<f64>()
            };
            output.extend((start..start + HEAD).map(mean));
        }
    }
    attended
}

#[tokio::test]
async fn the_engine_writes_what_the_plain_network_predicts() {
    let reference = Reference::new();
    let tokenizer = tiny_model::tokenizer(&["<|im_start|>", "<|im_end|>"], &[]);
    let config = json!({
        "model_type": "granitemoehybrid", "position_embedding_type": "rope", "rope_theta": ROPE_BASE,
        "vocab_size": VOCABULARY, "hidden_size": HIDDEN, "num_hidden_layers": LAYERS,
        "intermediate_size": 32, "shared_intermediate_size": INNER, "rms_norm_eps": 1e-5,
        "num_attention_heads": HIDDEN / HEAD, "num_key_value_heads": HIDDEN / HEAD / QUERIES_PER_KEY,
        "max_position_embeddings": 1024, "embedding_multiplier": EMBEDDING_SCALE,
        "attention_multiplier": ATTENTION_SCALE, "residual_multiplier": RESIDUAL_SCALE,
    });
    let (_root, mut caller) = tiny_model::workspace_of(&config, &tokenizer, &reference.0);
    caller.system = "S".to_owned();
    caller.sampling.max_output_tokens = Some(40);
    // The prompt is read in two pieces, of which the second is too short for the matrix kernels.
    let question = "abcdefghij".repeat(10) + "?";
    let answer = caller.ask(&question).await.unwrap().message.content;

    let token = |letter: char| match letter {
        '⟨' => 0,
        '⟩' => 1,
        _ => tokenizer["model"]["vocab"][letter.to_string()]
            .as_u64()
            .unwrap() as usize,
    };
    let text = format!("⟨systemĊS⟩Ċ⟨userĊ{question}⟩Ċ⟨assistantĊ{answer}");
    let tokens = Vec::from_iter(text.chars().map(token));
    let start = tokens.len() - answer.len();
    assert_eq!((start, answer.len()), (131, 40));
    assert_eq!(
        reference.predictions(&tokens)[start - 1..tokens.len() - 1],
        tokens[start..]
    );
}
