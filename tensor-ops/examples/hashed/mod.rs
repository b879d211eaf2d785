//! Data that any language can make again.

use tensor_ops::{Device, Result, Tensor};

/// A matrix of hashed values between `-scale` and `scale`.
pub(crate) fn hashed(
    device: &Device,
    shape: [usize; 2],
    seed: usize,
    scale: f64,
) -> Result<Tensor<f32>> {
    let places = Tensor::<i64>::arange(device, 0.0, (shape[0] * shape[1]) as f64, 1.0)?;
    let mut x = (&places + seed as i64 * 10_000_019) & 0xffff_ffff;
    for _ in 0..2 {
        x = ((x.clone() ^ (x >> 16)) * 0x45d_9f3b) & 0xffff_ffff;
    }
    (((x >> 8).cast::<f32>() / 8_388_608.0 - 1.0) * scale)
        .eval()?
        .reshape(shape)
}
