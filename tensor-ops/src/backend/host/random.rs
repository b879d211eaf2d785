//! Seeded random numbers. They are drawn on the host, so every device gets the same.
//!
//! Users rely on the values of a seed, so the generator is named: rand's default may change.

use rand::rngs::ChaCha12Rng;
use rand::{RngExt, SeedableRng};

use crate::ir::Distribution;
use crate::{Complex64, Element};

impl Distribution {
    pub(crate) fn sampler<T: Element>(self, seed: u64) -> impl FnMut() -> T {
        let mut random = ChaCha12Rng::seed_from_u64(seed);
        let power = if T::DTYPE.is_complex() { 1.0 } else { 2.0 };
        move || {
            let [x, y]: [f64; 2] = random.random();
            T::from_complex(match self {
                Self::Uniform => Complex64::new(x, y),
                Self::Normal => {
                    let radius = (-power * (1.0 - x).ln()).sqrt();
                    Complex64::from_polar(radius, std::f64::consts::TAU * y)
                }
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_keeps_its_values() {
        let mut uniform = Distribution::Uniform.sampler::<f64>(7);
        assert_eq!(
            [uniform(), uniform()],
            [0.030317360865101395, 0.14264215670077263]
        );
        let normal = Distribution::Normal.sampler::<f64>(7)();
        assert!((normal + 0.08710714903406623).abs() < 1e-14, "{normal}");
    }
}
