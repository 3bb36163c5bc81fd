//! Which files a statement may reach.
//!
//! A path is judged by where it leads once `..` and links are resolved, and that resolved path is
//! the one that is then opened. A URL is judged by its bucket and whole segments of its path. A
//! refusal is the same whether or not anything exists there.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use glob::{MatchOptions, Pattern};
use itertools::Itertools;
use regex::Regex;
use skein_base::error::{Error, Result, bail, error};
use skein_base::remote::RemoteUrl;

use crate::metadata::Metadata;
use crate::remote::RemotePath;

const WILDCARDS: [char; 3] = ['*', '?', '['];
const GLOB: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: false,
    require_literal_leading_dot: true,
};
/// What Hadoop and Spark leave beside their output.
const SUCCESS_MARKER: &str = "_SUCCESS";

#[derive(Clone, Debug)]
pub enum FileAccess {
    /// Any file that the process can open.
    Anywhere,
    /// Only these, and what is below them. Relative paths start at the first folder.
    Within { folders: Arc<[PathBuf]>, urls: Arc<[RemoteUrl]> },
}

/// Access to nothing.
impl Default for FileAccess {
    fn default() -> Self {
        Self::Within { folders: Arc::default(), urls: Arc::default() }
    }
}

impl FileAccess {
    /// Access only to the folders and URLs in `lists`, in each of which colons part them. Fails if
    /// one of them cannot be listed.
    pub fn within(lists: &[String]) -> Result<Self> {
        let (mut folders, mut urls) = (Vec::new(), Vec::new());
        for written in lists.iter().flat_map(|list| split_list(list)) {
            if let Some(url) = RemoteUrl::parse(written)? {
                let names = Self::Anywhere.reach(url.clone()).and_then(|prefix| prefix.names());
                names.map_err(|error| error.at(&url))?;
                urls.push(url);
            } else {
                let resolved = fs::read_dir(written).and_then(|_| fs::canonicalize(written));
                folders.push(resolved.map_err(|error| Error::from(error).at(written))?);
            }
        }
        Ok(Self::Within { folders: folders.into(), urls: urls.into() })
    }

    /// Fails, before any request is made, if `url` is outside the allowed prefixes.
    pub(super) fn reach(&self, url: RemoteUrl) -> Result<RemotePath> {
        let Self::Within { urls, .. } = self else {
            return RemotePath::new(url, Default::default());
        };
        let allowed = urls.iter().filter(|prefix| url.is_within(prefix));
        let widest = allowed.min_by_key(|prefix| prefix.path.parts_count()).ok_or_else(denied)?;
        RemotePath::new(url, widest.path.clone())
    }

    /// Joins a relative path that a user wrote to the first allowed folder, if there is one.
    pub(super) fn anchor(&self, path: impl AsRef<Path>) -> PathBuf {
        match self {
            Self::Within { folders, .. } if !folders.is_empty() => folders[0].join(path),
            _ => path.as_ref().into(),
        }
    }

