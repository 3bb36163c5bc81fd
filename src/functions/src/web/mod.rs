//! Functions of web data: user agents, URLs, and Adobe's product and event lists.
//!
//! The submodules have plain functions of text, and this module gives them their SQL names. Hits
//! repeat their agents and referrers, so a function of one argument runs once per distinct value of
//! a batch.

mod agent;
mod bot;
mod funnel;
mod list;
mod session;
pub mod url;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, ListBuilder,
    StringViewArray, StringViewBuilder, UInt32Array,
};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use hashbrown::HashMap;
use skein_base::error::error;
use skein_base::types::TYPE_NAME;

pub use bot::{is_bot, is_client_library};
pub use funnel::FunnelDepth;
pub use list::unreadable_amount;
pub(crate) use session::SessionNumber;

use list::{MONEY_PRECISION, MONEY_SCALE, ProductField};

const TEXT: DataType = DataType::Utf8View;
const MONEY: DataType = DataType::Decimal128(MONEY_PRECISION, MONEY_SCALE);

pub fn functions() -> Vec<ScalarUDF> {
    use DataType::{Boolean, Int64};
    let jsonb = |name| {
        Field::new(name, TEXT, true).with_metadata([(TYPE_NAME.into(), "jsonb".into())].into())
    };
    let of_text = |result, kernel| WebFunction::udf(result, vec![TEXT], kernel);
    let field = |name, data_type| Field::new(name, data_type, true);
    vec![
        of_text(field("browser_family", TEXT), |args| text(args, |ua| Some(agent::browser(ua)))),
        of_text(field("operating_system", TEXT), |args| text(args, |ua| Some(agent::system(ua)))),
        of_text(field("device_type", TEXT), |args| text(args, |ua| Some(agent::device(ua)))),
        of_text(field("is_asset", Boolean), |args| {
            per_distinct::<BooleanArray, _>(args, |path| Some(url::is_asset(path)))
        }),
        of_text(field("is_bot", Boolean), |args| {
            per_distinct::<BooleanArray, _>(args, |ua| Some(bot::is_bot(ua)))
        }),
        of_text(field("url_host", TEXT), |args| text(args, url::host)),
        of_text(field("url_domain", TEXT), |args| text(args, url::domain)),
        of_text(field("url_path", TEXT), |args| text(args, |url| Some(url::path(url)))),
        WebFunction::udf(field("url_parameter", TEXT), vec![TEXT, TEXT], url_parameter),
        of_text(field("cohort_days", DataType::Float64), cohort_days),
        of_text(field("list_items", DataType::new_list(TEXT, true)), list_items),
        WebFunction::udf(field("event_count", Int64), vec![TEXT, Int64], event_count),
        of_text(field("event_id", Int64), |args| {
            per_distinct::<Int64Array, _>(args, list::event_id)
        }),
        of_text(field("event_value", MONEY), |args| money(args, list::event_value)),
        of_text(field("product_category", TEXT), |args| {
            text(args, |product| list::product_text(product, ProductField::Category))
        }),
        of_text(field("product_name", TEXT), |args| {
            text(args, |product| list::product_text(product, ProductField::Name))
        }),
        of_text(field("product_quantity", Int64), |args| {
            per_distinct::<Int64Array, _>(args, list::total_quantity)
        }),
        of_text(field("product_price", MONEY), |args| money(args, list::total_price)),
        of_text(jsonb("product_events"), |args| {
            text(args, |product| list::product_pairs(product, ProductField::Events))
        }),
        of_text(jsonb("product_evars"), |args| {
            text(args, |product| list::product_pairs(product, ProductField::Evars))
        }),
    ]
}

type Kernel = fn(&[ArrayRef]) -> Result<ArrayRef>;

#[derive(Debug)]
struct WebFunction {
    /// The result's field, which has the function's name.
    result: FieldRef,
    signature: Signature,
    kernel: Kernel,
}

impl WebFunction {
    fn udf(result: Field, arguments: Vec<DataType>, kernel: Kernel) -> ScalarUDF {
        let signature = Signature::exact(arguments, Volatility::Immutable);
        Self { result: Arc::new(result), signature, kernel }.into()
    }
}

impl PartialEq for WebFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for WebFunction {}

impl Hash for WebFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl ScalarUDFImpl for WebFunction {
    fn name(&self) -> &str {
        self.result.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.result.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&self.result))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = call.args.into_iter().map(|argument| argument.into_array(call.number_rows));
        (self.kernel)(&arrays.collect::<Result<Vec<_>>>()?).map(ColumnarValue::Array)
    }
}

/// Applies `function` to each distinct value of the first argument. NULL gives NULL.
fn per_distinct<'a, A, T>(
    args: &'a [ArrayRef],
    function: impl Fn(&'a str) -> Option<T>,
) -> Result<ArrayRef>
where
    A: Array + FromIterator<Option<T>>,
{
    let mut indexes = HashMap::new();
    let mut results = Vec::new();
    let mut index_of = |value| {
        *indexes.entry(value).or_insert_with(|| {
            results.push(function(value));
            results.len() as u32 - 1
        })
    };
    let rows: UInt32Array =
        args[0].as_string_view().iter().map(|row| row.map(&mut index_of)).collect();
    // A NULL row still points at the first result, so there must be one.
    results.push(None);
    Ok(take(&A::from_iter(results), &rows, None)?)
}

fn text<'a, T: AsRef<str>>(
    args: &'a [ArrayRef],
    function: impl Fn(&'a str) -> Option<T>,
) -> Result<ArrayRef> {
    per_distinct::<StringViewArray, _>(args, function)
}

fn money(args: &[ArrayRef], function: fn(&str) -> Option<i128>) -> Result<ArrayRef> {
    let amounts: Decimal128Array =
        args[0].as_string_view().iter().map(|row| row.and_then(function)).collect();
    amounts.validate_decimal_precision(MONEY_PRECISION)?;
    Ok(Arc::new(amounts.with_data_type(MONEY)))
}

fn url_parameter(args: &[ArrayRef]) -> Result<ArrayRef> {
    let rows = args[0].as_string_view().iter().zip(args[1].as_string_view());
    Ok(Arc::new(rows.map(|(url, name)| url::parameter(url?, name?)).collect::<StringViewArray>()))
}

fn event_count(args: &[ArrayRef]) -> Result<ArrayRef> {
    let rows = args[0].as_string_view().iter().zip(args[1].as_primitive::<Int64Type>());
    let counts = rows.map(|(events, id)| Some(list::event_count(events?, id?)));
    Ok(Arc::new(counts.collect::<Int64Array>()))
}

/// The mean length of a unit by which `retention` can count.
fn cohort_days(args: &[ArrayRef]) -> Result<ArrayRef> {
    let days = |unit: &str| match unit.to_ascii_lowercase().trim_end_matches('s') {
        "day" => Ok(1.0),
        "week" => Ok(7.0),
        "month" => Ok(365.2425 / 12.0),
        "quarter" => Ok(365.2425 / 4.0),
        "year" => Ok(365.2425),
        _ => Err(error!(
            InvalidParameterValue,
            "cohorts go by day, week, month, quarter or year, not by \"{unit}\""
        )),
    };
    let rows = args[0].as_string_view().iter().map(|unit| unit.map(days).transpose());
    Ok(Arc::new(rows.collect::<Result<Float64Array, _>>()?))
}

fn list_items(args: &[ArrayRef]) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for row in args[0].as_string_view() {
        lists.append_option(row.map(|row| list::items(row).map(Some)));
    }
    Ok(Arc::new(lists.finish()))
}
