//! Appending requests to the raw tables.

use std::sync::Arc;

use duckdb::Connection;
use prost::Message;
use serde_json::Value as Json;
use spanbook_analysis::Observation;
use spanbook_otlp::{Batch, LogRecord, Origin, Point, Seq, Signal, Span, plain};
use spanbook_schema::{outbox::Stored, time::Timestamp};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Item, NewRow, NewTexts,
    duplicates::{self, Identity, Seen},
    pieces::Pieces,
    shapes::Shapes,
    table,
};
use crate::{
    columns::Columns,
    error::Result,
    select, state,
    texts::{Interned, Interner},
};

/// A request's records, ready for the writer.
pub struct Incoming {
    batch: Batch,
    identities: Vec<(Identity, u32)>,
    observations: Option<Vec<Observation>>,
}

impl Incoming {
    pub(crate) fn new(batch: Batch, observations: Option<Vec<Observation>>) -> Self {
        let identities = match &batch {
            Batch::Spans(records) => duplicates::identify(records),
            Batch::Logs(records) => duplicates::identify(records),
            Batch::Points(records) => duplicates::identify(records),
        };
        Self { identities, observations, batch }
    }

    pub(crate) fn len(&self) -> usize {
        self.identities.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.identities.iter().map(|(_, bytes)| *bytes as usize).sum()
    }

    fn retain(&mut self, mut is_new: impl FnMut(Identity) -> bool) {
        fn sift<T>(items: &mut Vec<T>, keep: &[bool]) {
            let mut keep = keep.iter();
            items.retain(|_| keep.next() == Some(&true));
        }
        let keep: Vec<bool> = self.identities.iter().map(|(identity, _)| is_new(*identity)).collect();
        if !keep.contains(&false) {
            return;
        }
        sift(&mut self.identities, &keep);
        self.observations.iter_mut().for_each(|observations| sift(observations, &keep));
        match &mut self.batch {
            Batch::Spans(records) => sift(records, &keep),
            Batch::Logs(records) => sift(records, &keep),
            Batch::Points(records) => sift(records, &keep),
        }
    }

    fn committed_as(mut self, seqs: Vec<Seq>) -> Committed {
        let unnumbered = self.observations.iter_mut().flatten();
        unnumbered.zip(&seqs).for_each(|(observation, seq)| observation.set_seq(*seq));
        let digests = self.identities.iter().map(|(identity, _)| identity.digest).collect();
        Committed {
            bytes: self.bytes(),
            observations: self.observations,
            stored: Stored { seqs, digests, batch: Arc::new(self.batch) },
        }
    }
}

/// The records of one request that were new.
pub(crate) struct Committed {
    pub(crate) stored: Stored,
    pub(crate) observations: Option<Vec<Observation>>,
    pub(crate) bytes: usize,
}

/// What the writer remembers between commits. After a failed one it is loaded anew.
pub(crate) struct RawWriter {
    last_seq: Seq,
    /// One for each signal.
    seen: Vec<Seen>,
    pieces: Interner,
    shapes: Interner,
    origins: Interner,
}

impl RawWriter {
    pub(crate) fn load(connection: &Connection) -> Result<Self> {
        Ok(Self {
            last_seq: Self::last_seq(connection)?,
            seen: Signal::ALL.iter().map(|signal| Seen::load(connection, *signal)).collect::<Result<_>>()?,
            pieces: Interner::load(connection, "pieces")?,
            shapes: Interner::load(connection, "shapes")?,
            origins: Interner::load(connection, "origins")?,
        })
    }

    /// For each signal, a sequence number that no stored record of it lies past.
    pub(crate) fn last_seqs(connection: &Connection) -> Result<[Seq; 3]> {
        let mut last_seqs = [state::get(connection, state::SEQ_FLOOR)?.unwrap_or(0); 3];
        for (signal, last) in Signal::ALL.into_iter().zip(&mut last_seqs) {
            *last =
                select::number(connection, &format!("SELECT max(seq) FROM {}", table(signal).0))?.max(*last);
        }
        Ok(last_seqs)
    }

