//! The rows of a segment that have been deleted without writing its file again.
//!
//! The log holds their positions as a Roaring bitmap, in its portable form and in Base64.

use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::Xxh3Default;

use crate::segment::base64_text;

#[derive(Clone, Debug, Default)]
pub struct DeletionVector {
    rows: Arc<RoaringBitmap>,
    /// A hash of the positions, which is the same in every process. It is 0 if there are none.
    pub(crate) digest: u128,
}

impl DeletionVector {
    pub fn rows(&self) -> &RoaringBitmap {
        &self.rows
    }

    pub fn len(&self) -> u64 {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

impl From<RoaringBitmap> for DeletionVector {
    fn from(mut rows: RoaringBitmap) -> Self {
        let mut hasher = Xxh3Default::new();
        rows.iter().for_each(|row| hasher.update(&row.to_le_bytes()));
        rows.optimize();
        Self { digest: if rows.is_empty() { 0 } else { hasher.digest128() }, rows: rows.into() }
    }
}

impl PartialEq for DeletionVector {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for DeletionVector {}

impl Serialize for DeletionVector {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        self.rows.serialize_into(&mut bytes).map_err(serde::ser::Error::custom)?;
        base64_text::serialize(&bytes, to)
    }
}

impl<'de> Deserialize<'de> for DeletionVector {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = base64_text::deserialize(from)?;
        RoaringBitmap::deserialize_from(&*bytes).map(Self::from).map_err(D::Error::custom)
    }
}
