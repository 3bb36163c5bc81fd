//! One pass over a text, forwards or backwards, that reports every position at which a pattern has
//! matched. The rules for choosing among matches are built on this.
//!
//! A pass runs on a lazy DFA. A DFA knows only ASCII's word characters and forgets where a match
//! began, so where either matters the NFA is simulated instead. Both take linear time.

use std::mem;
use std::ops::Range;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, NFA, State, WhichCaptures};
use regex_automata::util::look::Look;
use regex_automata::util::primitives::StateID;
use regex_automata::{Anchored, Input, MatchKind};
use regex_syntax::hir::Hir;
use skein_base::error::{Error, Result, error};
use skein_base::memory::check_size;

use super::class::is_word;

pub(super) const MAX_NFA_BYTES: usize = 16 << 20;
const DFA_CACHE_BYTES: usize = 512 << 10;

pub(super) fn too_complex(cause: impl std::fmt::Display) -> Error {
    error!(ProgramLimitExceeded, "the regular expression is too complex: {cause}")
}

#[derive(Clone, Copy)]
pub(super) struct Haystack<'a> {
    pub(super) text: &'a str,
    /// False if the pattern has a word boundary and the text is not ASCII.
    pub(super) suits_dfa: bool,
}

/// A set of positions within a span of a text.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Positions {
    first: usize,
    bits: Vec<u64>,
}

impl Positions {
    pub(super) fn reset(&mut self, span: &Range<usize>) {
        self.first = span.start;
        self.bits.clear();
        self.bits.resize(span.len() / 64 + 1, 0);
    }

    #[inline]
    pub(super) fn insert(&mut self, at: usize) {
        self.bits[(at - self.first) / 64] |= 1 << ((at - self.first) % 64);
    }

    #[inline]
    pub(super) fn contains(&self, at: usize) -> bool {
        self.bits[(at - self.first) / 64] >> ((at - self.first) % 64) & 1 == 1
    }
}

/// Where the matches of a pass may begin. A backward pass begins a match at its end.
#[derive(Clone, Copy)]
pub(super) enum Origins<'a> {
    /// Only where the pass does.
    Edge,
    Anywhere,
    Among(&'a Positions),
}

impl Origins<'_> {
    fn allow(self, at: usize, edge: usize) -> bool {
        match self {
            Self::Edge => at == edge,
            Self::Anywhere => true,
            Self::Among(positions) => positions.contains(at),
        }
    }
}

/// Builds the scanners of one pattern, within the memory that a function may take.
#[derive(Default)]
pub(super) struct Compiler {
    /// How large the scanners can grow.
    pub(super) bytes: usize,
}

impl Compiler {
    pub(super) fn scanner<const BACKWARD: bool>(&mut self, hir: &Hir) -> Result<Scanner<BACKWARD>> {
        let config = thompson::Config::new()
            .reverse(BACKWARD)
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(MAX_NFA_BYTES));
        let nfa = NFA::compiler().configure(config).build_from_hir(hir).map_err(too_complex)?;
        self.bytes += 2 * nfa.memory_usage() + DFA_CACHE_BYTES;
        check_size(self.bytes)?;
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .cache_capacity(DFA_CACHE_BYTES)
            .skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa).map_err(too_complex)?;
        Ok(Scanner(Box::new(Automaton { cache: dfa.create_cache(), dfa, seen: vec![], step: 0 })))
    }
}

pub(super) type Forward = Scanner<false>;
pub(super) type Backward = Scanner<true>;

pub(super) struct Scanner<const BACKWARD: bool>(Box<Automaton>);

struct Automaton {
    dfa: DFA,
    cache: Cache,
    /// For each state of the NFA, the last step of a simulation that reached it.
    seen: Vec<u64>,
    step: u64,
}

impl<const BACKWARD: bool> Scanner<BACKWARD> {
    /// Passes over `span` and calls `visit` wherever a match is complete, until that returns false.
    /// Constraints see the text around the span. Returns how many bytes were read.
    #[inline]
    pub(super) fn scan(
        &mut self,
        haystack: Haystack,
        span: Range<usize>,
        origins: Origins,
        mut visit: impl FnMut(usize) -> bool,
    ) -> Result<usize> {
        let text = haystack.text;
        let anchored = match origins {
            Origins::Edge if haystack.suits_dfa => Anchored::Yes,
            Origins::Anywhere if haystack.suits_dfa => Anchored::No,
            _ => return Ok(self.simulate(text, span, origins, |at, _| visit(at))),
        };
        let Automaton { dfa, cache, .. } = &mut *self.0;
        let input = Input::new(text).span(span.clone()).anchored(anchored);
        let start = if BACKWARD { DFA::start_state_reverse } else { DFA::start_state_forward };
        let mut state = start(dfa, cache, &input).map_err(too_complex)?;
        for read in 0..span.len() + 1 {
            let (at, byte) = Self::position(text, &span, read);
            // A DFA reports a match one byte late.
            let next = match byte {
                Some(byte) => dfa.next_state(cache, state, byte),
                None => dfa.next_eoi_state(cache, state),
            };
            state = next.map_err(too_complex)?;
            if state.is_tagged()
                && (state.is_dead() || state.is_match() && text.is_char_boundary(at) && !visit(at))
            {
                return Ok(read);
            }
        }
        Ok(span.len())
    }

    /// Adds to `found` every position that [`Self::scan`] visits.
    pub(super) fn collect(
        &mut self,
        haystack: Haystack,
        span: Range<usize>,
        origins: Origins,
        found: &mut Positions,
    ) -> Result<()> {
        let insert = |at| {
            found.insert(at);
            true
        };
        self.scan(haystack, span, origins, insert).map(drop)
    }