    /// The path to open for `path`, which need not exist yet. Fails if it leads outside the allowed
    /// folders.
    pub(super) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let Self::Within { folders, .. } = self else { return Ok(path.into()) };
        let resolved = path.ancestors().find_map(|ancestor| {
            Some((ancestor.canonicalize().ok()?, path.strip_prefix(ancestor).ok()?))
        });
        let allowed = resolved.filter(|(existing, rest)| {
            // A dangling link is refused, since it may later lead anywhere.
            let is_link = |first: Component| existing.join(first).is_symlink();
            folders.iter().any(|folder| existing.starts_with(folder))
                && rest.components().all(|part| matches!(part, Component::Normal(_)))
                && !rest.components().next().is_some_and(is_link)
        });
        match allowed {
            Some((existing, rest)) => Ok(existing.components().chain(rest.components()).collect()),
            None => Err(denied()),
        }
    }

    /// The files and folders that a path or a glob names, each once and in order of name, with how
    /// many of its last parts the glob matched.
    pub(super) fn expand(&self, written: &str) -> Result<Vec<(PathBuf, usize)>> {
        let path = self.anchor(written);
        let is_present = self.resolve(&path).map(|resolved| resolved.exists());
        let first_wildcard = written.find(WILDCARDS).filter(|_| !matches!(is_present, Ok(true)));
        let Some(first_wildcard) = first_wildcard else {
            return is_present.map(|_| vec![(path, 0)]);
        };
        let (folder, pattern) =
            written.split_at(written[..first_wildcard].rfind('/').map_or(0, |slash| slash + 1));
        let folder = self.anchor(folder);
        self.resolve(&folder)?;
        if matches!(self, Self::Within { .. }) && pattern.split('/').any(|part| part == "..") {
            return Err(denied());
        }
        let pattern = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let matches = glob::glob_with(&pattern.to_string_lossy(), GLOB)
            .map_err(|cause| error!(InvalidParameterValue, "is not a glob: {}", cause.msg))?;
        let (mut paths, mut seen) = (Vec::new(), HashSet::new());
        for found in matches {
            let found = found.map_err(|error| io::Error::from(error.error().kind()))?;
            let resolved = self.resolve(&found)?.canonicalize()?;
            let is_marker = found.ends_with(SUCCESS_MARKER);
            // Skip what is below a folder that has matched, since the folder brings its own files.
            if !is_marker && !resolved.ancestors().any(|above| seen.contains(above)) {
                seen.insert(resolved);
                let parts = |path: &Path| path.iter().filter(|part| *part != ".").count();
                let depth = parts(&found).saturating_sub(parts(&folder));
                paths.push((found, depth));
            }
        }
        if paths.is_empty() {
            bail!(UndefinedFile, "no file matches");
        }
        Ok(paths)
    }

    /// Like [`Self::expand`], for a URL.
    pub(super) fn expand_url(&self, url: &RemoteUrl) -> Result<Vec<(RemotePath, usize)>> {
        let (whole, parts) = (self.reach(url.clone())?, url.path.as_ref().split('/').collect_vec());
        let first_wildcard = parts.iter().position(|part| part.contains(WILDCARDS));
        let Some(first_wildcard) = first_wildcard else { return Ok(vec![(whole, 0)]) };
        if matches!(whole.metadata(), Ok(Some(Metadata::File(_) | Metadata::Folder))) {
            return Ok(vec![(whole, 0)]);
        }
        let folder = self.reach(url.with_path(url.path.parts().take(first_wildcard).collect()))?;
        let mut matches = folder.glob(&parts[first_wildcard..], GLOB)?;
        matches.retain(|found| found.url.path.filename() != Some(SUCCESS_MARKER));
        matches.sort_by(|a, b| a.url.path.parts().cmp(b.url.path.parts()));
        matches.dedup_by(|later, earlier| later.url.is_within(&earlier.url));
        if matches.is_empty() {
            bail!(UndefinedFile, "no file matches");
        }
        let depth = |found: &RemotePath| found.url.path.parts_count() - first_wildcard;
        Ok(matches.into_iter().map(|found| (found.clone(), depth(&found))).collect())
    }
}

/// Splits at each colon that is not part of a URL's scheme, user or port.
fn split_list(list: &str) -> Vec<&str> {
    let item = Regex::new(r"[[:alnum:]]+://(?:[^/]*@)?[^/:]*(?::[0-9]+\b)?[^:]*|[^:]+");
    item.expect("the pattern is valid").find_iter(list).map(|item| item.as_str()).collect()
}

fn denied() -> Error {
    error!(
        InsufficientPrivilege,
        "permission denied: the server reaches only the folders and URLs given to it with --allow-path"
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn colons_part_folders_and_urls() {
        let items = ["/srv/a", "s3://b", "hdfs://nn:8020/x y", "in", "hdfs://ns", "/b", "gs://b/c"];
        assert_eq!(super::split_list(&items.join(":")), items);
    }
}
