//! Collects the measurements of a suite whose cases are not contractions.

use anyhow::{Result, ensure};

use crate::protocol::{Details, Measurement};
use crate::record::{Implementation, Record, name};
use crate::report;
use crate::run::Options;

pub(crate) struct Results<'a> {
    options: &'a Options,
    suite: &'a str,
    /// That of the next measurements.
    pub(crate) dtype: &'static str,
    machine: String,
    records: Vec<Record>,
}

impl<'a> Results<'a> {
    pub(crate) fn new(options: &'a Options, suite: &'a str, machine: String) -> Self {
        Self {
            options,
            suite,
            dtype: "f64",
            machine,
            records: Vec::new(),
        }
    }

    pub(crate) fn note(
        &mut self,
        case: &str,
        implementation: Implementation,
        outcome: Result<(Measurement, Option<f64>)>,
    ) -> Result<()> {
        let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let (Measurement { ms, details, .. }, error) = outcome.unwrap_or_default();
        let result = failure
            .clone()
            .unwrap_or_else(|| format!("{ms:9.4} ms  {}", details.route.as_deref().unwrap_or("")));
        eprintln!("{case:36} {:21} {result}", name(implementation));
        let record = Record {
            suite: self.suite.into(),
            case: case.into(),
            dtype: self.dtype.into(),
            implementation,
            ms: failure.is_none().then_some(ms),
            error,
            failure,
            details,
            group: String::new(),
            contraction: case.into(),
            machine: self.machine.clone(),
        };
        if let Some(path) = &self.options.json {
            record.append_to(path)?;
        }
        self.records.push(record);
        Ok(())
    }

    /// For milliseconds with a few words on them.
    pub(crate) fn note_remarked(
        &mut self,
        case: &str,
        implementation: Implementation,
        outcome: Result<(f64, String)>,
    ) -> Result<()> {
        let measured = |(ms, route)| {
            let details = Details {
                route: Some(route),
                ..Details::default()
            };
            (
                Measurement {
                    ms,
                    values: Vec::new(),
                    details,
                },
                None,
            )
        };
        self.note(case, implementation, outcome.map(measured))
    }

    pub(crate) fn finish(self) -> Result<()> {
        print!("{}", report::tables(&self.records));
        ensure!(!self.records.is_empty(), "nothing was selected");
        let failed = |record: &Record| record.implementation.is_ours() && record.failure.is_some();
        ensure!(
            !self.records.iter().any(failed),
            "a measurement of tensor-ops failed"
        );
        Ok(())
    }
}
