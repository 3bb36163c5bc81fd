//! Which files a statement may reach.
//!
//! A path is judged by where it leads once `..` and links are resolved, and that resolved path is
//! the one that is then opened. A refusal is the same whether or not anything exists there.

use std::collections::HashSet;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};
use skein_base::error::{Error, Result, bail, error};

const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Clone, Debug)]
pub enum FileAccess {
    /// Any file that the process can open.
    Anywhere,
    /// Only these folders and what is below them. Relative paths start at the first.
    Within(Arc<[PathBuf]>),
}

impl FileAccess {
    /// Access to `folders` only. Fails if one of them cannot be listed.
    pub fn within(folders: &[PathBuf]) -> Result<Self> {
        let resolve = |folder: &PathBuf| {
            let resolved = folder.read_dir().and_then(|_| folder.canonicalize());
            resolved.map_err(|error| Error::from(error).at(folder.display()))
        };
        Ok(Self::Within(folders.iter().map(resolve).collect::<Result<_>>()?))
    }

    /// Joins a relative path that a user wrote to the first allowed folder, if there is one.
    pub(super) fn anchor(&self, path: impl AsRef<Path>) -> PathBuf {
        match self {
            Self::Within(folders) if !folders.is_empty() => folders[0].join(path),
            _ => path.as_ref().into(),
        }
    }

    /// The path to open for `path`, which need not exist yet. Fails if it leads outside the allowed
    /// folders.
    pub(super) fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let Self::Within(folders) = self else { return Ok(path.into()) };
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
        if matches!(self, Self::Within(_)) && pattern.split('/').any(|part| part == "..") {
            return Err(denied());
        }
        let pattern = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let matches = glob::glob_with(&pattern.to_string_lossy(), options)
            .map_err(|cause| error!(InvalidParameterValue, "is not a glob: {}", cause.msg))?;
        let (mut paths, mut seen) = (Vec::new(), HashSet::new());
        for found in matches {
            let found = found.map_err(|error| io::Error::from(error.error().kind()))?;
            let resolved = self.resolve(&found)?.canonicalize()?;
            let is_marker = found.ends_with("_SUCCESS");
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
}

fn denied() -> Error {
    error!(
        InsufficientPrivilege,
        "permission denied: the server reaches only the folders given to it with --allow-path"
    )
}
