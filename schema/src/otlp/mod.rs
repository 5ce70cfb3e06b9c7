//! OTLP: its messages, its two encodings, and the flat records that the rest of spanbook works on.

mod bounds;
mod descriptor;
mod json;
pub mod plain;
mod point;
mod record;
mod request;
mod response;
mod signal;
mod wire;

pub use bounds::Bounds;
pub use opentelemetry_proto::tonic::{
    common::v1::{
        AnyValue, ArrayValue, EntityRef, InstrumentationScope, KeyValue, KeyValueList, any_value::Value,
    },
    logs::{v1 as logs, v1::LogRecord},
    metrics::{v1 as metrics, v1::Metric},
    resource::v1::Resource,
    trace::{v1 as trace, v1::Span},
};
pub use point::Point;
pub use record::{Batch, Origin, Record, Rejected, attribute, text_attribute};
pub use request::{DecodeError, Encoding, Request};
pub use response::{ExportResponse, PartialSuccess};
pub use signal::Signal;
