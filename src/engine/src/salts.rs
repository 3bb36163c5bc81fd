//! The daily secrets with which an address and a user agent are hashed into a visitor's id.
//!
//! Each is a file of the store, so that processes agree on it. It is in no commit, and so in no history or
//! backup: once it is deleted, nobody can test which address an id came from.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{NaiveDate, TimeDelta, Utc};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt, PutMode};
use skein_base::error::{Result, error};

const FOLDER: &str = "salts";

/// A salt serves for its day, and for the visits that go on into the next.
const LIFETIME: TimeDelta = TimeDelta::days(2);

/// After this, memory forgets a salt, and that a day has none.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

pub(crate) type Salt = [u8; 32];

pub(crate) struct Salts {
    store: Arc<dyn ObjectStore>,
    known: HashMap<NaiveDate, Option<Salt>>,
    since: Instant,
}

impl Salts {
    pub(crate) fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self { store, known: HashMap::new(), since: Instant::now() }
    }

    pub(crate) async fn get(&mut self, day: NaiveDate) -> Result<Option<Salt>> {
        if self.since.elapsed() > REMEMBERED_FOR {
            *self = Self::new(self.store.clone());
        }
        if let Some(known) = self.known.get(&day) {
            return Ok(*known);
        }
        let salt = match self.store.get(&path(day)).await {
            Err(StoreError::NotFound { .. }) => None,
            file => Some(
                Salt::try_from(&*file?.bytes().await?)
                    .map_err(|_| error!(DataCorrupted, "{} is damaged; delete it", path(day)))?,
            ),
        };
        self.known.insert(day, salt);
        Ok(salt)
    }

    pub(crate) async fn get_or_create(&mut self, day: NaiveDate) -> Result<Salt> {
        loop {
            if let Some(salt) = self.get(day).await? {
                return Ok(salt);
            }
            let salt = rand::random::<Salt>().to_vec();
            match self.store.put_opts(&path(day), salt.into(), PutMode::Create.into()).await {
                Ok(_) | Err(StoreError::AlreadyExists { .. }) => drop(self.known.remove(&day)),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

pub(crate) async fn delete_old(store: &dyn ObjectStore) -> Result<()> {
    let files: Vec<_> = store.list(Some(&FOLDER.into())).try_collect().await?;
    for file in files.iter().filter(|file| Utc::now() - file.last_modified > LIFETIME) {
        match store.delete(&file.location).await {
            Ok(()) | Err(StoreError::NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn path(day: NaiveDate) -> Path {
    format!("{FOLDER}/{day}").into()
}
