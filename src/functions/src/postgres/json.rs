//! Functions of `json` and `jsonb`.
//!
//! Both types are stored as text, `jsonb` in its one canonical spelling. A part of canonical text
//! is canonical, so what is extracted from a value is a substring of it, and nothing is rebuilt.

use std::borrow::Cow;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray};
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use memchr::memmem::Finder;
use serde_json::value::RawValue;
use skein_base::codec::{
    self, Zone, canonical_json, check_json_size, json_elements, json_members, json_unquoted,
};

use super::kernel::prelude::*;
use super::text::row_of;

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "->"(json: Jsonb, key: Text) -> Jsonb { let mut keys = Memo::new() } =
        keys.get(key, MemberFinder::new)?.find(json, key)?;
    "->"(json: Jsonb, index: Int4) -> Jsonb = item_or_scalar(json, index)?;
    "->>"(json: Jsonb, key: Text) -> Text { let mut keys = Memo::new() } =
        as_text(keys.get(key, MemberFinder::new)?.find(json, key)?)?;
    "->>"(json: Jsonb, index: Int4) -> Text = as_text(item_or_scalar(json, index)?)?;
    "#>"(json: Jsonb, path: Texts) -> Jsonb = at_path(json, &path)?;
    "#>>"(json: Jsonb, path: Texts) -> Text = as_text(at_path(json, &path)?)?;
    "->"(json: Json, key: Text) -> Json = member(json, key)?;
    "->"(json: Json, index: Int4) -> Json = item(json, index)?;
    "->>"(json: Json, key: Text) -> Text = as_text(member(json, key)?)?;
    "->>"(json: Json, index: Int4) -> Text = as_text(item(json, index)?)?;
    "#>"(json: Json, path: Texts) -> Json = at_path(json, &path)?;
    "#>>"(json: Json, path: Texts) -> Text = as_text(at_path(json, &path)?)?;
    // A series' tags are text, because Grafana cannot plot a result that has a jsonb column.
    "->>"(json: Text, key: Text) -> Text = as_text(member(parsed::<&RawValue>(json)?.get(), key)?)?;
    "->"(json: Text, key: Text) -> Jsonb = member(&canonical_json(json)?, key)?.map(String::from);

    "@>"(a: Jsonb, b: Jsonb) -> Bool = contains(a, b, true)?;
    "<@"(a: Jsonb, b: Jsonb) -> Bool = contains(b, a, true)?;
    "?"(json: Jsonb, key: Text) -> Bool = has(json, key)?;
    "?|"(json: Jsonb, keys: Texts) -> Bool =
        keys.iter().flatten().map(|key| has(json, key)).fold_ok(false, |a, b| a || b)?;
    "?&"(json: Jsonb, keys: Texts) -> Bool =
        keys.iter().flatten().map(|key| has(json, key)).fold_ok(true, |a, b| a && b)?;
    "||"(a: Jsonb, b: Jsonb) -> Jsonb = merge(a, b)?;
    "-"(json: Jsonb, key: Text) -> Jsonb = remove(json, &[Some(key)])?;
    "-"(json: Jsonb, keys: Texts) -> Jsonb = remove(json, &keys)?;
    "-"(json: Jsonb, index: Int4) -> Jsonb = remove_item(json, index)?;
    "#-"(json: Jsonb, path: Texts) -> Jsonb = set(container(json)?, &path, None, false)?;
    "jsonb_set"(json: Jsonb, path: Texts, new: Jsonb) -> Jsonb =
        set(container(json)?, &path, Some(new), true)?;
    "jsonb_set"(json: Jsonb, path: Texts, new: Jsonb, create: Bool) -> Jsonb =
        set(container(json)?, &path, Some(new), create)?;
    "jsonb_strip_nulls"(json: Jsonb) -> Jsonb = canonical_json(&strip_nulls(json)?)?;
    "json_strip_nulls"(json: Json) -> Json = strip_nulls(json)?;
    "json record"(json: Json) -> Json = expect(json, "object").map(|()| json)?;
    "jsonb_pretty"(json: Jsonb) -> Text = pretty(json, "")?;
    "jsonb_exists"(json: Jsonb, key: Text) -> Bool = has(json, key)?;
    "jsonb_typeof"(json: Jsonb) -> Text = kind(json);
    "json_typeof"(json: Json) -> Text = kind(json);
    "jsonb_array_length"(json: Jsonb) -> Int4 = items(json)?.len() as i32;
    "json_array_length"(json: Json) -> Int4 = items(json)?.len() as i32;

    "jsonb_object_keys as array"(json: Jsonb) -> Texts = keys(json)?;
    "json_object_keys as array"(json: Json) -> Texts = keys(json)?;
    "jsonb_each as array"(json: Jsonb) -> Jsonbs = values(json)?;
    "json_each as array"(json: Json) -> Jsons = values(json)?;
    "jsonb_each_text as array"(json: Jsonb) -> Texts = all_as_text(values(json)?)?;
    "json_each_text as array"(json: Json) -> Texts = all_as_text(values(json)?)?;
    "jsonb_array_elements as array"(json: Jsonb) -> Jsonbs = items(json)?;
    "json_array_elements as array"(json: Json) -> Jsons = items(json)?;
    "jsonb_array_elements_text as array"(json: Jsonb) -> Texts = all_as_text(items(json)?)?;
    "json_array_elements_text as array"(json: Json) -> Texts = all_as_text(items(json)?)?;
};

