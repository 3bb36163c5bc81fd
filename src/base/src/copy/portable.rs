//! The CSV that skein writes when the choice is its own: safe to open in a spreadsheet, and exact
//! when skein reads it back.
//!
//! Text that a spreadsheet would run gets an apostrophe before it, and quotes around it. Other
//! people's files have leading apostrophes too, so the quotes are what marks an escape. They mean
//! nothing in a file that quotes whatever it can, which its first line shows.

/// Databases dump NULL so, and skein reads it so unless it is quoted.
pub const NULL_MARKER: &str = "\\N";

/// Spreadsheets in East Asian locales also take the full-width forms.
const FORMULA_STARTS: [&str; 8] = ["=", "+", "-", "@", "＝", "＋", "－", "＠"];

/// Whether a spreadsheet may take `text` for a formula.
pub(super) fn is_formula(text: &[u8]) -> bool {
    let starts_with = |start: &&str| text.trim_ascii_start().starts_with(start.as_bytes());
    matches!(text, [b'\t' | b'\r' | b'\n', ..]) || FORMULA_STARTS.iter().any(starts_with)
}

/// Whether `text` gets an apostrophe: it is a formula, or would be read back as an escaped one.
pub fn needs_formula_escape(text: &[u8]) -> bool {
    is_formula(&text[text.iter().take_while(|byte| **byte == b'\'').count()..])
}

/// The text that a field in quotes stands for.
pub fn unescape_formula(quoted: &[u8]) -> &[u8] {
    quoted.strip_prefix(b"'").filter(|text| needs_formula_escape(text)).unwrap_or(quoted)
}

/// Whether a writer that quotes only where it has a reason may have put quotes around `value`.
pub fn has_reason_for_quotes(value: &[u8], delimiter: u8) -> bool {
    value.is_empty()
        || value.trim_ascii() != value
        || value.iter().any(|byte| *byte == delimiter || b"\t;,|\"\r\n".contains(byte))
        || value == NULL_MARKER.as_bytes()
        || unescape_formula(value) != value
}
