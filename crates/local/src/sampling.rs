//! Chooses the next token from the scores of all.

use rten_simd::SimdOp;
use rten_vecmath::Softmax;
use toolmill_provider::Sampling;

/// The likeliest token or, with a temperature, one drawn from the likeliest that make up `top_p`.
pub fn choose(scores: &[f32], sampling: &Sampling) -> u32 {
    let Some(temperature) = sampling.temperature.filter(|it| *it > 1e-7) else {
        let best = (0..).zip(scores).max_by(|a, b| a.1.total_cmp(b.1));
        return best.map_or(0, |(token, _)| token);
    };
    let mut chances = Vec::from_iter(scores.iter().map(|score| score / temperature as f32));
    Softmax::new_mut(&mut chances).dispatch();
    let top_p = sampling.top_p.unwrap_or(1.0);
    let mut total = 0.0;
    let mut running_totals = Vec::new();
    for token in ranked(scores) {
        total += f64::from(chances[token as usize]);
        running_totals.push((token, total));
        if total >= top_p {
            break;
        }
    }
    let draw = total * f64::from(getrandom::u32().unwrap_or_default()) / f64::from(u32::MAX);
    let drawn = running_totals.iter().find(|(_, total)| *total >= draw);
    drawn.map_or(0, |(token, _)| *token)
}

/// Every token, the likeliest first.
pub fn ranked(scores: &[f32]) -> Vec<u32> {
    let mut tokens = Vec::from_iter(0..scores.len() as u32);
    tokens.sort_unstable_by(|a, b| scores[*b as usize].total_cmp(&scores[*a as usize]));
    tokens
}
