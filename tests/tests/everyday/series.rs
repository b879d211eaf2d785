//! Random numbers and ranges.

use tensor_ops::{Complex32, Complex64, Device, Element, Result, Tensor, bf16, f16, norm};

use crate::{assert_refused, distance};

crate::on_every_device!(
    a_seed_keeps_its_values,
    every_type_draws_what_the_cpu_does,
    draws_have_their_moments,
    ranges_agree_with_numpy
);

/// These are the values of the first release.
fn a_seed_keeps_its_values(device: &Device) -> Result<()> {
    let uniform = Tensor::<f64>::random_uniform(device, [2], 7)?.to_vec()?;
    assert_eq!(uniform, [0.030317360865101395, 0.14264215670077263]);
    let normal = Tensor::<f64>::random_normal(device, [], 7)?.item()?;
    assert!((normal + 0.08710714903406623).abs() < 1e-16, "{normal}");
    Ok(())
}

fn every_type_draws_what_the_cpu_does(device: &Device) -> Result<()> {
    fn check<T: Element>(device: &Device, epsilon: f64) -> Result<()> {
        let (cpu, seed) = (Device::cpu(), u64::MAX - 5);
        let all = Tensor::<T>::random_uniform(&cpu, [70_001], seed)?.to_vec()?;
        for len in [0, 1, 5, 1023, 70_001] {
            let uniform = Tensor::<T>::random_uniform(device, [len], seed)?;
            assert_eq!(uniform.to_vec()?, all[..len]);
            let own = Tensor::<T>::random_normal(device, [len], seed)?;
            let gap = distance(own, Tensor::random_normal(&cpu, [len], seed)?)?;
            // The CPU rounds an angle of up to 2π by 3 ε, and the radius reaches 5.
            assert!(gap <= 16.0 * epsilon, "{} is off by {gap}", T::DTYPE);
        }
        Ok(())
    }
    check::<f16>(device, f16::EPSILON.into())?;
    check::<bf16>(device, bf16::EPSILON.into())?;
    check::<f32>(device, f32::EPSILON.into())?;
    check::<Complex32>(device, f32::EPSILON.into())?;
    check::<f64>(device, f64::EPSILON)?;
    check::<Complex64>(device, f64::EPSILON)
}

fn draws_have_their_moments(device: &Device) -> Result<()> {
    let draw = |seed| Tensor::<Complex64>::random_normal(device, [10_000], seed);
    assert_ne!(draw(1)?.to_vec()?, draw(2)?.to_vec()?);
    assert!((norm(draw(1)?)?.item()? - 100.0).abs() < 2.0);
    let real = Tensor::<f64>::random_normal(device, [10_000], 1)?;
    assert!((norm(real)?.item()? - 100.0).abs() < 3.0);
    let uniform = Tensor::<f64>::random_uniform(device, [10_000], 1)?;
    assert!((uniform.mean(..)?.item()? - 0.5).abs() < 0.012);
    Ok(())
}

fn ranges_agree_with_numpy(device: &Device) -> Result<()> {
    let arange = |start, stop, step| Tensor::<f64>::arange(device, start, stop, step)?.to_vec();
    assert_eq!(arange(0.0, 1.0, 0.25)?, [0.0, 0.25, 0.5, 0.75]);
    assert_eq!(arange(3.0, 0.5, -1.0)?, [3.0, 2.0, 1.0]);
    assert_eq!(arange(3.0, 3.0, 1.0)?, [0.0; 0]);
    assert_eq!(arange(3.0, 0.0, 1.0)?, [0.0; 0]);
    assert_eq!(arange(0.0, 1e-300, 1e300)?, [0.0]);
    assert_eq!(arange(-1e308, 1.5e308, 1e308)?, [-1e308, 0.0, 1e308]);
    let long = arange(0.0, 100_000.0, 1.0)?;
    assert!(long.into_iter().eq((0..100_000).map(f64::from)));
    assert_refused(arange(0.0, 1.0, 0.0), "other than zero");
    assert_refused(arange(0.0, f64::INFINITY, 1.0), "finite ends");
    assert!(arange(0.0, 1e300, 1.0).is_err());

    let linspace = |start, stop, len| Tensor::<f64>::linspace(device, start, stop, len)?.to_vec();
    assert_eq!(linspace(1.0, 0.0, 5)?, [1.0, 0.75, 0.5, 0.25, 0.0]);
    assert_eq!(linspace(0.0, 0.7, 50)?[49], 0.7);
    assert_eq!(linspace(2.0, 9.0, 1)?, [2.0]);
    assert_eq!(linspace(2.0, 9.0, 0)?, [0.0; 0]);
    assert_eq!(linspace(-1e308, 1e308, 3)?, [-1e308, 0.0, 1e308]);
    assert_refused(linspace(f64::NAN, 1.0, 2), "finite ends");
    Ok(())
}
