//! The methods and preconditioners that `solve` tries, in their order.

use std::fmt;

use crate::survey::{Diagonal, PreconditionerName, Survey, name};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum MethodName {
    Cg,
    Minres,
    Bicgstab,
    Gmres,
    Lsqr,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Approach {
    pub(crate) method: MethodName,
    pub(crate) preconditioner: PreconditionerName,
    /// Whether GMRES gets a long basis, unless the user has set its length.
    pub(crate) is_patient: bool,
}

/// There is at least one. Each keeps whatever the user has chosen.
pub(crate) fn attempts(
    survey: &Survey,
    method: Option<MethodName>,
    preconditioner: PreconditionerName,
) -> Vec<Approach> {
    use MethodName::*;
    use PreconditionerName::{Amg, Auto, Dense, Ilu, Jacobi, None as Plain};
    let (definite, hermitian, square) = (
        survey.may_be_definite(),
        survey.is_hermitian,
        survey.is_square,
    );
    let scales = survey.diagonal != Diagonal::WithZero;
    let suitable = [
        (Cg, Amg, false, definite),
        (Cg, Ilu, false, definite),
        (Cg, Jacobi, false, definite && method.is_some()),
        (
            Minres,
            Ilu,
            false,
            definite && survey.diagonal == Diagonal::Positive && method.is_some(),
        ),
        (Minres, Jacobi, false, hermitian && scales),
        (Minres, Plain, false, hermitian),
        (Gmres, Ilu, false, square),
        (Bicgstab, Ilu, false, square),
        (Gmres, Dense, false, square && survey.is_small),
        (Gmres, Ilu, true, square),
        (Gmres, Jacobi, true, square && scales),
        (Gmres, Plain, true, square),
        (Bicgstab, Plain, false, square),
        (Lsqr, Plain, false, true),
        (Lsqr, Jacobi, false, true),
    ];
    let all =
        suitable
            .into_iter()
            .filter(|row| row.3)
            .map(|(method, preconditioner, is_patient, _)| Approach {
                method,
                preconditioner,
                is_patient,
            });
    let mut chosen = Vec::<Approach>::new();
    for mut attempt in all.filter(|own| method.is_none_or(|wanted| wanted == own.method)) {
        if preconditioner != Auto {
            attempt = Approach {
                preconditioner,
                is_patient: false,
                ..attempt
            };
        }
        let takes_it =
            attempt.method != Lsqr || !square || method.is_some() || preconditioner == Auto;
        if takes_it && !chosen.contains(&attempt) {
            chosen.push(attempt);
        }
    }
    if let Some(method) = method.filter(|_| chosen.is_empty()) {
        let preconditioner = if preconditioner == Auto {
            Plain
        } else {
            preconditioner
        };
        chosen.push(Approach {
            method,
            preconditioner,
            is_patient: false,
        });
    }
    chosen
}

impl fmt::Display for Approach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.preconditioner {
            PreconditionerName::None => f.write_str(&name(self.method)),
            other => write!(f, "{} with {}", name(self.method), name(other)),
        }
    }
}
