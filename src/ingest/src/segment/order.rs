//! The order that an event stands for: an `Order Completed`, or any other with a number as its `revenue`,
//! unless it is one of Segment's for what comes before or after a sale.

use bigdecimal::{BigDecimal, Zero};
use itertools::Itertools;
use serde_json::value::RawValue;
use skein_base::error::{Result, bail};

use super::Object;
use crate::Order;

/// Below what `hits.revenue` holds, and short of any exponent that would take long to write out.
const MAX_AMOUNT: f64 = 1e12;
const MAX_AMOUNT_BYTES: usize = 40;

/// How the names of those events begin.
const NO_SALES: [&str; 8] = [
    "cart ",
    "checkout started",
    "checkout step",
    "payment info",
    "product added",
    "order cancel",
    "order refund",
    "order updated",
];

pub(super) fn of(event: &str, properties: &Object) -> Result<Option<Order>> {
    let event = event.to_lowercase().replace('_', " ");
    if NO_SALES.iter().any(|start| event.starts_with(start)) {
        return Ok(None);
    }
    let revenue = match amount(properties, "revenue")? {
        None if event == "order completed" => amount(properties, "total")?,
        None => return Ok(None),
        revenue => revenue,
    };
    let listed = properties
        .get("products")
        .and_then(|list| serde_json::from_str::<Vec<&RawValue>>(list.get()).ok());
    let (mut lines, mut sum) = (Vec::new(), BigDecimal::zero());
    for product in listed.into_iter().flatten().filter_map(Object::of) {
        let text = |key| product.text(key).ok().flatten();
        let name = text("name").or_else(|| text("sku")).or_else(|| text("product_id"));
        let quantity = amount(&product, "quantity")?.unwrap_or_else(|| 1.into());
        let price = (amount(&product, "price")?.unwrap_or_default() * &quantity).round(4);
        let [category, name] =
            [text("category"), name].map(|text| escaped(&text.unwrap_or_default()));
        lines.push(format!(
            "{category};{name};{};{}",
            quantity.round(0).to_plain_string(),
            price.to_plain_string()
        ));
        sum += price;
        if sum.abs() >= MAX_AMOUNT as u64 {
            bail!(InvalidParameterValue, "its products must add up to less than a trillion");
        }
    }
    // Discounts and shipping belong to no product.
    let rest = revenue.map(|revenue| revenue - sum).filter(|rest| !rest.is_zero());
    lines.extend(rest.map(|rest| format!(";;;{}", rest.to_plain_string())));
    let id = properties
        .text("order_id")
        .ok()
        .flatten()
        .or_else(|| properties.text("orderId").ok().flatten());
    Ok(Some(Order { id, products: lines.iter().join(",") }))
}

/// `None` for what is no number, such as `free`.
fn amount(object: &Object, key: &str) -> Result<Option<BigDecimal>> {
    let text = object.text(key).ok().flatten().unwrap_or_default();
    let text = text.trim().trim_start_matches('$');
    let has_thousands =
        text.rfind(',').is_some_and(|at| text[at..].find('.') == Some(",000".len()));
    let text = if has_thousands { text.replace(',', "") } else { text.into() };
    match text.parse::<f64>().map(f64::abs) {
        Err(_) => Ok(None),
        Ok(..1e-9) => Ok(Some(BigDecimal::zero())),
        Ok(..MAX_AMOUNT) if text.len() <= MAX_AMOUNT_BYTES => {
            Ok(text.parse::<BigDecimal>().ok().map(|amount| amount.round(4)))
        }
        Ok(_) => bail!(InvalidParameterValue, "\"{key}\" must be a number below a trillion"),
    }
}

fn escaped(text: &str) -> String {
    text.chars().flat_map(|c| ",;=^".contains(c).then_some('^').into_iter().chain([c])).collect()
}