    /// As [`Self::scan`], but `visit` also gets the origin of the longest match that is complete.
    fn simulate(
        &mut self,
        text: &str,
        span: Range<usize>,
        origins: Origins,
        mut visit: impl FnMut(usize, usize) -> bool,
    ) -> usize {
        let Automaton { dfa, seen, step, .. } = &mut *self.0;
        let (nfa, (edge, _)) = (dfa.get_nfa(), Self::position(text, &span, 0));
        seen.resize(nfa.states().len(), 0);
        // Threads are in order of their origins, and the first to reach a state keeps it.
        let (mut threads, mut next_threads) = (Vec::<(StateID, usize)>::new(), Vec::new());
        let mut pending = Vec::new();
        for read in 0..span.len() + 1 {
            let (at, byte) = Self::position(text, &span, read);
            if text.is_char_boundary(at) && origins.allow(at, edge) {
                threads.push((nfa.start_anchored(), at));
            } else if threads.is_empty() && matches!(origins, Origins::Edge) {
                return read;
            }
            *step += 1;
            for (state, origin) in threads.drain(..) {
                pending.push(state);
                while let Some(state) = pending.pop() {
                    if mem::replace(&mut seen[state], *step) == *step {
                        continue;
                    }
                    match nfa.state(state) {
                        State::Look { look, next } => {
                            let look = if BACKWARD { look.reversed() } else { *look };
                            pending.extend(holds(look, nfa, text, at).then_some(next));
                        }
                        State::Union { alternates } => pending.extend(alternates),
                        State::BinaryUnion { alt1, alt2 } => pending.extend([alt1, alt2]),
                        State::Match { .. } if !visit(at, origin) => return read,
                        state => {
                            let next = byte.and_then(|byte| transition(state, byte));
                            next_threads.extend(next.map(|next| (next, origin)));
                        }
                    }
                }
            }
            mem::swap(&mut threads, &mut next_threads);
        }
        span.len()
    }

    /// The position after `read` bytes of a pass, and the byte that comes next.
    #[inline]
    fn position(text: &str, span: &Range<usize>, read: usize) -> (usize, Option<u8>) {
        let at = if BACKWARD { span.end - read } else { span.start + read };
        (at, text.as_bytes().get(at.wrapping_sub(BACKWARD.into())).copied())
    }
}

fn transition(state: &State, byte: u8) -> Option<StateID> {
    match state {
        State::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
        State::Sparse(transitions) => transitions.matches_byte(byte),
        State::Dense(transitions) => transitions.matches_byte(byte),
        _ => None,
    }
}

/// Whether a constraint holds at a position, with the word characters of every script.
fn holds(look: Look, nfa: &NFA, text: &str, at: usize) -> bool {
    let (before, after) = text.split_at(at);
    let (before, after) = (before.ends_with(is_word), after.starts_with(is_word));
    match look {
        Look::WordStartAscii => !before && after,
        Look::WordEndAscii => before && !after,
        Look::WordAscii => before != after,
        Look::WordAsciiNegate => before == after,
        _ => nfa.look_matcher().matches(look, text.as_bytes(), at),
    }
}

/// Finds the longest matches of one pattern from successive starts in a span.
///
/// A pass may read far beyond the match that it finds, as `a|a*b` does in `aaaa`, and many such
/// passes would take quadratic time. Once they have read too much, one backward pass finds the
/// longest match from every remaining start.
pub(super) struct LongestMatches {
    bytes_allowed: usize,
    /// By the distance of a start from the end of the span, the length of its match plus 1, or 0.
    lengths: Vec<u32>,
}

impl LongestMatches {
    pub(super) fn new(span: &Range<usize>) -> Self {
        Self { bytes_allowed: 8 * span.len() + 64, lengths: Vec::new() }
    }

    /// The end of the longest match from the start of `rest`, among `ends`.
    pub(super) fn end(
        &mut self,
        (forward, backward): (&mut Forward, &mut Backward),
        haystack: Haystack,
        rest: Range<usize>,
        ends: Origins,
    ) -> Result<Option<usize>> {
        if self.bytes_allowed > 0 {
            let mut longest = None;
            let read = forward.scan(haystack, rest.clone(), Origins::Edge, |at| {
                if ends.allow(at, rest.end) {
                    longest = Some(at);
                }
                true
            })?;
            self.bytes_allowed = self.bytes_allowed.saturating_sub(read);
            return Ok(longest);
        }
        if self.lengths.is_empty() {
            check_size(rest.len() * size_of::<u32>())?;
            self.lengths.resize(rest.len() + 1, 0);
            backward.simulate(haystack.text, rest.clone(), ends, |start, end| {
                self.lengths[rest.end - start] = (end - start + 1) as u32;
                true
            });
        }
        Ok((self.lengths[rest.len()] as usize).checked_sub(1).map(|length| rest.start + length))
    }
}

impl Forward {
    /// The first position in `span` at which a match from its start ends and `is_wanted` holds.
    pub(super) fn shortest(
        &mut self,
        haystack: Haystack,
        span: Range<usize>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<Option<usize>> {
        let mut shortest = None;
        self.scan(haystack, span, Origins::Edge, |at| {
            shortest = is_wanted(at).then_some(at);
            shortest.is_none()
        })?;
        Ok(shortest)
    }

    pub(super) fn matches_all(&mut self, haystack: Haystack, span: Range<usize>) -> Result<bool> {
        Ok(self.shortest(haystack, span.clone(), |at| at == span.end)?.is_some())
    }
}
