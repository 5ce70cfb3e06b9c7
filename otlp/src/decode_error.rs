//! The reasons why a request cannot be decoded.

use crate::Signal;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("not OTLP protobuf: {0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("not OTLP/JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("{found}, not {expected}: send it to /v1/{found}")]
    OtherSignal { expected: Signal, found: Signal },
    #[error("nested more than {0} messages deep: flatten its values, or raise limits.nesting_depth")]
    TooDeep(u32),
    #[error("too much for one request: it would take over {0} bytes once decoded; send smaller batches")]
    TooLarge(usize),
}
