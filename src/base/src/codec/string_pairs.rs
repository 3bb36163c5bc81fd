//! JSON objects whose values are all strings, as the tags of metrics are. They come by the million,
//! so they are read and written without a general parser.

/// Fills the empty `pairs` with the members of `json`, if it is an object of strings with no escape and
/// no unusual spacing. Otherwise returns false.
pub fn read_plain_pairs<'a>(json: &'a str, pairs: &mut Vec<(&'a str, &'a str)>) -> bool {
    !any_byte(json, |byte| byte == b'\\' || byte < b' ') && read_members(json, pairs).is_some()
}

fn read_members<'a>(json: &'a str, pairs: &mut Vec<(&'a str, &'a str)>) -> Option<()> {
    let (bytes, mut at) = (json.as_bytes(), 0);
    expect(bytes, &mut at, b'{')?;
    while bytes[at..] != *b"}" {
        if !pairs.is_empty() {
            expect(bytes, &mut at, b',')?;
        }
        let key = string(json, &mut at)?;
        expect(bytes, &mut at, b':')?;
        pairs.push((key, string(json, &mut at)?));
    }
    Some(())
}

/// Moves past a mark, and a space before it.
#[inline(always)]
fn expect(bytes: &[u8], at: &mut usize, mark: u8) -> Option<()> {
    *at += usize::from(*bytes.get(*at)? == b' ');
    (*bytes.get(*at)? == mark).then(|| *at += 1)
}

#[inline(always)]
fn string<'a>(json: &'a str, at: &mut usize) -> Option<&'a str> {
    expect(json.as_bytes(), at, b'"')?;
    let start = *at;
    *at += json.as_bytes()[start..].iter().position(|byte| *byte == b'"')? + 1;
    json.get(start..*at - 1)
}

/// Writes an object as `jsonb` spells it, which reorders the `pairs`. Of a repeated key the last wins.
pub fn write_pairs(pairs: &mut [(&str, &str)], out: &mut String) {
    write_pairs_with(pairs, out, |text, out| {
        match any_byte(text, |byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
            true => out.push_str(&serde_json::Value::from(text).to_string()),
            false => write_plain(text, out),
        }
    });
}

/// Like [`write_pairs`], for those that [`read_plain_pairs`] gave.
pub(super) fn write_plain_pairs(pairs: &mut [(&str, &str)], out: &mut String) {
    write_pairs_with(pairs, out, write_plain);
}

#[inline]
fn write_pairs_with(
    pairs: &mut [(&str, &str)],
    out: &mut String,
    write_string: impl Fn(&str, &mut String),
) {
    pairs.sort_by_key(|(key, _)| (key.len(), *key));
    out.push('{');
    for (index, repeats) in pairs.chunk_by(|a, b| a.0 == b.0).enumerate() {
        let (key, value) = repeats[repeats.len() - 1];
        out.push_str(if index > 0 { ", " } else { "" });
        write_string(key, out);
        out.push_str(": ");
        write_string(value, out);
    }
    out.push('}');
}

#[inline(always)]
fn write_plain(text: &str, out: &mut String) {
    out.push('"');
    out.push_str(text);
    out.push('"');
}

/// Like `any`, without the early exit that would keep it from using vector instructions.
#[inline]
fn any_byte(text: &str, test: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(false, |found, byte| found | test(byte))
}
