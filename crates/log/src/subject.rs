//! The job and the step that a line is about.

use std::fmt::{self, Write};
use std::sync::OnceLock;

use tracing::Span;
use tracing::field::Field;
use tracing::span::Attributes;

use crate::escape::OneLine;

const FIELD: &str = "slurm_id";

static OF_PROCESS: OnceLock<Subject> = OnceLock::new();

/// An id such as `7`, `7.0` or `7.epilog`.
#[derive(Clone, Debug)]
pub struct Subject(String);

/// Lines written inside this span carry the id's job and step as fields.
pub fn about(id: impl fmt::Display) -> Span {
    tracing::error_span!(parent: None, "about", slurm_id = %id)
}

/// The same for every line of this process.
pub fn always_about(id: impl fmt::Display) {
    OF_PROCESS.get_or_init(|| Subject(id.to_string()));
}

impl Subject {
    pub fn of_span(attributes: &Attributes<'_>) -> Option<Self> {
        let mut id = OneLine::default();
        attributes.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if field.name() == FIELD {
                let _ = write!(id, "{value:?}");
            }
        });
        (!id.text.is_empty()).then_some(Self(id.text))
    }

    pub fn of_process() -> Option<Self> {
        OF_PROCESS.get().cloned()
    }

    pub fn job_and_step(&self) -> (&str, Option<&str>) {
        self.0.split_once('.').map_or((&self.0, None), |(job, step)| (job, Some(step)))
    }
}

/// The end of a line. Stock's words keep their place before it.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (job, step) = self.job_and_step();
        write!(f, " job={job}")?;
        step.map_or(Ok(()), |step| write!(f, " step={step}"))
    }
}
