//! The loops over the values of a formula's nodes. A node with one value has it at every point.

use super::Held;

pub(super) fn apply<'a, X: Copy, C>(
    values: &[X],
    results: &'a mut [C],
    function: impl Fn(X) -> C,
) -> &'a [C] {
    for (slot, &x) in results.iter_mut().zip(values) {
        *slot = function(x);
    }
    &results[..values.len()]
}

pub(super) fn combine<'a, C: Copy>(
    left: &[C],
    right: &[C],
    results: &'a mut [C],
    function: impl Fn(C, C) -> C,
) -> &'a [C] {
    match (left, right) {
        (&[x], _) => apply(right, results, |y| function(x, y)),
        (_, &[y]) => apply(left, results, |x| function(x, y)),
        _ => {
            for ((slot, &x), &y) in results.iter_mut().zip(left).zip(right) {
                *slot = function(x, y);
            }
            results
        }
    }
}

pub(super) fn select<'a, C: Held>(
    conditions: &[C],
    choices: [&'a [C]; 2],
    results: &'a mut [C],
) -> &'a [C] {
    if let [condition] = conditions {
        return choices[usize::from(*condition == C::default())];
    }
    for (at, (slot, condition)) in results.iter_mut().zip(conditions).enumerate() {
        let choice = choices[usize::from(*condition == C::default())];
        *slot = choice[at.min(choice.len() - 1)];
    }
    results
}