const fn builder(
    name: &'static str,
    params: &'static [Param],
    ty: PgType,
    kernel: fn(&KernelCall) -> Result<ArrayRef>,
) -> Function {
    Function::new(name, params, Returns::Is(ty), kernel)
}

const ANY: &[Param] = &[Param::Any];
const JSON_PATH: &[Param] = &[Json::PARAM, Text::PARAM];
const JSONB_PATH: &[Param] = &[Jsonb::PARAM, Text::PARAM];

pub(super) static BUILDERS: &[Function] = &[
    builder("to_json", ANY, PgType::Json, build_single),
    builder("to_jsonb", ANY, PgType::Jsonb, build_single),
    builder("row_to_json", ANY, PgType::Json, build_single),
    builder("array_to_json", ANY, PgType::Json, build_single),
    builder("json element", ANY, PgType::Text, build_single).non_strict(),
    builder("json member", &[Param::Any; 2], PgType::Text, |call| build(call, pairs)).non_strict(),
    builder("json_build_array", ANY, PgType::Json, build_array).variadic().non_strict(),
    builder("jsonb_build_array", ANY, PgType::Jsonb, build_array).variadic().non_strict(),
    builder("json_build_object", ANY, PgType::Json, build_object).variadic().non_strict(),
    builder("jsonb_build_object", ANY, PgType::Jsonb, build_object).variadic().non_strict(),
    builder("json_extract_path", JSON_PATH, PgType::Json, extract_path).variadic(),
    builder("jsonb_extract_path", JSONB_PATH, PgType::Jsonb, extract_path).variadic(),
    builder("json_extract_path_text", JSON_PATH, PgType::Text, extract_path).variadic(),
    builder("jsonb_extract_path_text", JSONB_PATH, PgType::Text, extract_path).variadic(),
];

/// `json -> key` or `json ->> key`, for `jsonb`.
pub(crate) fn member_call(operator: &str, json: Expr, key: &str) -> Expr {
    let takes_key =
        |own: &&Function| own.name == operator && own.params == [Jsonb::PARAM, Text::PARAM];
    let function = FUNCTIONS.iter().find(takes_key).expect("both operators take a key");
    function.call(vec![Typed { expr: json, ty: PgType::Jsonb }, key.into()], Zone::UTC).expr
}

fn invalid(cause: serde_json::Error) -> Error {
    error!(InvalidTextRepresentation, "invalid input syntax for type json: {cause}")
}

fn parsed<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
    serde_json::from_str(json).map_err(invalid)
}

pub(super) fn kind(json: &str) -> &'static str {
    match json.trim_ascii_start().bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

