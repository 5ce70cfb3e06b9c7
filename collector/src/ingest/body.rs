//! Request bodies, within one budget of bytes for all of them.
//!
//! Bytes are counted as they arrive and as they are decompressed, never as a header promises them.

use std::{
    io::Read,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;

use super::{IngestError, blocking};
use crate::LimitsConfig;

/// A request counts for at least this much, which is about the memory that it takes besides its body.
const MIN_REQUEST_BYTES: usize = 4 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Deflate,
    Zstd,
}

impl Compression {
    /// Reads the compression from a header. The error holds the name of an unknown one.
    pub(crate) fn named_by(headers: &HeaderMap, header: &str) -> Result<Self, String> {
        let name = headers.get(header).map(|name| String::from_utf8_lossy(name.as_bytes()));
        match name.unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "" | "identity" | "none" => Ok(Self::None),
            "gzip" | "x-gzip" => Ok(Self::Gzip),
            "deflate" | "zlib" => Ok(Self::Deflate),
            "zstd" => Ok(Self::Zstd),
            other => Err(other.to_owned()),
        }
    }
}

pub(crate) struct Budget {
    used_bytes: AtomicUsize,
    max_bytes: usize,
    max_request_bytes: usize,
}

/// A share of the budget, given back when dropped.
pub(super) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

/// A body in memory.
pub(crate) struct Payload {
    pub(crate) bytes: Bytes,
    reservation: Reservation,
}

impl Budget {
    pub(super) fn new(limits: &LimitsConfig) -> Arc<Self> {
        let bytes = |size: bytesize::ByteSize| usize::try_from(size.0).unwrap_or(usize::MAX);
        Self::with_limits(bytes(limits.request_size), bytes(limits.in_flight_size))
    }

    pub(crate) fn for_one_request(max_request_bytes: usize) -> Arc<Self> {
        Self::with_limits(max_request_bytes, 0)
    }

    fn with_limits(max_request_bytes: usize, max_bytes: usize) -> Arc<Self> {
        // The largest request must fit both compressed and not, or it would be told to retry for ever.
        let max_bytes = max_bytes.max(max_request_bytes.max(MIN_REQUEST_BYTES).saturating_mul(2));
        Arc::new(Self { used_bytes: AtomicUsize::new(0), max_bytes, max_request_bytes })
    }

    fn reserve(self: &Arc<Self>) -> Result<Reservation, IngestError> {
        let mut reservation = Reservation { budget: Arc::clone(self), bytes: 0 };
        reservation.grow_to(0)?;
        Ok(reservation)
    }

    pub(crate) async fn receive(self: &Arc<Self>, mut body: Body) -> Result<Payload, IngestError> {
        let outcome = self.collect(&mut body).await;
        if outcome.is_err() {
            discard_body(body).await;
        }
        outcome
    }

    async fn collect(self: &Arc<Self>, body: &mut Body) -> Result<Payload, IngestError> {
        let promised = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if promised > self.max_request_bytes {
            return Err(IngestError::TooLarge(self.max_request_bytes));
        }
        let (mut bytes, mut reservation) = (Vec::with_capacity(promised.min(4 << 20)), self.reserve()?);
        while let Some(frame) = body.frame().await {
            if let Some(data) = frame.map_err(IngestError::of_transport)?.data_ref() {
                reservation.grow_to(bytes.len() + data.len())?;
                bytes.extend_from_slice(data);
            }
        }
        Ok(Payload { bytes: bytes.into(), reservation })
    }
}

/// Reads a refused body to its end. A client that is still sending would otherwise see a reset connection in
/// place of the reason for the refusal.
pub async fn discard_body(mut body: Body) {
    let to_the_end = async { while let Some(Ok(_)) = body.frame().await {} };
    let _ = tokio::time::timeout(Duration::from_secs(2), to_the_end).await;
}

impl Reservation {
    fn grow_to(&mut self, bytes: usize) -> Result<(), IngestError> {
        let Budget { used_bytes, max_bytes, max_request_bytes } = &*self.budget;
        if bytes > *max_request_bytes {
            return Err(IngestError::TooLarge(*max_request_bytes));
        }
        let more = bytes.max(MIN_REQUEST_BYTES).saturating_sub(self.bytes);
        let take = |used: usize| Some(used + more).filter(|used| used <= max_bytes);
        used_bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
            .map_err(|_| IngestError::Overloaded)?;
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Payload {
    /// No OTLP body starts as gzip does, so a sender that forgot the header is understood anyway.
    pub(super) fn looks_compressed(&self) -> bool {
        self.bytes.starts_with(&[0x1f, 0x8b])
    }

    /// For a caller that frees the bytes once it has read them, while the request still waits.
    pub(super) fn into_parts(self) -> (Bytes, Reservation) {
        (self.bytes, self.reservation)
    }

    /// Runs off the async threads, and stops as soon as the result is too large or the budget is used up.
    pub(crate) async fn decompress(self, compression: Compression) -> Result<Self, IngestError> {
        blocking(move || self.decompress_in_steps(compression)).await
    }

    fn decompress_in_steps(self, compression: Compression) -> Result<Self, IngestError> {
        const STEP_BYTES: u64 = 256 << 10;
        if self.bytes.is_empty() {
            return Ok(self);
        }
        let damaged =
            |error: std::io::Error| IngestError::Unreadable(format!("decompression failed: {error}"));
        let mut reader: Box<dyn Read> = match compression {
            Compression::None | Compression::Gzip => {
                Box::new(flate2::bufread::MultiGzDecoder::new(&self.bytes[..]))
            }
            Compression::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(&self.bytes[..])),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(&self.bytes[..]).map_err(damaged)?),
        };
        let (mut bytes, mut reservation) = (Vec::new(), self.reservation.budget.reserve()?);
        while reader.by_ref().take(STEP_BYTES).read_to_end(&mut bytes).map_err(damaged)? > 0 {
            reservation.grow_to(bytes.len())?;
        }
        Ok(Self { bytes: bytes.into(), reservation })
    }
}
