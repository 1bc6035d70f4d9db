//! The threads that run inferences, in order of arrival. One that finishes takes the next job itself, so under
//! load it never sleeps, and keeps its core's caches.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;
use std::{io, thread};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;
use tokio::time::timeout_at;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Workers {
    /// By their numbers, so that any can be withdrawn.
    waiting: Mutex<BTreeMap<usize, Job>>,
    next_number: AtomicUsize,
    has_work: Condvar,
    busy: AtomicUsize,
}

/// Why a job has no result.
pub enum Missed {
    /// The deadline passed before a worker was free.
    Late,
    Panicked,
}

impl Workers {
    pub fn start(count: usize) -> io::Result<Arc<Self>> {
        let workers = Arc::new(Self::default());
        for _ in 0..count {
            let workers = workers.clone();
            thread::Builder::new().name("worker".into()).spawn(move || workers.work())?;
        }
        Ok(workers)
    }

    pub fn busy(&self) -> usize {
        self.busy.load(Ordering::Relaxed)
    }

    fn work(&self) {
        loop {
            let mut waiting = self.waiting.lock();
            self.has_work.wait_while(&mut waiting, |waiting| waiting.is_empty());
            let Some((_, job)) = waiting.pop_first() else { continue };
            drop(waiting);
            self.busy.fetch_add(1, Ordering::Relaxed);
            let _ = catch_unwind(AssertUnwindSafe(job));
            self.busy.fetch_sub(1, Ordering::Relaxed);
        }
    }

    /// Runs `work`, if a worker is free by the deadline. Once it has begun it is always waited for, so it must
    /// look at the clock itself, and at its flag, which is set if this future is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        deadline: Instant,
        work: impl FnOnce(&AtomicBool) -> T + Send + 'static,
    ) -> Result<T, Missed> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        let ticket = Ticket { workers: self, number, is_abandoned: Arc::default() };
        let ((sender, mut result), is_abandoned) = (oneshot::channel(), ticket.is_abandoned.clone());
        self.waiting.lock().insert(number, Box::new(move || drop(sender.send(work(&is_abandoned)))));
        self.has_work.notify_one();
        let result = match timeout_at(deadline.into(), &mut result).await {
            Ok(result) => result,
            Err(_) if ticket.withdraw() => return Err(Missed::Late),
            Err(_) => result.await,
        };
        result.map_err(|_| Missed::Panicked)
    }
}

struct Ticket<'a> {
    workers: &'a Workers,
    number: usize,
    is_abandoned: Arc<AtomicBool>,
}

impl Ticket<'_> {
    /// Whether the job was still waiting.
    fn withdraw(&self) -> bool {
        // It is freed after the lock.
        let job = self.workers.waiting.lock().remove(&self.number);
        job.is_some()
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
        self.withdraw();
    }
}
