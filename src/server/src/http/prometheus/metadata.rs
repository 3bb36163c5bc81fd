//! The routes that list series, label names and label values.

use axum::extract::Path;
use axum::response::Response;
use datafusion::arrow::array::RecordBatch;
use itertools::Itertools;
use serde::Serialize;
use skein_base::error::{Result, bail};
use skein_engine::series::{Listed, Listing, listed_names, listed_series};
use skein_functions::series::time::{HORIZON, Range};
use skein_promql::{Labels, NAME, label_tags, parse_selector};

use super::request::{Failure, Form, required, success_with};
use crate::http::request::with_timeout;

const MAX_SELECTORS: usize = 256;

pub(super) async fn series(mut form: Form) -> Result<Response, Failure> {
    required("match[]", form.0.parameter("match[]"))?;
    let found = list(&mut form, Listed::Series).await?;
    let found = listed_series(&found)?.into_iter();
    let found = found.map(|(name, tags)| Labels { name: name.into(), tags: label_tags(tags) });
    limited(&form, found.sorted_unstable().dedup().collect())
}

pub(super) async fn labels(mut form: Form) -> Result<Response, Failure> {
    let found = list(&mut form, Listed::TagKeys).await?;
    let keys = listed_names(&found);
    let has_series =
        !keys.is_empty() || !listed_names(&list(&mut form, Listed::Metrics).await?).is_empty();
    limited(&form, keys.into_iter().chain(has_series.then_some(NAME)).sorted().dedup().collect())
}

pub(super) async fn values(Path(name): Path<String>, mut form: Form) -> Result<Response, Failure> {
    let name = unescaped(&name).unwrap_or(name);
    let what = if name == NAME { Listed::Metrics } else { Listed::TagValues(Some(name)) };
    let found = list(&mut form, what).await?;
    limited(&form, listed_names(&found).into_iter().filter(|value| !value.is_empty()).collect())
}

async fn list(form: &mut Form, what: Listed) -> Result<Vec<RecordBatch>> {
    if form.0.all("match[]").count() > MAX_SELECTORS {
        bail!(ProgramLimitExceeded, "a request may have at most {MAX_SELECTORS} selectors");
    }
    let selectors = form.0.all("match[]").map(parse_selector).try_collect()?;
    let [start, end] =
        [form.time("start")?.unwrap_or(-HORIZON), form.time("end")?.unwrap_or(HORIZON)]
            .map(|time| time.clamp(-HORIZON, HORIZON));
    let listing = Listing { what, selectors, range: Range { start, end } };
    with_timeout(form.timeout()?, form.0.session.list(&listing)).await
}

fn limited<T: Serialize>(form: &Form, mut results: Vec<T>) -> Result<Response, Failure> {
    let warning = form.limit(&mut results)?;
    Ok(success_with(results, Vec::from_iter(warning), Vec::new()))
}

/// A name as Prometheus escapes it for a path: `U__a_2e_b__c` is `a.b_c`.
fn unescaped(name: &str) -> Option<String> {
    let (mut rest, mut plain) = (name.strip_prefix("U__")?, String::new());
    while let Some((before, after)) = rest.split_once('_') {
        let code;
        (code, rest) = after.split_once('_')?;
        plain.push_str(before);
        plain.push(if code.is_empty() {
            '_'
        } else {
            char::from_u32(u32::from_str_radix(code, 16).ok()?)?
        });
    }
    Some(plain + rest)
}
