//! Tensors that are made from nothing: identity matrices, ranges and random numbers.

use super::fused::{Pass, fill};
use super::{Arguments, Op, Rules, View};
use crate::base::Scalar;
use crate::ir::{Phase, Program, Rule, Series, Step, Workload};
use crate::{DType, Error, Result};

#[derive(Clone, Debug, Hash)]
pub(crate) struct Generate {
    /// `None` gives an identity matrix. The scalars are the rule's. After a seed there may be one
    /// more: the number of earlier runs.
    rule: Option<Rule>,
    shape: Vec<usize>,
    dtype: DType,
}

/// An operation without inputs, and its scalars.
pub(crate) type Generator = (Op, Vec<Scalar>);

impl Generate {
    fn with(rule: Option<Rule>, shape: &[usize], dtype: DType, scalars: &[f64]) -> Generator {
        let (shape, scalars) = (shape.to_vec(), scalars.iter().copied().map(Scalar::F64));
        (Op::Generate(Self { rule, shape, dtype }), scalars.collect())
    }

    pub(crate) fn identity(extent: usize, dtype: DType) -> Generator {
        Self::with(None, &[extent; 2], dtype, &[])
    }

    pub(crate) fn random(rule: Rule, shape: &[usize], dtype: DType, seed: u64) -> Generator {
        let halves = [seed as u32, (seed >> 32) as u32].map(f64::from);
        Self::with(Some(rule), shape, dtype, &halves)
    }

    pub(crate) fn arange(start: f64, stop: f64, step: f64, dtype: DType) -> Result<Generator> {
        if step == 0.0 || ![start, stop, step].iter().all(|x| x.is_finite()) {
            return Err(Error::Shape(format!(
                "a range needs finite ends and a finite step other than zero, not {start} to {stop} by {step}"
            )));
        }
        let (within, whole) = (
            stop.abs() <= 2_f64.powi(53),
            step.fract() == 0.0 && start.fract() == 0.0,
        );
        if dtype.is_integral() && !(within && whole) {
            bail!(Unsupported: "a range of {dtype} needs a whole start and step, and ends within ±2⁵³, not {start} to {stop} by {step}");
        }
        let factor = overflow_factor(start, stop);
        let [start, stop, step] = [start, stop, step].map(|x| x / factor);
        // A quotient that underflows still leaves room for the start.
        let len = (((stop - start) / step).ceil() as usize)
            .max(usize::from(stop != start && (stop > start) == (step > 0.0)));
        let last = (len.saturating_sub(1) as f64 * step + start) * factor;
        if let Some(end) = [start, last]
            .into_iter()
            .find(|&end| len > 0 && !dtype.holds(end))
        {
            bail!(Unsupported: "the range reaches {end}, which {dtype} does not hold");
        }
        Ok(Self::with(
            Some(Rule::Range),
            &[len],
            dtype,
            &[start, step, last, factor],
        ))
    }

    pub(crate) fn linspace(start: f64, stop: f64, len: usize, dtype: DType) -> Result<Generator> {
        dtype.check_floating("`linspace`")?;
        if !start.is_finite() || !stop.is_finite() {
            return Err(Error::Shape(format!(
                "a range needs finite ends, not {start} and {stop}"
            )));
        }
        let (factor, last) = (
            overflow_factor(start, stop),
            if len > 1 { stop } else { start },
        );
        let step = (stop / factor - start / factor) / (len.max(2) - 1) as f64;
        Ok(Self::with(
            Some(Rule::Range),
            &[len],
            dtype,
            &[start / factor, step, last, factor],
        ))
    }
}

/// A range whose length overflows is computed at half its size.
fn overflow_factor(start: f64, stop: f64) -> f64 {
    if (stop - start).is_finite() { 1.0 } else { 2.0 }
}

impl Rules for Generate {
    fn infer(&mut self, _: &Arguments) -> Result<Vec<View>> {
        if self.rule.is_some_and(|rule| rule != Rule::Range) {
            self.dtype.check_floating("a tensor of random numbers")?;
        }
        View::result(&self.shape, self.dtype)
    }

    fn lower(&self, program: &mut Program, arguments: &Arguments) -> Result<()> {
        let mut out = arguments.outputs[0].clone();
        let (dtype, len) = (self.dtype, out.layout.len());
        if len == 0 {
            return Ok(());
        }
        let Some(rule) = self.rule else {
            fill(program, &out, 0.0)?;
            out.layout.diagonal(0, 1)?;
            return fill(program, &out, 1.0);
        };
        let (mut scalars, mut inputs) = (arguments.scalars.clone(), None);
        // A captured graph freezes its scalars, so a step ahead of it puts the count in memory.
        if let Some(runs) = (scalars.len() == 3).then(|| scalars.remove(2)) {
            let counter = View::temporary(program, &[], DType::F64)?;
            Pass::lower(program, "count", |pass| {
                pass.store(&counter, pass.scalar(runs, DType::F64))
            })?;
            program.steps.last_mut().expect("a step was added").phase = Phase::Once;
            inputs = Some(counter.access());
        }
        let work = Workload::Series(Series { rule, dtype, len });
        program.steps.push(Step::new(
            work,
            inputs,
            [out.access()],
            scalars,
            "fill".into(),
        ));
        Ok(())
    }
}
