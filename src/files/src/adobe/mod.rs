//! Adobe Analytics data feeds.
//!
//! A delivery is the hits of one report suite for one period, with the names of its columns and its
//! lookups. It comes in one of three layouts, the first two with an optional manifest,
//! `shop_when.txt`:
//!
//! ```text
//! shop_when.tar.gz (or .zip)                            hit_data.tsv, column_headers.tsv, lookups
//! 01-shop_when.tsv.gz, …, shop_when-lookup_data.tar.gz  the hits in parts; the rest in the archive
//! hit_data.tsv, column_headers.tsv, browser.tsv, …      the first, unpacked
//! ```

mod delivery;
mod files;
mod hits;
mod identity;
mod lookups;
mod manifest;

use std::io::Read;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use indicatif::ProgressBar;
use regex::Regex;
use skein_base::error::{Result, bail, error};

pub use delivery::Delivery;
pub(crate) use files::DeliveryFiles;
pub use identity::HitIdentity;
pub use lookups::Lookups;

use super::input::InputFile;

/// The reason given for skipping a file whose upload has not ended.
pub(crate) const UNFINISHED: &str = "still being uploaded";
const HIT_DATA: &str = "hit_data.tsv";
const COLUMN_HEADERS: &str = "column_headers.tsv";
/// The size limit of a manifest and of `column_headers.tsv`.
const MAX_LIST_MIB: u64 = 1;

static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^ (?:(?<part>[0-9]{2,3})-)?
        (?<period> .+ _ (?: [0-9]{4}-[0-9]{2}-[0-9]{2} | [0-9]{8}-[0-9]{6} ) )
        (?<lookups> -lookup_data)?
        (?: \. (?<extension> (?i: tsv | tsv\.gz | tsv\.zip | tar | tar\.gz | tgz | zip | txt | fin ) ) )?
        (?: \.part )? $";
    Regex::new(pattern).expect("the pattern is valid")
});

/// What browsers and file managers add to the name of a second download or a copy.
static COPY_MARK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?: ?\([0-9]+\)|(?: -)? copy(?: [0-9]+)?)+(\.|$)")
        .expect("the pattern is valid")
});

fn original_name(path: &Path) -> String {
    COPY_MARK.replace_all(&path.file_name().unwrap_or_default().to_string_lossy(), "$1").into()
}

/// What the name of a delivery's file says.
struct FileName {
    /// The suite and the start of the period, as in `shop_2024-03-01`.
    period: String,
    part: Option<u32>,
    is_lookups: bool,
    extension: String,
}

impl FileName {
    fn of(path: &Path) -> Option<Self> {
        let name = original_name(path);
        let found = FILE_NAME.captures(&name)?;
        Some(Self {
            period: found["period"].into(),
            part: found.name("part").and_then(|number| number.as_str().parse().ok()),
            is_lookups: found.name("lookups").is_some(),
            extension: found.name("extension").map_or("", |end| end.as_str()).to_lowercase(),
        })
    }
}

/// Identifies the delivery that a file belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeliveryId {
    Named {
        folder: PathBuf,
        period: String,
    },
    /// An archive or a hit file whose name does not follow Adobe's pattern.
    Alone(PathBuf),
}

/// The suite and period that a file is named after.
pub fn period_of(file: &InputFile) -> Option<String> {
    FileName::of(&file.path).map(|name| name.period)
}

/// Reads a manifest, a lookup or the names of columns.
fn read_whole(input: &InputFile, text: impl Read, max_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    text.take((max_mib << 20) + 1).read_to_end(&mut bytes).map_err(|e| input.damaged(e))?;
    if bytes.len() as u64 > max_mib << 20 {
        bail!(ProgramLimitExceeded, "{}: such a file may have {max_mib} MiB at most", input.name);
    }
    String::from_utf8(bytes)
        .map_err(|_| error!(CharacterNotInRepertoire, "{}: is not UTF-8", input.name))
}

/// Whether `file` is still being uploaded, as its `.part` extension shows.
pub(crate) fn is_unfinished(file: &InputFile) -> bool {
    file.path.extension().is_some_and(|extension| extension == "part")
}

/// Whether a file holds an unpacked delivery's headers or one of its lookups.
fn is_companion(file: &InputFile) -> bool {
    file.path.ends_with(COLUMN_HEADERS) || lookups::table_of(&file.path).is_some()
}

/// The `hit_data.tsv` beside `file`, if `file` is an unpacked delivery's headers or lookup.
pub(crate) fn hits_beside(file: &InputFile) -> Result<Option<InputFile>> {
    let is_delivery =
        is_companion(file) && has_beside(file, HIT_DATA)? && has_beside(file, COLUMN_HEADERS)?;
    Ok(is_delivery.then(|| file.folder().join(HIT_DATA)))
}

fn has_beside(file: &InputFile, name: &str) -> Result<bool> {
    file.folder().join(name).exists()
}

/// The delivery that a file is part of. `declared` is whether the user said that these are feeds.
pub fn belongs_to(file: &InputFile, declared: bool) -> Result<Option<DeliveryId>> {
    let folder = file.path.parent().unwrap_or(Path::new("")).to_owned();
    let Some(name) = FileName::of(&file.path).filter(|name| !name.extension.is_empty()) else {
        let is_hits = file.file_name().trim_end_matches(".gz") == HIT_DATA
            && (declared || has_beside(file, COLUMN_HEADERS)?);
        let is_feed = is_hits || file.is_archive() && holds_hits(file)?;
        return Ok(is_feed.then(|| DeliveryId::Alone(file.path.clone())));
    };
    let is_feed = is_unfinished(file)
        || name.part.is_some()
        || name.is_lookups
        || match name.extension.as_str() {
            "fin" => true,
            "txt" => is_manifest(file)?,
            _ if file.is_archive() => holds_hits(file)?,
            _ => {
                let lookups = |end| format!("{}-lookup_data.{end}", name.period);
                declared
                    || has_beside(file, COLUMN_HEADERS)?
                    || has_beside(file, &lookups("tar.gz"))?
                    || has_beside(file, &lookups("zip"))?
            }
        };
    Ok(is_feed.then_some(DeliveryId::Named { folder, period: name.period }))
}

fn is_manifest(file: &InputFile) -> Result<bool> {
    let mut start = Vec::new();
    file.open()?.take(64).read_to_end(&mut start).map_err(|error| file.add_context(error))?;
    Ok(String::from_utf8_lossy(&start).contains(manifest::FIRST_KEY))
}

fn holds_hits(archive: &InputFile) -> Result<bool> {
    let mut found = false;
    archive.each_member(&ProgressBar::hidden(), |path, _| {
        found = path.ends_with(HIT_DATA);
        Ok(if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(found)
}