fn expect(json: &str, wanted: &str) -> Result<()> {
    if kind(json) != wanted {
        bail!(InvalidParameterValue, "expected a JSON {wanted}, not {}", kind(json));
    }
    Ok(())
}

pub(super) type Members<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// An object's members in their order, repeated keys included.
pub(super) fn members(json: &str) -> Result<Members<'_>> {
    expect(json, "object")?;
    check_json_size(json)?;
    json_members(json).map(|(key, value)| Ok((json_unquoted(key)?, value))).collect()
}

pub(super) fn items(json: &str) -> Result<Vec<&str>> {
    expect(json, "array")?;
    check_json_size(json)?;
    Ok(json_elements(json).collect())
}

fn keys(json: &str) -> Result<Vec<Cow<'_, str>>> {
    Ok(members(json)?.into_iter().map(|(key, _)| key).collect())
}

fn values(json: &str) -> Result<Vec<&str>> {
    Ok(members(json)?.into_iter().map(|(_, value)| value).collect())
}

pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn as_text(json: Option<&str>) -> Result<Option<Cow<'_, str>>> {
    match json.filter(|json| json.trim_ascii() != "null").map(json_unquoted).transpose()? {
        Some(Cow::Owned(text)) if text.contains('\0') => {
            bail!(UntranslatableCharacter, "\\u0000 cannot be converted to text")
        }
        text => Ok(text),
    }
}

fn all_as_text(values: Vec<&str>) -> Result<Vec<Option<Cow<'_, str>>>> {
    values.into_iter().map(|value| as_text(Some(value))).collect()
}

pub(super) fn member<'a>(json: &'a str, key: &str) -> Result<Option<&'a str>> {
    if kind(json) != "object" {
        return Ok(None);
    }
    let mut found = None;
    for (name, value) in json_members(json) {
        // An escape only makes a name longer.
        if name.len() >= key.len() + 2 && json_unquoted(name)? == key {
            found = Some(value);
        }
    }
    Ok(found)
}

/// Finds a member of `jsonb` by searching for its key as that is spelled there.
struct MemberFinder(Finder<'static>);

impl MemberFinder {
    fn new(key: &str) -> Result<Self> {
        Ok(Self(Finder::new(&format!("{}: ", quoted(key))).into_owned()))
    }

    #[inline]
    fn find<'a>(&self, json: &'a str, key: &str) -> Result<Option<&'a str>> {
        let Some(at) = self.0.find(json.as_bytes()) else { return Ok(None) };
        // The match is a key of the outermost object if nothing is nested or escaped before it, and its
        // first quote opens a string. One that closes a string is followed by punctuation.
        let is_outermost = json.starts_with('{')
            && !key.starts_with([',', ':', '}', ']'])
            && memchr::memchr3(b'{', b'[', b'\\', &json.as_bytes()[1..at]).is_none();
        match is_outermost {
            // The colon before the value stands in for an array's bracket.
            true => Ok(json_elements(&json[at + self.0.needle().len() - 2..]).next()),
            false => member(json, key),
        }
    }
}

/// The offset of an array index, if it is in range. A negative index counts from the end.
fn offset(index: i32, length: usize) -> Option<usize> {
    let offset =
        if index < 0 { length.checked_sub(index.unsigned_abs() as usize)? } else { index as usize };
    (offset < length).then_some(offset)
}

fn item(json: &str, index: i32) -> Result<Option<&str>> {
    let items = if kind(json) == "array" { items(json)? } else { vec![] };
    Ok(offset(index, items.len()).map(|offset| items[offset]))
}

/// PostgreSQL subscripts a `jsonb` scalar as an array of itself.
fn item_or_scalar(json: &str, index: i32) -> Result<Option<&str>> {
    match kind(json) {
        "array" | "object" => item(json, index),
        _ => Ok(offset(index, 1).map(|_| json)),
    }
}

