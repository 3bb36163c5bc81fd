//! Segment's tracking API: one call, or a batch of them.

mod order;

use std::collections::BTreeMap;
use std::net::IpAddr;

use chrono::{DateTime, NaiveDateTime};
use serde_json::value::RawValue;
use skein_base::codec::canonical_json;
use skein_base::error::{Result, bail, error};

use crate::{Action, Event};

/// Segment's own limits, which its SDKs keep to.
pub const MAX_BODY_BYTES: usize = 512 << 10;
const MAX_CALL_BYTES: usize = 32 << 10;
const MAX_CALLS: usize = 2500;

/// A batch's context goes into each of its events, so no text may be as long as a body.
const MAX_TEXT_BYTES: usize = 8 << 10;

const DAY: i64 = 86_400_000_000;
const MAX_AGE: i64 = 3653 * DAY;

/// What HTTP tells about a request.
pub struct Origin<'a> {
    /// In microseconds since 1970.
    pub received: i64,
    pub address: IpAddr,
    /// `None` if the sender only passes on what others have done.
    pub user_agent: Option<&'a str>,
}

pub struct Calls {
    pub write_key: Option<String>,
    pub events: Vec<Event>,
    /// Why each of the others is left out.
    pub refused: Vec<String>,
}

/// `route` is `batch`, or the type of the one call that the body holds.
pub fn decode(route: &str, body: &[u8], origin: &Origin) -> Result<Calls> {
    let body = str::from_utf8(body)
        .ok()
        .and_then(|text| serde_json::from_str(text.trim_start_matches('\u{feff}')).ok());
    let not_json = || error!(InvalidTextRepresentation, "the body is not one JSON object in UTF-8");
    let body: &RawValue = body.ok_or_else(not_json)?;
    let request = Object::of(body).ok_or_else(not_json)?;
    let calls = match (route, request.get("batch")) {
        ("batch", calls) => (calls.and_then(|calls| serde_json::from_str(calls.get()).ok()))
            .ok_or_else(|| error!(InvalidParameterValue, "\"batch\" must be an array of calls"))?,
        _ => vec![body],
    };
    if calls.len() > MAX_CALLS {
        bail!(ProgramLimitExceeded, "a batch may have {MAX_CALLS} calls");
    }
    let shared = Context::of(&request, &Context::of_origin(origin))?;
    let (mut events, mut refused) = (Vec::new(), Vec::new());
    for (call, number) in calls.into_iter().zip(1..) {
        match event(call, Some(route).filter(|route| *route != "batch"), &shared, origin.received) {
            Ok(event) => events.push(event),
            Err(error) if route == "batch" => {
                refused.push(format!("call {number}: {}", error.message))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Calls { write_key: request.text("writeKey")?, events, refused })
}

fn event(call: &RawValue, kind: Option<&str>, shared: &Context, received: i64) -> Result<Event> {
    if call.get().len() > MAX_CALL_BYTES {
        bail!(ProgramLimitExceeded, "a call may have {} KiB", MAX_CALL_BYTES >> 10);
    }
    let call = Object::of(call).ok_or_else(|| error!(InvalidParameterValue, "it is no object"))?;
    let (context, properties) = (Context::of(&call, shared)?, call.object("properties")?);
    let (mut url, mut referrer) = (context.url, context.referrer);
    let action = match kind.or(call.text("type")?.as_deref()).unwrap_or_default() {
        "page" | "screen" => {
            url = properties.text("url")?.or(url);
            referrer = properties.text("referrer")?.or(referrer);
            let path = properties.text("path")?.or(context.path);
            let name = call.text("name")?.or(path).or_else(|| url.as_deref().map(path_of));
            Action::Page(name.ok_or_else(|| {
                error!(InvalidParameterValue, "a page needs a name, a path or a url")
            })?)
        }
        "track" => {
            let name = call
                .text("event")?
                .ok_or_else(|| error!(InvalidParameterValue, "\"event\" is missing"))?;
            let order = order::of(&name, &properties)?;
            Action::Track(name, order)
        }
        "identify" => Action::Identify("identify"),
        "group" => Action::Identify("group"),
        "alias" => Action::Identify("alias"),
        _ => bail!(
            InvalidParameterValue,
            "\"type\" must be page, screen, track, identify, group or alias"
        ),
    };
    let details = if let Action::Identify(_) = action { "traits" } else { "properties" };
    let details = call
        .get(details)
        .filter(|details| Object::of(details).is_some_and(|own| !own.0.is_empty()));
    let properties =
        details.map(|details| canonical_json(details.get())).transpose().map_err(|_| {
            error!(
                InvalidParameterValue,
                "its properties hold a NUL, half a character, or too long a number"
            )
        })?;
    let user_id = call.text("userId")?;
    Ok(Event {
        time: time(&call, context.sent, received)?,
        action,
        url,
        referrer,
        message_id: call.text("messageId")?,
        visitor: call.text("anonymousId")?.or(user_id.clone()),
        user_id,
        client: context.client,
        user_agent: context.user_agent,
        properties,
    })
}

/// A `timestamp` is taken as it is. An `originalTimestamp` is by a clock that may be wrong, and only its
/// distance from `sentAt` counts.
fn time(call: &Object, sent: Option<i64>, received: i64) -> Result<i64> {
    let time = match (call.time("timestamp")?, call.time("originalTimestamp")?, sent) {
        (None, Some(original), Some(sent)) => received - (sent - original).max(0),
        (given, original, _) => given.or(original).unwrap_or(received),
    };
    if !(received - MAX_AGE..received + DAY).contains(&time) {
        bail!(DatetimeFieldOverflow, "its time must lie within the last ten years or the next day");
    }
    Ok(time)
}

fn path_of(url: &str) -> String {
    let url = url.split(['?', '#']).next().unwrap_or_default();
    let rest =
        url.split_once("://").map_or(url, |(_, rest)| rest.find('/').map_or("/", |at| &rest[at..]));
    rest.into()
}

/// What a call takes from its batch or from HTTP, unless it says so itself.
#[derive(Default)]
struct Context {
    client: String,
    user_agent: Option<String>,
    url: Option<String>,
    path: Option<String>,
    referrer: Option<String>,
    sent: Option<i64>,
}

impl Context {
    fn of_origin(origin: &Origin) -> Self {
        let agent = origin
            .user_agent
            .map(|agent| agent[..agent.floor_char_boundary(MAX_TEXT_BYTES)].into());
        Self { client: origin.address.to_string(), user_agent: agent, ..Self::default() }
    }

    fn of(call: &Object, outer: &Self) -> Result<Self> {
        let context = call.object("context")?;
        let page = context.object("page")?;
        Ok(Self {
            client: context.text("ip")?.unwrap_or_else(|| outer.client.clone()),
            user_agent: context.text("userAgent")?.or_else(|| outer.user_agent.clone()),
            url: page.text("url")?.or_else(|| outer.url.clone()),
            path: page.text("path")?.or_else(|| outer.path.clone()),
            referrer: page.text("referrer")?.or_else(|| outer.referrer.clone()),
            sent: call.time("sentAt").unwrap_or_default().or(outer.sent),
        })
    }
}

/// A JSON object whose values stay text, so that numbers keep their digits.
#[derive(Default)]
struct Object<'a>(BTreeMap<String, &'a RawValue>);

impl<'a> Object<'a> {
    fn of(json: &'a RawValue) -> Option<Self> {
        serde_json::from_str(json.get()).ok().map(Self)
    }

    fn get(&self, key: &str) -> Option<&'a RawValue> {
        self.0.get(key).copied().filter(|value| value.get() != "null")
    }

    fn object(&self, key: &str) -> Result<Self> {
        // PHP writes an empty object as an array.
        let Some(value) = self.get(key).filter(|value| value.get() != "[]") else {
            return Ok(Self::default());
        };
        Self::of(value).ok_or_else(|| error!(InvalidParameterValue, "\"{key}\" must be an object"))
    }

    /// A string that is not empty, or a number as it is written.
    fn text(&self, key: &str) -> Result<Option<String>> {
        let text = match self.get(key).map(RawValue::get) {
            None => return Ok(None),
            Some(number) if number.starts_with(|c: char| c.is_ascii_digit() || c == '-') => {
                Some(number.into())
            }
            Some(json) => {
                serde_json::from_str::<String>(json).ok().filter(|text| !text.contains('\0'))
            }
        };
        match text {
            Some(text) if text.len() <= MAX_TEXT_BYTES => {
                Ok(Some(text).filter(|text| !text.is_empty()))
            }
            Some(_) => {
                bail!(ProgramLimitExceeded, "\"{key}\" may have {} KiB", MAX_TEXT_BYTES >> 10)
            }
            None => bail!(InvalidParameterValue, "\"{key}\" must be text without NUL"),
        }
    }

    fn time(&self, key: &str) -> Result<Option<i64>> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let zoned = text.parse::<DateTime<chrono::Utc>>();
        let time = zoned.or_else(|_| text.parse::<NaiveDateTime>().map(|time| time.and_utc()));
        let invalid = |_| {
            error!(InvalidDatetimeFormat, "\"{key}\" must be a time such as 2024-03-01T12:00:00Z")
        };
        Ok(Some(time.map_err(invalid)?.timestamp_micros()))
    }
}
