//! The place of the tasks' streams among the features. The machine sees to their end.

use async_trait::async_trait;

use super::Feature;
use crate::lifecycle::Failure;
use crate::step::Step;

#[derive(Default)]
pub struct Streams;

#[async_trait(?Send)]
impl Feature for Streams {
    fn name(&self) -> &'static str {
        "streams"
    }

    async fn prepare(&'static self, step: &'static Step) -> Result<(), Failure> {
        step.io.open(step).await
    }
}
