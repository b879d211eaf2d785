//! NaN and infinity come out of an einsum as plain arithmetic gives them, on every route.

use tensor_ops::{Complex32, Complex64, Element, Tensor, bf16, f16};

use crate::Target;

crate::on_every_target!(
    one_operand_keeps_each_part_apart,
    only_a_zero_beta_skips_a_read,
    a_real_product_spreads_them_no_further_than_its_sums,
);

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;

/// The large one is odd, so that tiles overhang it.
const SIDES: [usize; 2] = [3, 131];

/// Ones, except for the first elements of the diagonal.
fn matrix<T: Element>(target: &Target, side: usize, diagonal: &[Complex64]) -> Tensor<T> {
    let element = |at: &[usize]| diagonal.get(at[0]).filter(|_| at[0] == at[1]).copied();
    let element = |at: &[usize]| T::from_complex(element(at).unwrap_or(Complex64::ONE));
    Tensor::from_fn(&target.device, [side; 2], element).unwrap()
}

/// `alpha · einsum + beta · old`, both at once and from a plan.
fn scaled<T: Element>(
    target: &Target,
    expression: &str,
    operands: &[&Tensor<T>],
    factors: [f64; 2],
    old: Complex64,
) -> [Vec<Complex64>; 2] {
    let einsum = target.einsum(expression);
    let shape = einsum.run(operands).unwrap().shape().to_vec();
    let [mut eager, mut planned] = [(); 2].map(|()| target.filled(&shape, T::from_complex(old)));
    let [alpha, beta] = factors.map(|factor| T::Scalar::from_complex(factor.into()));
    einsum
        .run_scaled_into(alpha, operands, beta, &mut eager)
        .unwrap();
    let mut plan = einsum.plan(operands).unwrap();
    plan.run_scaled_into(alpha, operands, beta, &mut planned)
        .unwrap();
    [eager, planned].map(|out| {
        out.to_vec()
            .unwrap()
            .into_iter()
            .map(T::to_complex)
            .collect()
    })
}

#[track_caller]
fn assert_same<T: Element>(
    found: [Vec<Complex64>; 2],
    right: impl Fn(usize) -> Complex64,
    case: &str,
) {
    let same = |x: f64, y: f64| x == y || (x.is_nan() && y.is_nan());
    for (way, values) in ["eager", "planned"].iter().zip(found) {
        for (at, z) in values.into_iter().enumerate() {
            let w = T::from_complex(right(at)).to_complex();
            let dtype = T::DTYPE;
            assert!(
                same(z.re, w.re) && same(z.im, w.im),
                "{way} {case} in {dtype}: element {at} is {z}, not {w}"
            );
        }
    }
}

fn one_operand_keeps_each_part_apart(target: &Target) {
    fn check<T: Element>(target: &Target, side: usize) {
        let diagonal = [
            Complex64::new(INF, 0.0),
            Complex64::new(2.0, 1.0),
            Complex64::new(3.0, -INF),
        ];
        let a = matrix::<T>(target, side, &diagonal);
        let on_diagonal = |i: usize| diagonal.get(i).copied().unwrap_or(Complex64::ONE);
        let element = |at: usize| {
            if at / side == at % side {
                on_diagonal(at / side)
            } else {
                Complex64::ONE
            }
        };
        let row_sum = |i| on_diagonal(i) + (side - 1) as f64;
        let total = |_| Complex64::new(INF, -INF);
        let cases: [(&str, &dyn Fn(usize) -> Complex64); 6] = [
            ("ij->ji", &element),
            ("ii->i", &on_diagonal),
            ("ij->i", &row_sum),
            ("ij->j", &row_sum),
            ("ii->", &total),
            ("ij->", &total),
        ];
        for (expression, plain) in cases {
            for (factors, old) in [
                ([1.0, 0.0], NAN),
                ([-2.0, 0.0], NAN),
                ([1.0, 1.0], INF),
                ([0.0, 2.0], 1.0),
            ] {
                let kept = if factors[1] == 0.0 {
                    0.0
                } else {
                    factors[1] * old
                };
                let found = scaled(target, expression, &[&a], factors, old.into());
                let case = format!("{expression} of side {side} with {factors:?}");
                assert_same::<T>(found, |at| plain(at) * factors[0] + kept, &case);
            }
        }
    }
    for side in SIDES {
        check::<f32>(target, side);
        check::<Complex32>(target, side);
        check::<Complex64>(target, side);
    }
}

fn only_a_zero_beta_skips_a_read(target: &Target) {
    fn check<T: Element>(target: &Target, side: usize) {
        let (a, ones) = (
            matrix::<T>(target, side, &[NAN.into(), INF.into()]),
            matrix(target, side, &[]),
        );
        for (expression, operands) in [
            ("ij,jk->ik", &[&a, &ones][..]),
            ("ij,jk,kl->il", &[&a, &ones, &ones]),
        ] {
            for (beta, old, rest) in [(0.0, NAN, 0.0), (2.0, 3.0, 6.0)] {
                for values in scaled(target, expression, operands, [0.0, beta], old.into()) {
                    let (spoilt, others) = values.split_at(2 * side);
                    let right = spoilt.iter().all(|z| z.is_nan())
                        && others.iter().all(|&z| z == rest.into());
                    assert!(
                        right,
                        "{expression} of side {side} in {} with beta {beta}",
                        T::DTYPE
                    );
                }
            }
        }
    }
    for side in SIDES {
        check::<bf16>(target, side);
        check::<f32>(target, side);
        check::<f64>(target, side);
        check::<Complex64>(target, side);
    }
}

fn a_real_product_spreads_them_no_further_than_its_sums(target: &Target) {
    fn check<T: Element>(target: &Target, side: usize) {
        let (left, right) = ([INF, NAN], [0.0, 1.0, -INF]);
        let [a, b] = [&left[..], &right].map(|diagonal| {
            matrix::<T>(
                target,
                side,
                &Vec::from_iter(diagonal.iter().map(Complex64::from)),
            )
        });
        let at =
            |diagonal: &[f64], i: usize, j| *diagonal.get(i).filter(|_| i == j).unwrap_or(&1.0);
        let term = |i, j, k| at(&left, i, j) * at(&right, j, k);
        // Past the first three, every term of a sum is 1.
        let product = |i, k| (0..3).map(|j| term(i, j, k)).sum::<f64>() + (side - 3) as f64;
        let cases: [(&str, &dyn Fn(usize) -> f64); 3] = [
            ("ij,jk->ik", &|n| product(n / side, n % side)),
            ("ij,ji->i", &|i| product(i, i)),
            ("ij,ij->ij", &|n| {
                at(&left, n / side, n % side) * at(&right, n / side, n % side)
            }),
        ];
        for (expression, plain) in cases {
            let found = scaled(target, expression, &[&a, &b], [1.0, 0.0], NAN.into());
            assert_same::<T>(
                found,
                |n| plain(n).into(),
                &format!("{expression} of side {side}"),
            );
        }
    }
    for side in SIDES {
        check::<f16>(target, side);
        check::<f32>(target, side);
        check::<f64>(target, side);
    }
}
