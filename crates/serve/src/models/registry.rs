//! The models that are being served. A request holds on to its version, so a swap only changes what later
//! requests find.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tensmith::{Instance, InstanceOptions, Model};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::fault::{Code, Result, refuse};

pub struct Registry {
    models: RwLock<BTreeMap<String, Arc<Served>>>,
    capacity: usize,
}

impl Registry {
    /// Each model admits `capacity` requests at a time.
    pub fn new(capacity: usize) -> Self {
        Self { models: RwLock::default(), capacity }
    }

    pub fn find(&self, name: &str) -> Result<Arc<Served>> {
        let models = self.models.read();
        match models.get(name) {
            Some(model) => Ok(model.clone()),
            None => refuse!(
                NotFound,
                "there is no model {name:?}; the models are {:?}",
                Vec::from_iter(models.keys())
            ),
        }
    }

    pub fn all(&self) -> Vec<Arc<Served>> {
        self.models.read().values().cloned().collect()
    }

    pub(super) fn add(&self, name: &str) -> Arc<Served> {
        let served = Arc::new(Served {
            name: name.into(),
            places: Arc::new(Semaphore::new(self.capacity)),
            capacity: self.capacity,
            state: RwLock::default(),
        });
        self.models.write().insert(name.into(), served.clone());
        served
    }

    pub(super) fn remove(&self, name: &str) {
        self.models.write().remove(name);
    }
}

/// One name, through all its versions.
pub struct Served {
    pub name: String,
    places: Arc<Semaphore>,
    capacity: usize,
    state: RwLock<State>,
}

#[derive(Clone, Default)]
pub struct State {
    /// The last version that loaded.
    pub version: Option<Arc<Version>>,
    /// Why the one after it did not.
    pub failure: Option<String>,
}

impl Served {
    pub fn state(&self) -> State {
        self.state.read().clone()
    }

    pub(super) fn set_state(&self, state: State) {
        // The old version is freed after the lock.
        let _old = std::mem::replace(&mut *self.state.write(), state);
    }

    /// The version that serves. Unless `wanted` is empty, it must be that one.
    pub fn version(&self, wanted: &str) -> Result<Arc<Version>> {
        match self.state() {
            State { version: Some(version), .. } => version.check(wanted).map(|()| version),
            State { failure: Some(cause), .. } => {
                refuse!(Unavailable, "model {:?} is broken: {cause}", self.name)
            }
            _ => refuse!(Unavailable, "model {:?} is being compiled", self.name),
        }
    }

    /// A place among the requests that wait or run.
    pub fn admit(&self) -> Result<OwnedSemaphorePermit> {
        let full = |_| Code::Busy.because(format!("the queue of model {:?} is full", self.name));
        self.places.clone().try_acquire_owned().map_err(full)
    }

    pub fn admitted(&self) -> usize {
        self.capacity - self.places.available_permits()
    }
}

pub struct Version {
    /// It follows from the model's content and options, so replicas agree on it.
    pub id: String,
    pub model: Model,
    options: InstanceOptions,
    /// At most one for each worker.
    idle: Mutex<Vec<Instance>>,
}

impl Version {
    pub(super) fn new(id: String, model: Model, threads: usize) -> tensmith::Result<Self> {
        let mut options = InstanceOptions::default();
        options.threads = threads;
        let idle = Mutex::new(vec![model.instantiate(&options)?]);
        Ok(Self { id, model, options, idle })
    }

    pub fn check(&self, wanted: &str) -> Result<()> {
        if !wanted.is_empty() && wanted != self.id {
            refuse!(NotFound, "there is no version {wanted:?}; leave it out, or ask for {:?}", self.id);
        }
        Ok(())
    }

    /// An instance in its initial state.
    pub fn take_instance(&self) -> Result<Instance> {
        let idle = self.idle.lock().pop();
        Ok(idle.map_or_else(|| self.model.instantiate(&self.options), Ok)?)
    }

    pub fn return_instance(&self, mut instance: Instance) {
        instance.reset();
        self.idle.lock().push(instance);
    }
}
