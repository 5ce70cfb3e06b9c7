//! Deleting telemetry, for `forget` and for retention. Every node pauses its analysis meanwhile, or it could write back what is
//! being deleted. Derived rows are deleted before raw ones, so no total ever counts half a trace.

mod choice;
mod forget;
mod retention;
mod shards;

pub(crate) use self::{forget::forget, retention::expire};
