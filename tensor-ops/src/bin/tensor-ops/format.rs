//! What the name of an output file says about its format.

use std::path::Path;

/// Suffixes that promise a format which the command does not write.
const FOREIGN: &str = "7z arrow avro bmp br bz2 csv eps feather fits gguf gif h5 hb hdf hdf5 htm html \
    jld jld2 jpeg jpg json jsonl lz4 lzma mat md nc ods onnx orc parquet pdf pickle pkl png ps pt pth \
    rar rb rda rdata rds safetensors tar tex tgz tif tiff tns toml tsv txt webp xls xlsx xml xz yaml \
    yml zarr zip zst";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Npy,
    Npz,
    MatrixMarket,
    Svg,
    Foreign,
}

impl Format {
    /// The format, if the name has a known suffix, and whether gzip comes on top of it.
    pub(crate) fn of(path: &Path) -> (Option<Self>, bool) {
        let name = path.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_ascii_lowercase();
        let inner = name.strip_suffix(".gz").or(name.strip_suffix(".gzip"));
        let format = match inner
            .unwrap_or(&name)
            .rsplit_once('.')
            .unwrap_or_default()
            .1
        {
            "npy" => Some(Self::Npy),
            "npz" if inner.is_none() => Some(Self::Npz),
            "mtx" | "mm" => Some(Self::MatrixMarket),
            "svg" => Some(Self::Svg),
            "svgz" if inner.is_none() => return (Some(Self::Svg), true),
            "npz" | "svgz" | "gz" => Some(Self::Foreign),
            other => (FOREIGN.split(' ').any(|known| known == other)).then_some(Self::Foreign),
        };
        (format, inner.is_some())
    }
}
