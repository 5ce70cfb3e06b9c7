//! Reads the records of an OTLP file, one export request at a time.

use std::{io::Read, path::Path};

use spanbook_otlp::{Batch, DecodeError, Encoding, Rejected, Request, Signal};
use spanbook_schema::Error;

use super::{
    documents::{Document, Documents},
    open, peek, unreadable,
};

/// One export request of a file.
pub(crate) enum FileRequest {
    Records(Batch, Option<Rejected>),
    /// The request cannot be read. The message names the file, the line and the cause.
    Damaged(String),
}

pub(crate) fn read_otlp(path: &Path) -> Box<dyn Iterator<Item = FileRequest>> {
    requests(path)
        .unwrap_or_else(|error| Box::new(std::iter::once(FileRequest::Damaged(error.in_one_line()))))
}

fn requests(path: &Path) -> Result<Box<dyn Iterator<Item = FileRequest>>, Error> {
    let (head, mut reader) = peek(open(path)?).map_err(|error| unreadable(path, &error))?;
    let name = path.display().to_string();
    if head.starts_with(b"PAR1") {
        return Err(Error::bad_request(format!("{name}: it is Parquet, which does not hold whole records"))
            .with_hint("export JSON Lines instead"));
    }
    if is_text(&head) {
        let documents = Documents::new(std::io::BufReader::with_capacity(1 << 16, reader));
        return Ok(Box::new(documents.flat_map(move |document| match document {
            Ok(document) => from_json(&name, &document),
            Err(error) => vec![FileRequest::Damaged(format!("{name}: cannot read the rest: {error}"))],
        })));
    }
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    Ok(Box::new(std::iter::once(from_protobuf(&name, &bytes))))
}

/// Tells JSON from protobuf. Both may start with a line feed, but only protobuf has other control bytes among
/// its first few.
fn is_text(head: &[u8]) -> bool {
    head.iter()
        .take(64)
        .all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace() || b"\x1a\x1e".contains(byte))
        && (!head.starts_with(b"\n") || !head.iter().any(|byte| matches!(byte, 0x08 | 0x12)))
}

fn from_json(name: &str, document: &Document) -> Vec<FileRequest> {
    let line = document.line;
    let problem = match Request::decode_any_json(&document.text) {
        Ok(requests) if requests.is_empty() && document.text.contains(&b':') => {
            format!("line {line}: not OTLP: the object has no resourceSpans, resourceLogs or resourceMetrics")
        }
        Ok(requests) => {
            let batches = requests.into_iter().map(Batch::from_request);
            return batches.map(|(batch, rejected)| FileRequest::Records(batch, rejected)).collect();
        }
        Err(DecodeError::Json(error)) => document.describe_error(&error),
        Err(error) => format!("line {line}: {error}"),
    };
    vec![FileRequest::Damaged(format!("{name}: {problem}"))]
}

/// Tries each signal in turn. Protobuf does not name its signal, but the records of one signal do not decode
/// as valid records of another.
fn from_protobuf(name: &str, bytes: &[u8]) -> FileRequest {
    let mut without_valid_records = None;
    for signal in Signal::ALL {
        match Request::decode(signal, Encoding::Protobuf, bytes).map(Batch::from_request) {
            Ok((batch, rejected)) if !batch.is_empty() => return FileRequest::Records(batch, rejected),
            Ok((batch, rejected)) if without_valid_records.is_none() => {
                without_valid_records = Some(FileRequest::Records(batch, rejected));
            }
            _ => {}
        }
    }
    let damaged = || {
        FileRequest::Damaged(format!("{name}: neither OTLP/JSON nor whole OTLP protobuf; it may be cut off"))
    };
    without_valid_records.unwrap_or_else(damaged)
}