fn at_path<'a>(json: &'a str, path: &[Option<&str>]) -> Result<Option<&'a str>> {
    path.iter().try_fold(Some(json), |json, step| match json.zip(*step) {
        Some((json, step)) if kind(json) == "array" => {
            step.parse().map_or(Ok(None), |i| item(json, i))
        }
        Some((json, step)) => member(json, step),
        None => Ok(None),
    })
}

fn has(json: &str, key: &str) -> Result<bool> {
    Ok(match kind(json) {
        "object" => member(json, key)?.is_some(),
        "array" => items(json)?.contains(&quoted(key).as_str()),
        _ => json == quoted(key),
    })
}

fn contains(whole: &str, part: &str, is_top: bool) -> Result<bool> {
    let among =
        |part| items(whole)?.iter().map(|w| contains(w, part, false)).fold_ok(false, |a, b| a || b);
    match (kind(whole), kind(part)) {
        ("object", "object") => members(part)?
            .iter()
            .map(|(key, value)| {
                member(whole, key)?.map_or(Ok(false), |w| contains(w, value, false))
            })
            .fold_ok(true, |a, b| a && b),
        ("array", "array") => items(part)?.into_iter().map(among).fold_ok(true, |a, b| a && b),
        ("array", other) if is_top && other != "object" => among(part),
        ("number", "number") => Ok(codec::parse_numeric(whole)? == codec::parse_numeric(part)?),
        _ => Ok(whole == part),
    }
}

fn object<K: AsRef<str>, V: AsRef<str>>(
    members: impl IntoIterator<Item = (K, V)>,
) -> Result<String> {
    let mut members =
        members.into_iter().map(|(k, v)| format!("{}:{}", quoted(k.as_ref()), v.as_ref()));
    canonical_json(&format!("{{{}}}", members.join(",")))
}

pub(super) fn array<V: std::fmt::Display>(items: impl IntoIterator<Item = V>) -> String {
    format!("[{}]", items.into_iter().join(", "))
}

fn merge(a: &str, b: &str) -> Result<String> {
    if (kind(a), kind(b)) == ("object", "object") {
        return object(members(a)?.into_iter().chain(members(b)?));
    }
    let [a, b] = [a, b].map(|json| items(json).unwrap_or_else(|_| vec![json]));
    Ok(array(a.into_iter().chain(b)))
}

fn remove(json: &str, keys: &[Option<&str>]) -> Result<String> {
    if kind(json) == "array" {
        let removed: Vec<_> = keys.iter().flatten().map(|key| quoted(key)).collect();
        return Ok(array(
            items(json)?.into_iter().filter(|item| !removed.iter().any(|g| g == item)),
        ));
    }
    object(members(json)?.into_iter().filter(|(key, _)| !keys.contains(&Some(key))))
}

fn remove_item(json: &str, index: i32) -> Result<String> {
    expect(json, "array")?;
    set(json, &[Some(&index.to_string())], None, false)
}

/// Refuses a scalar, which has no path to change.
fn container(json: &str) -> Result<&str> {
    if !matches!(kind(json), "object" | "array") {
        bail!(InvalidParameterValue, "cannot change a path in a JSON {}", kind(json));
    }
    Ok(json)
}

/// Replaces what is at the end of a path or, given nothing new, removes it.
fn set(json: &str, path: &[Option<&str>], new: Option<&str>, create: bool) -> Result<String> {
    let Some((step, rest)) = path.split_first() else { return Ok(json.into()) };
    let step =
        step.ok_or_else(|| error!(NullValueNotAllowed, "a path cannot have a null in it"))?;
    let changed = |old: Option<&str>| match (old, rest) {
        (Some(old), [_, ..]) => set(old, rest, new, create).map(Some),
        _ => Ok(new.filter(|_| old.is_some() || create && rest.is_empty()).map(String::from)),
    };
    match kind(json) {
        "object" => {
            let kept = members(json)?.into_iter().filter(|(key, _)| key != step);
            let new = changed(member(json, step)?)?.map(|value| (step.into(), value));
            object(kept.map(|(key, value)| (key, value.to_owned())).chain(new))
        }
        "array" => {
            let mut items: Vec<String> = items(json)?.into_iter().map(String::from).collect();
            let index = codec::parse_integer::<i32>(step)?;
            let range = match offset(index, items.len()) {
                Some(offset) => offset..offset + 1,
                None if index < 0 => 0..0,
                None => items.len()..items.len(),
            };
            let new = changed(items[range.clone()].first().map(String::as_str))?;
            items.splice(range, new);
            Ok(array(items))
        }
        _ => Ok(json.into()),
    }
}

