//! The option letters of a regular expression, from a function's flags or from `(?...)`.

use skein_base::error::{Result, bail};

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Flavor {
    #[default]
    Advanced,
    /// POSIX's extended expressions.
    Extended,
    /// POSIX's basic expressions.
    Basic,
    Literal,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Options {
    pub(super) flavor: Flavor,
    pub(super) ignores_case: bool,
    /// White space and comments are skipped.
    pub(super) is_expanded: bool,
    /// `.` and `[^x]` do not match a newline.
    pub(super) stops_at_newline: bool,
    /// `^` and `$` also match at a newline.
    pub(super) anchors_at_newline: bool,
}

impl Options {
    /// The options of a function's `flags`. The caller sees to `g`.
    pub(super) fn from_flags(flags: &str) -> Result<Self> {
        let mut options = Self::default();
        for flag in flags.chars().filter(|flag| *flag != 'g') {
            // As a flag, though not inside a pattern, PostgreSQL takes `e` for `b`.
            if !options.set(if flag == 'e' { 'b' } else { flag }) {
                bail!(InvalidParameterValue, "invalid regular expression option: \"{flag}\"");
            }
        }
        let shapes_syntax =
            options.is_expanded || options.stops_at_newline || options.anchors_at_newline;
        if options.flavor == Flavor::Literal && shapes_syntax {
            bail!(InvalidRegularExpression, "the option \"q\" goes with no other but \"i\"");
        }
        Ok(options)
    }

    /// Applies an option. Returns false if there is none of that letter.
    pub(super) fn set(&mut self, letter: char) -> bool {
        match letter {
            'b' => self.flavor = Flavor::Basic,
            'e' => self.flavor = Flavor::Extended,
            'q' => self.flavor = Flavor::Literal,
            'c' | 'i' => self.ignores_case = letter == 'i',
            't' | 'x' => self.is_expanded = letter == 'x',
            'm' | 'n' | 'p' | 's' | 'w' => {
                self.stops_at_newline = matches!(letter, 'm' | 'n' | 'p');
                self.anchors_at_newline = matches!(letter, 'm' | 'n' | 'w');
            }
            _ => return false,
        }
        true
    }
}
