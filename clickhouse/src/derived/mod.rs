//! The derived tables: a cache of [`spanbook_analysis`] over the raw ones.
//!
//! In each round, a node takes the inbox's entries for its slices and [observes](observing) their records. It
//! [passes on](routing) those that are related to another node's, analyses the rest with what it
//! [remembers](memory) or reads back, and writes the [rows] that changed.

mod memory;
mod observing;
mod rebuild;
mod related;
mod routing;
mod rows;
mod ties;
mod words;

use std::{sync::Arc, time::Duration};

use spanbook_analysis::Settings;
use spanbook_schema::{Error, rows::stalled_after_micros};
use tokio::time::{Instant, sleep_until};

use self::{memory::Memory, observing::Observers};
pub(crate) use self::{
    rebuild::fingerprint,
    related::{LoadedRecords, StoredGroups},
};
use crate::{
    Result, blocking,
    claims::{CLAIM_TIME, Claims, Held},
    connection::Connection,
    inbox::{self, InboxEntry},
    notes,
    slices::Slices,
};

/// A round takes entries until it has this many records, or bytes of them.
const ROUND_RECORDS: u64 = 40_000;
const ROUND_BYTES: u64 = 64 << 20;

pub(crate) struct Analyser {
    connection: Connection,
    settings: Settings,
    claims: Arc<Claims>,
    threads: usize,
    /// Taken once it is in its note.
    stalled_after: Option<Duration>,
    observers: Observers,
    /// With the tenure in which it holds. A round that fails or is dropped leaves `None`.
    memory: Option<(u64, Memory)>,
    /// When an insert began that failed, and may yet take effect.
    unanswered_insert: Option<Instant>,
    /// The part of the usual round to take. It shrinks after a failure, in case the round was too large.
    round_divisor: u64,
}

pub(crate) struct Round {
    pub(crate) groups: u64,
    pub(crate) has_more: bool,
    /// The round took a step of a rebuild, and analysed nothing.
    pub(crate) is_rebuild_step: bool,
    pub(crate) slices: Slices,
    pub(crate) warning: Option<Error>,
}

impl Analyser {
    pub(crate) fn new(
        connection: Connection,
        settings: Settings,
        stalled_after: Duration,
        claims: Arc<Claims>,
        threads: usize,
    ) -> Self {
        let (observers, threads) = (Observers::new(settings.clone(), threads.max(1)), threads.max(1));
        Self {
            connection,
            settings,
            claims,
            threads,
            stalled_after: Some(stalled_after),
            observers,
            memory: None,
            unanswered_insert: None,
            round_divisor: 1,
        }
    }

    /// Analyses the oldest entries of this node's slices. If it fails or is dropped, they stay open.
    pub(crate) async fn round(&mut self) -> Result<Round> {
        self.outwait_unanswered_insert().await;
        self.connection.prepare().await?;
        if let Some(stalled_after) = self.stalled_after {
            let micros = stalled_after_micros(stalled_after).to_string();
            notes::set(&self.connection, notes::STALLED_AFTER, &micros).await?;
            self.stalled_after = None;
        }
        let held = self.claims.adjust(false).await?;
        let is_rebuild_step = self.follow_rules(&held).await?;
        let mut round = Round {
            groups: 0,
            has_more: false,
            is_rebuild_step,
            slices: held.slices,
            warning: held.warning.clone(),
        };
        self.memory.take_if(|(tenure, _)| *tenure != held.tenure);
        if is_rebuild_step || held.slices == Slices::NONE {
            return Ok(round);
        }
        let mut entries = inbox::open(&self.connection, held.slices).await?;
        let count = within_a_round(entries.iter().map(InboxEntry::size), self.round_divisor);
        round.has_more = count < entries.len();
        entries.truncate(count);
        if !entries.is_empty() {
            let groups = self.analyse(entries, &held).await;
            self.round_divisor =
                if groups.is_ok() { self.round_divisor / 2 } else { self.round_divisor * 2 }.clamp(1, 64);
            round.groups = groups?;
        } else if let Some((_, memory)) = &mut self.memory {
            memory.shrink();
        }
        Ok(round)
    }

    /// Makes every node pause and forget what it remembers, until this one's next round.
    pub(crate) async fn pause_all_nodes(&mut self) -> Result<Held> {
        self.memory = None;
        self.outwait_unanswered_insert().await;
        self.claims.take_all().await
    }

    /// ClickHouse refuses such an insert once the claim that it was made under has ended.
    async fn outwait_unanswered_insert(&mut self) {
        if let Some(began) = self.unanswered_insert {
            sleep_until(began + CLAIM_TIME).await;
            self.unanswered_insert = None;
        }
    }

    /// Returns how many groups it analysed.
    async fn analyse(&mut self, entries: Vec<InboxEntry>, held: &Held) -> Result<u64> {
        let connection = &self.connection;
        let mut memory = self.memory.take().map_or_else(|| Memory::new(self.threads), |(_, memory)| memory);
        let taken = inbox::take(connection, entries).await?;
        let keys = taken.iter().flat_map(|entry| &entry.keys).copied().collect();
        let mut new = self.observers.read(connection, keys, &mut memory.numbers).await?;

        let route = routing::route(connection, &new, held.slices).await?;
        let passed_on = memory.let_go(&route, &mut new);
        let stored_keys = memory.read_units(connection, &route.kept).await?;
        let stored = self.observers.read(connection, stored_keys, &mut memory.numbers).await?;

        let settings = self.settings.clone();
        let (mut memory, mut update) = blocking(move || {
            let update = memory.analyse(new, stored, &settings);
            (memory, update)
        })
        .await?;
        update.rows.extend(route.ceded.iter().map(rows::Row::ceding));
        let first_version = next_version(connection).await?;
        let (groups, is_sharded) = (update.groups, connection.cluster.is_some());
        for mut block in blocking(move || rows::blocks(update, first_version, is_sharded)).await? {
            // ClickHouse refuses the rows after this time, when another node may have taken over.
            let (claim_end, rows) = (self.claims.end_of(held).await?, 0..block.rows);
            block.columns(rows).add("claim_end", |_| claim_end);
            self.unanswered_insert = Some(Instant::now());
            connection.insert("units", block).await?;
            self.unanswered_insert = None;
        }
        inbox::pass_on(connection, &taken, &passed_on).await?;
        inbox::close(connection, &taken).await?;
        memory.shrink();
        self.memory = Some((held.tenure, memory));
        Ok(groups)
    }
}

/// A version is a time by ClickHouse's clock, which `Reader::settled_version` relies on. It still rises if that clock
/// is set back.
async fn next_version(connection: &Connection) -> Result<u64> {
    let now = connection.now_micros().await?;
    let ahead: u64 =
        connection.value(&format!("SELECT max(version) FROM units WHERE version >= {now}")).await?;
    Ok(now.max(ahead + 1))
}

/// How many entries or records one round takes, given the number of records and the bytes of each.
fn within_a_round(mut sizes: impl ExactSizeIterator<Item = (u64, u64)>, divisor: u64) -> usize {
    let (all, mut records, mut bytes) = (sizes.len(), 0, 0);
    let fills_it = |size: (u64, u64)| {
        (records, bytes) = (records + size.0, bytes + size.1);
        records >= ROUND_RECORDS / divisor || bytes >= ROUND_BYTES / divisor
    };
    sizes.position(fills_it).map_or(all, |last| last + 1)
}
