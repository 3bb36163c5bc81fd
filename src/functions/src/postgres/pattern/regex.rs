//! A compiled regular expression, and its matches in a text.
//!
//! A match starts as early as it can, and is then as long or as short as the pattern prefers.
//! `regex-automata`'s own search finds that start quickly, but would end the match as Perl does. So
//! the end and the groups come from further passes, whose scanners are built on first use.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::{Input, meta};
use regex_syntax::hir::{Hir, Look};
use skein_base::error::{Result, bail};
use skein_base::memory::thread_limit;

use super::lexer::Preference;
use super::options::Options;
use super::scan::{
    Backward, Compiler, Forward, Haystack, LongestMatches, MAX_NFA_BYTES, Origins, Positions,
    too_complex,
};
use super::submatch::{Groups, Submatcher};
use super::tree::Node;

/// Each search may read all of the text. So after this many, one pass finds all remaining starts.
const MAX_SEARCHES: usize = 16;

/// The most that the lazy DFAs of a search can take.
const SEARCH_CACHE_BYTES: usize = 4 << 20;

/// Compiling a pattern can take longer than matching a batch, so expressions outlive their calls.
/// The one that was used last is at the end.
static IDLE: Mutex<Vec<Regex>> = Mutex::new(Vec::new());
const MAX_IDLE_BYTES: usize = 128 << 20;

/// Holds the expression that a call of a function used last.
#[derive(Default)]
pub(super) struct RegexCache(Option<Regex>);

impl RegexCache {
    pub(super) fn plain(&mut self, pattern: &str) -> Result<&mut Regex> {
        self.get(pattern, "")
    }

    /// For the functions to which the flag `g` would mean nothing.
    pub(super) fn without_g(&mut self, pattern: &str, flags: &str) -> Result<&mut Regex> {
        if flags.contains('g') {
            bail!(InvalidParameterValue, "this function does not support the \"global\" option");
        }
        self.get(pattern, flags)
    }

    pub(super) fn get(&mut self, pattern: &str, flags: &str) -> Result<&mut Regex> {
        let options = Options::from_flags(flags)?;
        let is_wanted = |regex: &Regex| regex.pattern == pattern && regex.options == options;
        if !self.0.as_ref().is_some_and(is_wanted) {
            self.release();
            let mut idle = idle();
            self.0 = idle.iter().rposition(is_wanted).map(|index| idle.remove(index));
        }
        match &mut self.0 {
            Some(regex) => Ok(regex),
            empty => Ok(empty.insert(Regex::new(pattern, options)?)),
        }
    }

    fn release(&mut self) {
        let Some(regex) = self.0.take() else { return };
        let mut idle = idle();
        idle.push(regex);
        let allowed = MAX_IDLE_BYTES.min(thread_limit() / 32);
        while idle.iter().map(|regex| regex.compiler.bytes).sum::<usize>() > allowed {
            idle.remove(0);
        }
    }
}

impl Drop for RegexCache {
    fn drop(&mut self) {
        self.release();
    }
}

fn idle() -> MutexGuard<'static, Vec<Regex>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Regex {
    pattern: String,
    options: Options,
    root: Node,
    has_word_boundary: bool,
    /// A match can start only where the text does.
    is_anchored: bool,
    search: Search,
    /// Ignores word boundaries, and so can rule out a text that does not suit a DFA.
    loose_search: Option<Search>,
    compiler: Compiler,
    scanners: Option<(Forward, Backward)>,
    submatcher: Option<Submatcher>,
    groups: Box<Groups>,
}

impl Regex {
    fn new(pattern: &str, options: Options) -> Result<Self> {
        let (root, group_count) = Node::parse(pattern, options)?;
        let hir = root.hir();
        let mut compiler = Compiler { bytes: pattern.len() * size_of::<Node>() };
        Ok(Self {
            pattern: pattern.into(),
            options,
            root,
            has_word_boundary: hir.properties().look_set().contains_word(),
            is_anchored: hir.properties().look_set_prefix().contains(Look::Start),
            search: Search::new(&hir, &mut compiler)?,
            loose_search: None,
            compiler,
            scanners: None,
            submatcher: None,
            groups: vec![None; group_count + 1].into(),
        })
    }

    pub(super) fn is_match(&mut self, text: &str) -> Result<bool> {
        let haystack = self.haystack(text);
        if haystack.suits_dfa {
            return Ok(self.search.is_match(text));
        }
        if !self.may_match(text)? {
            return Ok(false);
        }
        let mut is_match = false;
        self.scanners()?.0.scan(haystack, 0..text.len(), Origins::Anywhere, |_| {
            is_match = true;
            false
        })?;
        Ok(is_match)
    }

