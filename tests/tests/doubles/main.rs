//! Tests that run on the C doubles, and so need no GPU.

mod cusolver;
mod cusparse;
mod cutensor;
mod detection;
mod kernels;
mod programs;
mod runtime;
mod sparse_routes;