/// Leaves out the members that are null, and all white space.
fn strip_nulls(json: &str) -> Result<String> {
    let parts = match kind(json) {
        "object" => {
            let kept = members(json)?.into_iter().filter(|(_, value)| kind(value) != "null");
            let member =
                |(key, value): (Cow<str>, _)| Ok(quoted(&key) + ":" + &strip_nulls(value)?);
            return Ok(format!("{{{}}}", kept.map(member).collect::<Result<Vec<_>>>()?.join(",")));
        }
        "array" => items(json)?.into_iter().map(strip_nulls),
        _ => return Ok(json.trim_ascii().into()),
    };
    Ok(format!("[{}]", parts.collect::<Result<Vec<_>>>()?.join(",")))
}

fn pretty(json: &str, indent: &str) -> Result<String> {
    let (open, close, parts): (_, _, Vec<_>) = match kind(json) {
        "object" => {
            ('{', '}', members(json)?.into_iter().map(|(k, v)| (quoted(&k) + ": ", v)).collect())
        }
        "array" => ('[', ']', items(json)?.into_iter().map(|item| (String::new(), item)).collect()),
        _ => return Ok(json.into()),
    };
    let inner = format!("{indent}    ");
    let line = |(label, value)| pretty(value, &inner).map(|text| format!("\n{inner}{label}{text}"));
    let lines = parts.into_iter().map(line);
    Ok(format!(
        "{open}{}\n{indent}{close}",
        lines.process_results(|lines| checked_join(lines, ","))??
    ))
}

/// Bytes in PostgreSQL's order of `jsonb`: by kind, then by size, then part by part.
pub(super) fn sort_key(json: &str) -> Result<Vec<u8>> {
    let string = |text: &str| [text.as_bytes(), &[0]].concat();
    let sized = |parts: Vec<Vec<u8>>| {
        [(parts.len() as u32).to_be_bytes().to_vec(), parts.concat()].concat()
    };
    let (rank, content) = match kind(json) {
        "null" => (0, vec![]),
        "string" => (1, string(&json_unquoted(json)?)),
        "number" => {
            let (digits, scale) = codec::parse_numeric(json)?.normalized().into_bigint_and_scale();
            let digits = digits.magnitude().to_string();
            let exponent = ((digits.len() as i64 - scale) ^ i64::MIN).to_be_bytes();
            let magnitude = exponent.into_iter().chain(string(&digits));
            let signed = match json.starts_with('-') {
                _ if digits == "0" => vec![1],
                true => std::iter::once(0).chain(magnitude.map(|byte| !byte)).collect(),
                false => std::iter::once(2).chain(magnitude).collect(),
            };
            (2, signed)
        }
        "boolean" => (3, vec![u8::from(json == "true")]),
        "array" => (4, sized(items(json)?.into_iter().map(sort_key).try_collect()?)),
        _ => {
            let part =
                |(key, value): (Cow<str>, _)| sort_key(value).map(|v| [string(&key), v].concat());
            (5, sized(members(json)?.into_iter().map(part).try_collect()?))
        }
    };
    Ok([vec![rank], content].concat())
}

