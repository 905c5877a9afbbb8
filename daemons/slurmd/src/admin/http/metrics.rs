//! The metrics as a page: the recorder's totals, and how the node stands now.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Registry, Unit};

use crate::base::recorder::{Label, Recorder};
use crate::base::waits;
use crate::base::words::{Awaited, JobStage};
use crate::jobs::{Job, Jobs};

pub fn render(jobs: &Jobs, recorder: &Recorder, started: i64) -> String {
    let mut registry = Registry::with_prefix("slurmd");
    registry.register("build", "This slurmd", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    register_gauges(jobs, started, &mut registry);
    recorder.measure(|totals| totals.register(&mut registry));
    let mut text = String::new();
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}

fn register_gauges(jobs: &Jobs, started: i64, registry: &mut Registry) {
    let gauge = |value: i64| {
        let gauge: Gauge = Gauge::default();
        gauge.set(value);
        gauge
    };
    let count = |items: usize| i64::try_from(items).unwrap_or(i64::MAX);
    let table = jobs.table();
    let stages: Vec<_> = table.all().map(Job::shown_stage).collect();
    let (by_stage, waiting) =
        (Family::<Label, Gauge>::default(), Family::<Label, Gauge>::default());
    for stage in JobStage::KNOWN.iter().filter(|stage| **stage != JobStage::Ended) {
        let here = stages.iter().filter(|found| *found == stage).count();
        by_stage.get_or_create(&[("stage", stage.word())]).set(count(here));
    }
    for kind in Awaited::OF_THE_NODE {
        waiting.get_or_create(&[("for", kind.word())]).set(waits::is_on(*kind).into());
    }
    registry.register_with_unit("start_time", "When slurmd started", Unit::Seconds, gauge(started));
    let registered = gauge(waits::registered().is_some().into());
    registry.register("registered", "Whether the controller has accepted the node", registered);
    registry.register("waiting", "Whether the daemon waits for this", waiting);
    registry.register("jobs", "Jobs on the node now", by_stage);
    registry.register("steps", "Steps on the node now", gauge(count(table.step_ids().len())));
}
