//! JSON objects whose values are all strings, as the tags of metrics are. They come by the million,
//! so they are read and written without a general parser.

/// Appends the members of `json` to `pairs`, if it is an object of strings that needs no escapes.
/// Otherwise returns false, having perhaps appended some.
pub fn read_plain_pairs<'a>(json: &'a str, pairs: &mut Vec<(&'a str, &'a str)>) -> bool {
    let after = |text: &'a str, mark| text.trim_start_matches(' ').strip_prefix(mark);
    let string = |text: &'a str| {
        let text = after(text, '"')?;
        let end = text.bytes().position(|byte| byte == b'"')?;
        Some((&text[..end], &text[end + 1..]))
    };
    let mut read = || {
        let mut rest = after(json, '{')?;
        while !rest.starts_with('}') {
            let key;
            (key, rest) = string(if pairs.is_empty() { rest } else { after(rest, ',')? })?;
            let value;
            (value, rest) = string(after(rest, ':')?)?;
            pairs.push((key, value));
        }
        Some(rest == "}")
    };
    !any_byte(json, |byte| byte == b'\\' || byte < b' ') && read() == Some(true)
}

/// Writes an object as `jsonb` spells it, which reorders the `pairs`. Of a repeated key the last wins.
pub fn write_pairs(pairs: &mut [(&str, &str)], out: &mut String) {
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

#[inline]
fn write_string(text: &str, out: &mut String) {
    if text.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.push('"');
        out.push_str(text);
        out.push('"');
    }
}

/// Like `any`, without the early exit that would keep it from using vector instructions.
#[inline]
fn any_byte(text: &str, test: impl Fn(u8) -> bool) -> bool {
    text.bytes().fold(false, |found, byte| found | test(byte))
}