    pub(crate) fn last_seq(connection: &Connection) -> Result<Seq> {
        Ok(Self::last_seqs(connection)?.into_iter().max().unwrap_or(0))
    }

    /// Appends what is new in `requests`, and returns that for each of them.
    pub(crate) fn append(
        &mut self,
        connection: &Connection,
        mut requests: Vec<Incoming>,
        now: Timestamp,
    ) -> Result<Vec<Committed>> {
        for signal in Signal::ALL {
            self.drop_duplicates(connection, signal, &mut requests)?;
        }
        let number = |request: Incoming| {
            let seqs = (self.last_seq + 1..).take(request.len()).collect();
            self.last_seq += request.len() as u64;
            (seqs, request)
        };
        let numbered: Vec<(Vec<Seq>, Incoming)> = requests.into_iter().map(number).collect();
        self.append_rows::<Span>(connection, &numbered, now)?;
        self.append_rows::<LogRecord>(connection, &numbered, now)?;
        self.append_rows::<Point>(connection, &numbered, now)?;
        Ok(numbered.into_iter().map(|(seqs, request)| request.committed_as(seqs)).collect())
    }

    /// The id of a remembered piece, by its [`super::pieces::hash`].
    pub(crate) fn piece_id(&self, hash: u128) -> Option<u64> {
        self.pieces.get(hash)
    }

    fn drop_duplicates(
        &mut self,
        connection: &Connection,
        signal: Signal,
        requests: &mut [Incoming],
    ) -> Result<()> {
        let seen = &mut self.seen[signal as usize];
        let of_signal = requests.iter().filter(|request| request.batch.signal() == signal);
        seen.recall(
            connection,
            of_signal.flat_map(|request| &request.identities).map(|(identity, _)| *identity),
        )?;
        for request in requests.iter_mut().filter(|request| request.batch.signal() == signal) {
            request.retain(|identity| seen.insert(identity));
        }
        Ok(())
    }

    fn append_rows<T: Item>(
        &mut self,
        connection: &Connection,
        requests: &[(Vec<Seq>, Incoming)],
        received_at: Timestamp,
    ) -> Result<()> {
        let mut new_origins = Vec::new();
        let mut rows = Vec::new();
        for (seqs, request) in requests {
            let mut numbers = seqs.iter().zip(&request.identities);
            for records in T::records(&request.batch).chunk_by(|a, b| Arc::ptr_eq(&a.origin, &b.origin)) {
                let origin_id = self.origin_id(&records[0].origin, &mut new_origins);
                let service_name = records[0].origin.service_name();
                rows.extend(records.iter().zip(&mut numbers).map(|(record, (&seq, &(identity, bytes)))| {
                    NewRow {
                        seq,
                        received_at,
                        digest: identity.digest,
                        bytes,
                        origin_id,
                        service_name,
                        record,
                    }
                }));
            }
        }
        if rows.is_empty() {
            return Ok(());
        }
        let mut texts =
            NewTexts { pieces: Pieces::new(&mut self.pieces), shapes: Shapes::new(&mut self.shapes) };
        T::append(connection, &rows, &mut texts)?;
        texts.pieces.append(connection)?;
        texts.shapes.append(connection)?;
        Columns::of(&new_origins)
            .u64(|(id, _, _)| *id)
            .text(|(_, resource, _)| resource.as_str())
            .blob(|(_, _, exact)| exact.as_slice())
            .append(connection, "origins")
    }

    fn origin_id(&mut self, origin: &Origin, new_origins: &mut Vec<(u64, String, Vec<u8>)>) -> u64 {
        let exact = origin.encode_to_vec();
        match self.origins.intern(xxh3_128(&exact)) {
            Interned::Known(id) => id,
            Interned::New(id) => {
                let resource = Json::Object(plain::to_object(origin.resource_attributes()));
                new_origins.push((id, resource.to_string(), exact));
                id
            }
        }
    }
}
