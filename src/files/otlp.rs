//! The records of an OTLP file.

use std::{io::Read, path::Path};

use spanbook_otlp::{Batch, DecodeError, Encoding, Rejected, Request, Signal};
use spanbook_schema::Error;

use super::{Documents, documents::Document, open, peek, unreadable};

/// One request of a file.
pub(crate) enum Entry {
    Records(Batch, Option<Rejected>),
    /// Says which file and line, and why.
    Damaged(String),
}

pub(crate) fn read_otlp(path: &Path) -> Box<dyn Iterator<Item = Entry>> {
    entries(path).unwrap_or_else(|error| Box::new(std::iter::once(Entry::Damaged(error.in_one_line()))))
}

fn entries(path: &Path) -> Result<Box<dyn Iterator<Item = Entry>>, Error> {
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
            Err(error) => vec![Entry::Damaged(format!("{name}: cannot read the rest: {error}"))],
        })));
    }
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    Ok(Box::new(std::iter::once(from_protobuf(&name, &bytes))))
}

/// Protobuf starts with a line feed too, but has other control bytes within its first few.
fn is_text(head: &[u8]) -> bool {
    head.iter()
        .take(64)
        .all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace() || b"\x1a\x1e".contains(byte))
        && (!head.starts_with(b"\n") || !head.iter().any(|byte| matches!(byte, 0x08 | 0x12)))
}

fn from_json(name: &str, document: &Document) -> Vec<Entry> {
    let line = document.line;
    let problem = match Request::decode_any_json(&document.text) {
        Ok(requests) if requests.is_empty() && document.text.contains(&b':') => {
            format!("line {line}: not OTLP: the object has no resourceSpans, resourceLogs or resourceMetrics")
        }
        Ok(requests) => {
            let batches = requests.into_iter().map(Batch::from_request);
            return batches.map(|(batch, rejected)| Entry::Records(batch, rejected)).collect();
        }
        Err(DecodeError::Json(error)) => document.locate(&error),
        Err(error) => format!("line {line}: {error}"),
    };
    vec![Entry::Damaged(format!("{name}: {problem}"))]
}

/// Protobuf does not name its signal, but the records of one do not decode as valid ones of another.
fn from_protobuf(name: &str, bytes: &[u8]) -> Entry {
    let mut with_invalid_spans = None;
    for signal in Signal::ALL {
        match Request::decode(signal, Encoding::Protobuf, bytes).map(Batch::from_request) {
            Ok((batch, rejected)) if !batch.is_empty() => return Entry::Records(batch, rejected),
            Ok((batch, rejected)) => drop(with_invalid_spans.get_or_insert(Entry::Records(batch, rejected))),
            Err(_) => {}
        }
    }
    let damaged =
        || Entry::Damaged(format!("{name}: neither OTLP/JSON nor whole OTLP protobuf; it may be cut off"));
    with_invalid_spans.unwrap_or_else(damaged)
}
