//! Remote stores: buckets of S3, Azure and Google, and HDFS.
//!
//! A [`RemoteUrl`] names a place in one, and gives an `ObjectStore` for it. Credentials come only
//! from the environment and never from a URL, so a URL that has been parsed is safe to show. With
//! every client, a put appears whole or not at all, `PutMode::Create` has one winner, and a request
//! that stalls ends in an error.

mod bucket;
mod hdfs;
mod timeouts;
mod url;

use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use object_store::path::Path;
use object_store::prefix::PrefixStore;

pub use self::url::RemoteUrl;

use self::url::Service;
use crate::error::Result;
use hdfs::HdfsStore;

/// No retry begins later than this. `object_store`'s three minutes are too long to keep a client
/// waiting for an error.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RETRIES: usize = 6;

impl RemoteUrl {
    /// A client of the whole bucket or file system. Its connections live on the current runtime.
    pub fn client(&self) -> Result<Arc<dyn ObjectStore>> {
        self.connect(None)
    }

    /// The skein store that lies at this URL.
    pub fn store(&self) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(PrefixStore::new(self.connect(Some(&self.path))?, self.path.clone())))
    }

    fn connect(&self, store: Option<&Path>) -> Result<Arc<dyn ObjectStore>> {
        Ok(match self.service {
            Service::S3 => Arc::new(bucket::s3(&self.root())?),
            Service::Azure => Arc::new(bucket::azure(&self.root())?),
            Service::Google => Arc::new(bucket::google(&self.root())?),
            Service::Hdfs => Arc::new(HdfsStore::new(&self.root(), store.cloned())?),
        })
    }
}
