//! A transformer that decodes 64 tokens greedily, with a key-value cache that grows at each one.
//!
//! `cargo run --release --example decode [DEVICE] [LAYERS] [WIDTH] [VOCABULARY]`

mod hashed;

use std::time::Instant;

use hashed::hashed as weight;
use tensor_ops::{Device, Einsum, Result, Tensor, concatenate, einsum};

/// Gives a checksum of the tokens, and the seconds that making the weights took.
pub(crate) fn decode(
    device: &Device,
    layers: usize,
    d: usize,
    vocabulary: usize,
) -> Result<(usize, f64)> {
    let (start, heads, scale) = (Instant::now(), d / 64, (3.0 / d as f64).sqrt());
    let embed = weight(device, [vocabulary, d], 1, 1.0)?;
    let place = weight(device, [64, d], 2, 1.0)?;
    let head = weight(device, [vocabulary, d], 3, scale)?;
    let (mut blocks, mut cache) = (Vec::new(), Vec::new());
    for seed in (1..=layers).map(|layer| 4 * layer) {
        blocks.push([
            weight(device, [3 * d, d], seed, scale)?,
            weight(device, [d, d], seed + 1, scale)?,
            weight(device, [4 * d, d], seed + 2, scale)?,
            weight(device, [d, 4 * d], seed + 3, scale / 2.0)?,
        ]);
        // Keys and values, by head and token.
        cache.push(Tensor::zeros(device, [2, heads, 0, 64])?);
    }
    device.synchronize()?;
    let setup = start.elapsed().as_secs_f64();

    let (times, mut token, mut check) = (Einsum::new("ij,j->i")?, 1, 0);
    for t in 0..64 {
        let mut x = (embed.select(0, token)? + place.select(0, t)?).eval()?;
        for ([wqkv, wo, up, down], kv) in blocks.iter().zip(&mut cache) {
            let qkv = times
                .run([wqkv, &x.layer_norm(0, 1e-5)?])?
                .reshape([3, heads, 1, 64])?;
            *kv = concatenate((&*kv, qkv.slice(0, 1.., 1)?), 2)?;
            let scores = einsum("hqd,htd->ht", (qkv.select(0, 0)?, kv.select(0, 0)?))?;
            let weights = (scores / 8.0).eval()?.softmax(1)?;
            let mixed = einsum("ht,htd->hd", (&weights, kv.select(0, 1)?))?;
            times.run_scaled_into(1.0, [wo, &mixed.reshape([d])?], 1.0, &mut x)?;
            let h = times.run([up, &x.layer_norm(0, 1e-5)?])?;
            times.run_scaled_into(1.0, [down, &h.gelu_tanh().eval()?], 1.0, &mut x)?;
        }
        token = head.matmul(x.layer_norm(0, 1e-5)?)?.argmax(0)?.item()? as usize;
        check += (t + 1) * token;
    }
    Ok((check, setup))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |place, default: &str| std::env::args().nth(place).unwrap_or(default.into());
    let device: Device = argument(1, "auto").parse()?;
    let (layers, width) = (argument(2, "2").parse()?, argument(3, "128").parse()?);
    let start = Instant::now();
    let (check, setup) = decode(&device, layers, width, argument(4, "1000").parse()?)?;
    println!(
        "decode seconds={:.3} check={check}",
        start.elapsed().as_secs_f64()
    );
    eprintln!(
        "setup={setup:.3} compiling={:.3}",
        device.compile_statistics().waited.as_secs_f64()
    );
    Ok(())
}
