//! Plain calls wait for no compiler, and give the same bits whatever has been compiled.

use std::env;
use std::hash::{DefaultHasher, Hasher};
use std::process::Command;
use std::time::Duration;

use tensor_ops::{
    Complex32, Device, Einsum, Element, Lanczos, Result, SparseMatrix, Tensor, bf16, einsum, norm,
};

crate::on_every_device!(heavy_ten_thousand_shapes_stay_cached);

fn heavy_ten_thousand_shapes_stay_cached(device: &Device) -> Result<()> {
    let all = Tensor::<f32>::full(device, [100, 100], 1.0)?;
    let before = device.cache_statistics();
    for _ in 0..2 {
        for shape in 0..10_000 {
            let part = all
                .slice(0, ..=shape / 100, 1)?
                .slice(1, ..=shape % 100, 1)?;
            einsum("ij,j->i", (part.clone(), part.select(0, 0)?))?;
        }
    }
    let after = device.cache_statistics();
    // Other tests share the CPU's cache, and add to its misses.
    assert!(after.hits - before.hits >= 10_000, "{after:?}");
    assert_eq!(after.evictions, 0);
    Ok(())
}

/// Counters belong to a card, so a test that reads them needs a process of its own. This runs the
/// current test again with these variables, and gives what it printed.
fn alone(variables: &[(&str, &str)]) -> String {
    let mut child = Command::new(env::current_exe().unwrap());
    child.arg(std::thread::current().name().unwrap());
    child.args(["--exact", "--ignored", "--nocapture"]);
    let output = child.env(CHILD, "1").envs(variables.iter().copied());
    let output = output.output().unwrap();
    assert!(output.status.success(), "with {variables:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

const CHILD: &str = "PLAIN_CALLS_CHILD";

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_compiles_do_not_grow_with_the_shapes() -> Result<()> {
    if env::var_os(CHILD).is_none() {
        assert!(alone(&[("TENSOR_OPS_CACHE", "off")]).contains("1 passed"));
        return Ok(());
    }
    let device = Device::cuda(0)?;
    let dense = |n: usize| {
        let x = Tensor::<f64>::random_normal(&device, [n, n + 1], 1)?;
        let e = (&x - x.max_keep(1)?).exp();
        let softmax = (e.clone() / e.sum_keep(1)?).eval()?;
        let unit = (&softmax / norm(&softmax)?).cast::<f32>().eval()?;
        assert!((norm(unit)?.item()? - 1.0).abs() < 1e-5);
        let gram = einsum("ik,jk->ij", [&x, &x])?;
        let start = Tensor::linspace(&device, 1.0, 2.0, n)?;
        Lanczos::new(&gram)
            .max_iterations(4)
            .lowest(&start)
            .map(drop)
    };
    (3..120).try_for_each(dense)?;
    let counts = device.compile_statistics();
    assert_eq!(counts.compiles, 0);
    assert!((1..20).contains(&counts.shipped), "{counts:?}");
    assert!(counts.waited > Duration::ZERO);

    let twice = SparseMatrix::from_triplets(&device, [9, 9], (0..9).map(|i| (i, i, 2.0)))?;
    for width in (33..133).step_by(2) {
        let x = Tensor::<f64>::full(&device, [9, width], 1.0)?;
        let product = einsum("ij,jk->ik", (&twice, &x))?;
        assert_eq!(product.to_vec()?, vec![2.0; 9 * width]);
    }
    assert_eq!(device.compile_statistics().compiles, 1);
    Ok(())
}

/// Repeats calls until their kernels are swapped, and adds their unchanging bits to `digest`.
fn repeat<T: Element>(device: &Device, digest: &mut DefaultHasher) -> Result<()> {
    let random = |shape: &[usize], seed| Tensor::<T>::random_normal(device, shape, seed);
    let (a, b) = (random(&[96, 72, 640], 1)?, random(&[24, 72], 2)?);
    let calls: [&dyn Fn() -> Result<Tensor<T>>; 4] = [
        &|| einsum("abc,db->dca", [&a, &b]),
        &|| a.permute([2, 0, 1])?.to_tensor(),
        &|| ((&a * 0.3).exp() * a.sin() + &a / (&a * &a + 2.0)).eval(),
        &|| (&a * &a).sum(1),
    ];
    let bits = |call: &dyn Fn() -> Result<Tensor<T>>| -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&call()?.to_vec()?).to_vec())
    };
    for (index, call) in calls.into_iter().enumerate() {
        let first = bits(call)?;
        (0..1000).try_for_each(|_| call().map(drop))?;
        device.finish_compiles();
        assert!(bits(call)? == first, "call {index} in {}", T::DTYPE);
        digest.write(&first);
    }
    if T::DTYPE == f64::DTYPE {
        // The next process finds this winner in the cache folder.
        let tuned = Einsum::new("abc,db->dca")?.tune_for(Duration::from_millis(500));
        tuned.plan([&a, &b])?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_heavy_bits_depend_on_no_swap_cache_core_or_compiler() -> Result<()> {
    if env::var_os(CHILD).is_some() {
        let (device, mut digest) = (Device::cuda(0)?, DefaultHasher::new());
        repeat::<f32>(&device, &mut digest)?;
        repeat::<bf16>(&device, &mut digest)?;
        repeat::<Complex32>(&device, &mut digest)?;
        repeat::<f64>(&device, &mut digest)?;
        let swaps = device.compile_statistics().in_background;
        println!("\ndigest {} after {swaps}", digest.finish());
        return Ok(());
    }
    let folder = tempfile::tempdir().unwrap();
    let cache = folder.path().join("cache");
    let cache = ("TENSOR_OPS_CACHE", cache.to_str().unwrap());
    let run = |variables: &[(&str, &str)]| {
        let printed = alone(variables);
        let line = printed
            .lines()
            .find_map(|line| line.strip_prefix("digest "));
        let (digest, swaps) = line.unwrap().split_once(" after ").unwrap();
        (digest.to_owned(), swaps.parse::<u64>().unwrap())
    };
    let (digest, swaps) = run(&[cache]);
    assert!(swaps >= 4, "only {swaps} kernels were swapped");
    let unswapped = (digest, 0);
    assert_eq!(run(&[cache, ("RAYON_NUM_THREADS", "1")]), unswapped);
    assert_eq!(run(&[cache, ("NVRTC_LIBRARY", "/nonexistent")]), unswapped);
    Ok(())
}
