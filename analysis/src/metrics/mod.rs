//! The agent metrics for Prometheus.
//!
//! A store turns the rows of each settled run into [`Work`], and adds that to the [`AgentMetrics`]. For a run that
//! has settled before, [`Counted`] says what it has gained.

mod counted;
mod packed;
mod series;
mod work;

pub use self::{
    counted::Counted,
    packed::{PackedWork, Packer},
    series::AgentMetrics,
    work::Work,
};