/// Each value of a column as JSON, with `null` for NULL.
fn encode(values: &ArrayRef, ty: PgType, zone: Zone) -> Result<Vec<String>> {
    let or_null =
        |(row, json): (usize, String)| if values.is_null(row) { "null".into() } else { json };
    let encoded: Vec<String> = if let Some(element) = ty.element() {
        let lists = values.as_list::<i32>();
        let all = encode(lists.values(), element, zone)?;
        let list =
            |ends: &[i32]| format!("[{}]", all[ends[0] as usize..ends[1] as usize].join(","));
        lists.value_offsets().windows(2).map(list).collect()
    } else if let Some(records) = values.as_struct_opt() {
        let columns = records.fields().iter().zip(records.columns());
        let columns = columns.map(|(f, c)| Ok((quoted(f.name()), encode(c, PgType::of(f), zone)?)));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let fields =
            |row: usize| columns.iter().map(|(name, c)| format!("{name}:{}", c[row])).join(",");
        (0..values.len()).map(|row| format!("{{{}}}", fields(row))).collect()
    } else {
        let texts = codec::to_text(values, ty, zone)?;
        texts.iter().map(|text| encode_scalar(text.unwrap_or_default(), ty)).collect()
    };
    Ok(encoded.into_iter().enumerate().map(or_null).collect())
}

fn encode_scalar(text: &str, ty: PgType) -> String {
    match ty {
        PgType::Bool => (text == "t").to_string(),
        PgType::Json | PgType::Jsonb => text.into(),
        PgType::Timestamp | PgType::Timestamptz => {
            let (time, era) = text.split_at(text.find(" BC").unwrap_or(text.len()));
            let has_whole_hours = matches!(time.as_bytes(), [.., b'+' | b'-', _, _]);
            quoted(&(time.replacen(' ', "T", 1) + if has_whole_hours { ":00" } else { "" } + era))
        }
        _ if ty.is_number() && text.ends_with(|c: char| c.is_ascii_digit()) => text.into(),
        _ => quoted(text),
    }
}

/// Makes each row's result from its arguments as JSON.
fn build(call: &KernelCall, assemble: fn(&[&str]) -> Result<String>) -> Result<ArrayRef> {
    let bytes = |arg: &ArrayRef| (0..arg.len()).map(|row| bytes_at(arg, row)).sum::<usize>();
    check_size(call.args.iter().map(bytes).sum())?;
    let columns = call.args.iter().zip(call.types).map(|(arg, ty)| encode(arg, *ty, call.zone));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut out = Text::writer(call.returns, call.rows);
    for row in 0..call.rows {
        let parts: Vec<_> =
            columns.iter().map(|c| c[broadcast_index(c.len(), row)].as_str()).collect();
        let json = assemble(&parts)?;
        let json = if call.returns == PgType::Jsonb { canonical_json(&json)? } else { json };
        out.push((!call.is_null(row)).then_some(json))?;
    }
    Ok(out.finish())
}

fn build_single(call: &KernelCall) -> Result<ArrayRef> {
    build(call, |parts| Ok(parts.concat()))
}

fn build_array(call: &KernelCall) -> Result<ArrayRef> {
    build(call, |parts| Ok(array(parts)))
}

fn build_object(call: &KernelCall) -> Result<ArrayRef> {
    build(call, |parts| Ok(format!("{{{}}}", pairs(parts)?)))
}

fn pairs(parts: &[&str]) -> Result<String> {
    let pair = |pair: &[&str]| match pair {
        [key, _] if matches!(kind(key), "null" | "object" | "array") => {
            bail!(InvalidParameterValue, "an object's key cannot be {}", kind(key))
        }
        [key, value] => Ok(format!("{} : {value}", quoted(&json_unquoted(key)?))),
        _ => bail!(InvalidParameterValue, "argument list must have even number of elements"),
    };
    Ok(parts.chunks(2).map(pair).collect::<Result<Vec<_>>>()?.join(", "))
}

fn extract_path(call: &KernelCall) -> Result<ArrayRef> {
    let columns: Vec<StringViewArray> =
        call.args.iter().map(|a| a.as_string_view().clone()).collect();
    let mut out = Text::writer(call.returns, call.rows);
    for row in 0..call.rows {
        let args = row_of(&columns, row);
        let found = args[0].map_or(Ok(None), |json| at_path(json, &args[1..]))?;
        out.push(if call.returns == PgType::Text {
            as_text(found)?
        } else {
            found.map(Cow::from)
        })?;
    }
    Ok(out.finish())
}
