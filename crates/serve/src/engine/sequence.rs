//! State that lasts from one request to the next. A sequence owns an instance, which nothing else ever runs,
//! and stays with the version that it began on.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tensmith::Instance;
use tokio::sync::{Mutex as Turns, OwnedMutexGuard};

use crate::fault::{Code, Result, refuse};
use crate::models::{Served, Version};

const LONGEST_ID: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(untagged, expecting = "a sequence_id is a string, or a whole number that is not negative")]
pub enum SequenceId {
    Number(u64),
    Text(String),
}

impl fmt::Display for SequenceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "sequence {number}"),
            Self::Text(text) => write!(f, "sequence {text:?}"),
        }
    }
}

/// What a request says of its sequence.
#[derive(Default)]
pub struct SequenceStep {
    pub id: Option<SequenceId>,
    pub starts: bool,
    pub ends: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    model: String,
    /// Who chose the id. One that the server chose cannot be guessed, and works from any address.
    client: Option<IpAddr>,
    id: SequenceId,
}

struct Sequence {
    version: Arc<Version>,
    instance: Option<Instance>,
    last_used: Instant,
    is_open: bool,
}

pub struct Sequences {
    open: Mutex<HashMap<Key, Arc<Turns<Sequence>>>>,
    limit: usize,
    issues_all_ids: bool,
}

impl Sequences {
    pub fn new(limit: usize, issues_all_ids: bool) -> Self {
        Self { open: Mutex::default(), limit, issues_all_ids }
    }

    pub fn count(&self) -> usize {
        self.open.lock().len()
    }

    /// Waits for the sequence's earlier requests. It gives nothing for a request that stands alone.
    pub async fn turn(
        self: &Arc<Self>,
        served: &Served,
        client: IpAddr,
        step: SequenceStep,
    ) -> Result<Option<Turn>> {
        let SequenceStep { id, starts, ends } = step;
        // As in Triton, 0 and the empty string are no id.
        let id = id.filter(|id| ![SequenceId::Number(0), SequenceId::Text(String::new())].contains(id));
        let model = served.name.clone();
        let key = match id.filter(|_| !(starts && self.issues_all_ids)) {
            Some(SequenceId::Text(text)) if text.len() > LONGEST_ID => {
                refuse!(Invalid, "a sequence_id may have {LONGEST_ID} bytes")
            }
            Some(id) => Key { model, client: Some(client), id },
            None if starts => Key { model, client: None, id: random_id()? },
            None if ends => refuse!(Invalid, "sequence_end needs a sequence_id"),
            None => return Ok(None),
        };
        let (key, sequence) =
            if starts { self.start(key, served.version("")?)? } else { self.resume(key).await? };
        Ok(Some(Turn { sequences: self.clone(), key, sequence, starts, ends, has_run: false }))
    }

    fn start(&self, key: Key, version: Arc<Version>) -> Result<(Key, OwnedMutexGuard<Sequence>)> {
        let mut open = self.open.lock();
        // To begin it afresh would let two clients that chose the same id take turns at one state.
        if open.contains_key(&key) || open.contains_key(&Key { client: None, ..key.clone() }) {
            refuse!(Conflict, "{} is in use; end it, or choose another id", key.id);
        }
        if open.len() >= self.limit {
            refuse!(Busy, "{} sequences are open, which is the limit", open.len());
        }
        let sequence = Sequence { version, instance: None, last_used: Instant::now(), is_open: true };
        let turns = Arc::new(Turns::new(sequence));
        let first = turns.clone().try_lock_owned().expect("nothing else has seen it");
        open.insert(key.clone(), turns);
        Ok((key, first))
    }

    async fn resume(&self, key: Key) -> Result<(Key, OwnedMutexGuard<Sequence>)> {
        let find = |client| {
            let key = Key { client, ..key.clone() };
            self.open.lock().get(&key).cloned().map(|turns| (key, turns))
        };
        if let Some((key, turns)) = find(key.client).or_else(|| find(None)) {
            let sequence = turns.lock_owned().await;
            if sequence.is_open {
                return Ok((key, sequence));
            }
        }
        let last = if self.issues_all_ids {
            "is not the id that its start was answered with"
        } else {
            "had no sequence_start"
        };
        refuse!(NotFound, "{} is not open: it has ended or expired, or {last}", key.id)
    }

    /// Goes on for ever, closing the sequences that have been unused for so long.
    pub async fn expire(&self, after: Duration) {
        loop {
            tokio::time::sleep((after / 4).min(Duration::from_secs(1))).await;
            let is_stale = |turns: &Arc<Turns<Sequence>>| {
                Arc::strong_count(turns) == 1
                    && turns.try_lock().is_ok_and(|it| it.last_used.elapsed() > after)
            };
            // They are freed after the lock.
            let _stale: Vec<_> = self.open.lock().extract_if(|_, turns| is_stale(turns)).collect();
        }
    }
}

fn random_id() -> Result<SequenceId> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Code::Internal.because(error.to_string()))?;
    Ok(SequenceId::Text(format!("{:032x}", u128::from_le_bytes(bytes))))
}

/// One request's sole use of a sequence. If it fails, the sequence is as it was before: so a failed start
/// leaves none, and a failed end leaves it open.
pub struct Turn {
    sequences: Arc<Sequences>,
    key: Key,
    sequence: OwnedMutexGuard<Sequence>,
    starts: bool,
    ends: bool,
    has_run: bool,
}

impl Turn {
    pub fn version(&self) -> &Arc<Version> {
        &self.sequence.version
    }

    /// The outer result is the run's, and the inner one is that of making its answer.
    pub fn run<T>(&mut self, run: impl FnOnce(&mut Instance, &SequenceId) -> Result<Result<T>>) -> Result<T> {
        let Sequence { version, instance, .. } = &mut *self.sequence;
        let instance = match instance {
            Some(instance) => instance,
            None => instance.insert(version.take_instance()?),
        };
        let answer = run(instance, &self.key.id)?;
        self.has_run = true;
        // The state has moved on, and a client that gets an error takes it that it has not.
        self.ends |= answer.is_err();
        answer
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.sequence.last_used = Instant::now();
        if if self.has_run { self.ends } else { self.starts } {
            self.sequence.is_open = false;
            self.sequences.open.lock().remove(&self.key);
        }
    }
}
