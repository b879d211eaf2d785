//! Decompositions, which run on the host whichever device holds their operands.

mod decompose;
mod dense;
mod factor;
