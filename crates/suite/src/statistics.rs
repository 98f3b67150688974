//! How far pass rates can be trusted.

use std::collections::BTreeMap;

/// For each k, the chance that k runs of a case all pass, as the mean over the cases with that many
/// runs. Each case is `(runs, passes)`. It is empty if no case ran twice.
pub fn pass_k(cases: impl Iterator<Item = (u32, u32)>) -> BTreeMap<u32, f64> {
    let mut sums = BTreeMap::<u32, (f64, f64)>::new();
    for (runs, passes) in cases {
        // This is C(passes, k) / C(runs, k), built up one factor at a time.
        let mut chance = 1.0;
        for k in 1..=runs {
            chance *= f64::from(passes.saturating_sub(k - 1)) / f64::from(runs - (k - 1));
            let (sum, count) = sums.entry(k).or_default();
            (*sum, *count) = (*sum + chance, *count + 1.0);
        }
    }
    let has_repeats = sums.len() > 1;
    let means = sums.into_iter().map(|(k, (sum, count))| (k, sum / count));
    means.filter(|_| has_repeats).collect()
}

/// A 95% interval for the mean of the cases' pass `rates`.
///
/// The repeats of one case are not independent, so each case counts once. This is Wilson's score
/// interval, which holds for few cases and for rates near 0 or 1. It takes each rate to vary as
/// much as a single pass or fail would, and so errs on the wide side.
pub fn interval_over_cases(rates: &[f64]) -> [f64; 2] {
    const Z: f64 = 1.959_964;
    if rates.is_empty() {
        return [0.0, 1.0];
    }
    let (passes, runs) = (rates.iter().sum::<f64>(), rates.len() as f64);
    let centre = passes + Z * Z / 2.0;
    let reach = Z * (passes * (runs - passes) / runs + Z * Z / 4.0).sqrt();
    [centre - reach, centre + reach].map(|bound| (bound / (runs + Z * Z)).clamp(0.0, 1.0))
}

/// The two-sided p-value of an exact test that two sides are equally good on these cases.
///
/// Each case is `(runs of each side, passes of the first, passes of the second)`. If the sides do
/// not differ, a case's passes fall to them at random, so the first side's total is a sum of
/// hypergeometric draws. Keeping cases apart stops easy and hard ones from hiding a difference.
pub fn chance_of_difference(cases: &[(u32, u32, u32)]) -> f64 {
    let mut odds = vec![1.0];
    let mut observed = 0;
    for &(runs, first, second) in cases {
        let passes = first + second;
        let least = passes.saturating_sub(runs);
        odds = convolve(&odds, &hypergeometric(runs, passes, least));
        observed += (first - least) as usize;
    }
    // The distribution is symmetric.
    let tail = observed.min(odds.len() - 1 - observed);
    (2.0 * odds[..=tail].iter().sum::<f64>()).min(1.0)
}

/// The odds that the first side has `least`, `least + 1` and so on of a case's `passes`.
fn hypergeometric(runs: u32, passes: u32, least: u32) -> Vec<f64> {
    let ln_choose = |n: u32, k: u32| {
        (1..=k)
            .map(|i| (f64::from(n - k + i) / f64::from(i)).ln())
            .sum::<f64>()
    };
    let all = ln_choose(2 * runs, passes);
    let ways = |own: u32| (ln_choose(runs, own) + ln_choose(runs, passes - own) - all).exp();
    (least..=passes.min(runs)).map(ways).collect()
}

fn convolve(a: &[f64], b: &[f64]) -> Vec<f64> {
    let mut sum = vec![0.0; a.len() + b.len() - 1];
    for (i, x) in a.iter().enumerate() {
        b.iter().enumerate().for_each(|(j, y)| sum[i + j] += x * y);
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_match_the_formula_worked_by_hand() {
        let rounded =
            |rate| interval_over_cases(&[rate; 10]).map(|bound| (bound * 1e4).round() / 1e4);
        assert_eq!(rounded(0.8), [0.4902, 0.9433]);
        assert_eq!(rounded(0.0), [0.0, 0.2775]);
    }

    #[test]
    fn one_case_gives_fishers_exact_test_and_single_runs_give_the_sign_test() {
        for (cases, expected) in [
            (vec![(4, 3, 1)], 34.0 / 70.0),
            (vec![(5, 5, 0)], 2.0 / 252.0),
            (vec![(1, 0, 1); 6], 2.0 / 64.0),
            (vec![(10, 10, 10), (10, 0, 0)], 1.0),
        ] {
            assert!(
                (chance_of_difference(&cases) - expected).abs() < 1e-12,
                "{cases:?}"
            );
        }
    }
}
