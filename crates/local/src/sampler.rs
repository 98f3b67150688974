//! Picks the next token from a model's scores.

use candle_core::{Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use toolmill_provider::Sampling;

/// The likeliest token or, with a temperature, a random one among the likeliest `top_p` of them.
pub fn sample(scores: &Tensor, sampling: &Sampling) -> Result<u32> {
    let Some(temperature) = sampling.temperature.filter(|&degrees| degrees >= 1e-7) else {
        return scores.argmax(0)?.to_scalar();
    };
    let chances: Vec<f32> = softmax_last_dim(&(scores / temperature)?)?.to_vec1()?;
    let random = f64::from(getrandom::u32().unwrap_or_default()) / f64::from(u32::MAX);
    let top_p = sampling.top_p.filter(|&share| share > 0.0);
    Ok(draw(&chances, top_p.unwrap_or(1.0), random))
}

/// The token that `random`, from 0 to 1, falls on among the fewest whose `chances` reach `top_p`.
fn draw(chances: &[f32], top_p: f64, random: f64) -> u32 {
    let mut ranked: Vec<(u32, f32)> = (0..).zip(chances.iter().copied()).collect();
    ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let mut total = 0.0;
    let mut running_totals = Vec::new();
    for (token, chance) in ranked {
        total += f64::from(chance);
        running_totals.push((token, total));
        if total >= top_p {
            break;
        }
    }
    let drawn = running_totals
        .iter()
        .find(|(_, sum)| *sum >= random * total);
    drawn.map_or(0, |(token, _)| *token)
}

#[cfg(test)]
mod tests {
    use super::draw;

    #[test]
    fn a_draw_follows_the_chances_within_top_p() {
        let drawn = |top_p| [0.0, 0.6, 0.8, 1.0].map(|at| draw(&[0.25, 0.625, 0.125], top_p, at));
        assert_eq!(drawn(1.0), [1, 1, 0, 2]);
        assert_eq!(drawn(0.7), [1, 1, 0, 0]);
        assert_eq!(drawn(0.01), [1; 4]);
    }
}