    /// The matches from the byte offset `from` on, which may lie beyond the text.
    pub(super) fn matches<'a>(&mut self, text: &'a str, from: usize) -> Matches<'_, 'a> {
        let (haystack, longest) = (self.haystack(text), LongestMatches::new(&(0..text.len())));
        Matches { regex: self, haystack, from, searches: 0, starts: None, longest }
    }

    fn may_match(&mut self, text: &str) -> Result<bool> {
        let search = match &mut self.loose_search {
            Some(search) => search,
            empty => {
                let hir = self.root.hir_without_word_boundaries();
                empty.insert(Search::new(&hir, &mut self.compiler)?)
            }
        };
        Ok(search.is_match(text))
    }

    fn haystack<'a>(&self, text: &'a str) -> Haystack<'a> {
        Haystack { text, suits_dfa: !self.has_word_boundary || text.is_ascii() }
    }

    fn scanners(&mut self) -> Result<(&mut Forward, &mut Backward)> {
        let (forward, backward) = match &mut self.scanners {
            Some(scanners) => scanners,
            empty => {
                let hir = self.root.hir();
                empty.insert((self.compiler.scanner(&hir)?, self.compiler.scanner(&hir)?))
            }
        };
        Ok((forward, backward))
    }
}

/// `regex-automata`'s own search, which skips ahead by a pattern's literals.
struct Search {
    regex: meta::Regex,
    cache: Box<meta::Cache>,
}

impl Search {
    fn new(hir: &Hir, compiler: &mut Compiler) -> Result<Self> {
        let config = meta::Config::new()
            .which_captures(WhichCaptures::Implicit)
            .nfa_size_limit(Some(MAX_NFA_BYTES));
        let regex =
            meta::Builder::new().configure(config).build_from_hir(hir).map_err(too_complex)?;
        compiler.bytes += 2 * regex.memory_usage() + SEARCH_CACHE_BYTES;
        Ok(Self { cache: Box::new(regex.create_cache()), regex })
    }

    fn is_match(&mut self, text: &str) -> bool {
        self.regex.is_match_with(&mut self.cache, &Input::new(text))
    }

    fn first_start(&mut self, text: &str, span: Range<usize>) -> Option<usize> {
        let found = self.regex.search_with(&mut self.cache, &Input::new(text).span(span));
        found.map(|found| found.start())
    }
}

/// The matches in a text that do not overlap. An empty match may follow directly on another match.
pub(super) struct Matches<'r, 'a> {
    regex: &'r mut Regex,
    haystack: Haystack<'a>,
    from: usize,
    searches: usize,
    starts: Option<Positions>,
    longest: LongestMatches,
}

impl Matches<'_, '_> {
    pub(super) fn next(&mut self) -> Result<Option<Range<usize>>> {
        let (haystack, prefers) = (self.haystack, self.regex.root.preference());
        let Some(start) = self.next_start()? else { return Ok(None) };
        let (scanners, rest) = (self.regex.scanners()?, start..haystack.text.len());
        let end = match prefers {
            Preference::Longest => self.longest.end(scanners, haystack, rest, Origins::Anywhere)?,
            Preference::Shortest => scanners.0.shortest(haystack, rest, |_| true)?,
        };
        let Some(end) = end else { return Ok(None) };
        let width_of_next = || haystack.text[end..].chars().next().map_or(1, char::len_utf8);
        self.from = if end > start { end } else { end + width_of_next() };
        Ok(Some(start..end))
    }

    /// The `n`th of the remaining matches, counted from 1.
    pub(super) fn nth(&mut self, n: usize) -> Result<Option<Range<usize>>> {
        for _ in 1..n {
            if self.next()?.is_none() {
                return Ok(None);
            }
        }
        self.next()
    }

    /// The groups of a match that was found here.
    pub(super) fn groups(&mut self, whole: Range<usize>) -> Result<&Groups> {
        let Regex { root, compiler, submatcher, groups, .. } = &mut *self.regex;
        let submatcher = match submatcher {
            Some(submatcher) => submatcher,
            empty => empty.insert(Submatcher::new(root, compiler)?),
        };
        groups.fill(None);
        groups[0] = Some(whole.clone());
        submatcher.assign(self.haystack, whole, groups)?;
        Ok(groups)
    }

    /// The only position at which the next match can start.
    fn next_start(&mut self) -> Result<Option<usize>> {
        let (haystack, regex) = (self.haystack, &mut *self.regex);
        let rest = self.from..haystack.text.len();
        if regex.is_anchored || rest.start > rest.end {
            return Ok((rest.start == 0).then_some(0));
        }
        if haystack.suits_dfa && self.searches < MAX_SEARCHES {
            self.searches += 1;
            return Ok(regex.search.first_start(haystack.text, rest));
        }
        let starts = match &mut self.starts {
            Some(starts) => starts,
            None if !haystack.suits_dfa && !regex.may_match(haystack.text)? => return Ok(None),
            empty => {
                let mut starts = Positions::default();
                starts.reset(&rest);
                regex.scanners()?.1.collect(
                    haystack,
                    rest.clone(),
                    Origins::Anywhere,
                    &mut starts,
                )?;
                empty.insert(starts)
            }
        };
        Ok((rest.start..=rest.end).find(|at| starts.contains(*at)))
    }
}
