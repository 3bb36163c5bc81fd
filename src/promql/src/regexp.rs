//! Prometheus's regular expressions, which are Go's, in the syntax of the `regex` crate.

use std::iter::Peekable;
use std::str::Chars;

/// An expression that matches whole texts, and in which a dot also matches a newline.
pub(crate) fn anchored(pattern: &str) -> String {
    let (mut out, mut chars, mut in_class) =
        (String::from("^(?s:"), pattern.chars().peekable(), false);
    while let Some(c) = chars.next() {
        match c {
            '\\' => escape(&mut chars, in_class, &mut out),
            '[' if !in_class => {
                in_class = true;
                out.push('[');
                out.extend(chars.next_if_eq(&'^'));
                out.extend(chars.next_if_eq(&']').map(|_| r"\]"));
            }
            '[' if chars.peek() == Some(&':') => {
                out.push('[');
                copy_through(&mut chars, ']', &mut out);
            }
            // The crate has nested classes, and operators on them.
            '[' | '&' | '~' if in_class => out.extend(['\\', c]),
            '-' if in_class && (out.ends_with('-') || chars.peek() == Some(&'-')) => {
                out.push_str(r"\-")
            }
            '{' if !in_class && !is_repetition(chars.clone()) => out.push_str(r"\{"),
            _ => {
                in_class &= c != ']';
                out.push(c);
            }
        }
    }
    out + ")$"
}

/// Translates what follows a backslash. Go's classes are of ASCII alone.
fn escape(chars: &mut Peekable<Chars>, in_class: bool, out: &mut String) {
    let Some(c) = chars.next() else { return out.push('\\') };
    let members = match c.to_ascii_lowercase() {
        'd' => "0-9",
        'w' => "0-9A-Za-z_",
        's' => r"\t\n\f\r ",
        'b' if !in_class => return out.push_str(&format!(r"(?-u:\{c})")),
        '<' | '>' => return out.push(c),
        'q' if c == 'Q' => {
            let mut literal = String::new();
            while let Some(c) =
                chars.next().filter(|c| *c != '\\' || chars.next_if_eq(&'E').is_none())
            {
                literal.push(c);
            }
            return out.push_str(&regex::escape(&literal));
        }
        _ => {
            out.extend(['\\', c]);
            if matches!(c, 'p' | 'P' | 'x') && chars.peek() == Some(&'{') {
                copy_through(chars, '}', out);
            }
            return;
        }
    };
    out.extend(["[", if c.is_uppercase() { "^" } else { "" }, members, "]"]);
    // No range starts at a class.
    out.extend(chars.next_if(|next| in_class && *next == '-').map(|_| r"\-"));
}

fn copy_through(chars: &mut Peekable<Chars>, end: char, out: &mut String) {
    out.extend(itertools::Itertools::take_while_inclusive(chars, |c| *c != end));
}

/// Whether a brace is followed by `3}`, `3,}` or `3,5}`. Any other stands for itself.
fn is_repetition(mut chars: Peekable<Chars>) -> bool {
    let digits = |chars: &mut Peekable<Chars>| {
        std::iter::from_fn(|| chars.next_if(char::is_ascii_digit)).count()
    };
    let has_least = digits(&mut chars) > 0;
    chars.next_if_eq(&',').map(|_| digits(&mut chars));
    has_least && chars.next() == Some('}')
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_mean_what_they_do_in_go() {
        for (pattern, matched, other) in [
            (r"[\w-.]+", "a-b.c", "é"),
            (r"[^[]+|[]x]", "a]", "a["),
            (r"\Qa.b\E\d{2,}", "a.b12", "axb12"),
            (r"a\<b\>", "a<b>", "ab"),
            (r"a{b}|/{id}/.", "/{id}/\n", "a"),
            (r"[[:alpha:]&&\S]\p{Greek}\b?", "&λ", " λ"),
        ] {
            let regex = regex::Regex::new(&super::anchored(pattern)).unwrap();
            assert!(regex.is_match(matched) && !regex.is_match(other), "{pattern}");
        }
    }
}
