//! Adobe's lists inside a field.
//!
//! ```text
//! events    1,201=2.50
//! products  category;name;quantity;price;201=1.50|202=3;101=red,category;name;…
//! ```
//!
//! A caret escapes the next separator. Splitting keeps carets, so one item is itself a valid list;
//! they are removed only when a value is returned. As in Adobe's reports, an amount that is not a
//! number counts as missing.

use std::collections::BTreeMap;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use serde_json::Value;

pub(super) const MONEY_PRECISION: u8 = 18;
pub(super) const MONEY_SCALE: i8 = 4;

/// What Adobe writes where there is no value.
const PLACEHOLDERS: [&str; 3] = ["", "::hash::0", "::empty::"];
const ESCAPABLE: [u8; 4] = *b",;=^";

#[derive(Clone, Copy)]
pub(super) enum ProductField {
    Category,
    Name,
    Quantity,
    Price,
    Events,
    Evars,
}

fn starts_with_escape(text: &[u8]) -> bool {
    matches!(text, [b'^', next, ..] if ESCAPABLE.contains(next))
}

fn split_once(text: &str, separator: u8) -> (&str, Option<&str>) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        if bytes[at] == separator {
            return (&text[..at], Some(&text[at + 1..]));
        }
        at += if starts_with_escape(&bytes[at..]) { 2 } else { 1 };
    }
    (text, None)
}

fn split(text: &str, separator: u8) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let part;
        (part, rest) = split_once(rest?, separator);
        Some(part)
    })
}

fn value(text: &str) -> Option<String> {
    if PLACEHOLDERS.contains(&text) {
        return None;
    }
    let mut plain = String::with_capacity(text.len());
    let mut characters = text.chars();
    loop {
        if starts_with_escape(characters.as_str().as_bytes()) {
            characters.next();
        }
        let Some(character) = characters.next() else { return Some(plain) };
        plain.push(character);
    }
}

/// Parses a plain decimal into an unscaled integer at [`MONEY_SCALE`].
fn amount(text: &str) -> Option<i128> {
    let text = text.trim();
    if text.contains(['e', 'E', '_']) {
        return None;
    }
    let exact: BigDecimal = text.parse().ok()?;
    exact
        .with_scale_round(MONEY_SCALE.into(), RoundingMode::HalfUp)
        .into_bigint_and_scale()
        .0
        .to_i128()
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    split(list, b',').filter(|item| !item.is_empty())
}

pub(super) fn event_id(event: &str) -> Option<i64> {
    split_once(event, b'=').0.trim().parse().ok()
}

pub(super) fn event_value(event: &str) -> Option<i128> {
    amount(split_once(event, b'=').1?)
}

pub(super) fn event_count(events: &str, id: i64) -> i64 {
    items(events).filter(|event| event_id(event) == Some(id)).count() as i64
}

fn field(product: &str, field: ProductField) -> Option<&str> {
    split(split_once(product, b',').0, b';').nth(field as usize)
}

pub(super) fn product_text(product: &str, which: ProductField) -> Option<String> {
    value(field(product, which)?)
}

/// A product's events or eVars as a JSON object, its keys in jsonb's order.
pub(super) fn product_pairs(product: &str, which: ProductField) -> Option<String> {
    let pairs =
        split(field(product, which).unwrap_or_default(), b'|').filter(|pair| !pair.is_empty());
    let pairs: BTreeMap<_, _> = pairs
        .map(|pair| split_once(pair, b'='))
        .map(|(id, text)| ((id.len(), id), text.and_then(value)))
        .collect();
    let members = pairs
        .into_iter()
        .map(|((_, id), text)| format!("{}: {}", Value::from(id), Value::from(text)));
    Some(format!("{{{}}}", members.collect::<Vec<_>>().join(", ")))
}

fn total(products: &str, which: ProductField) -> Option<i128> {
    items(products)
        .filter_map(|product| amount(field(product, which)?))
        .reduce(i128::saturating_add)
}

pub(super) fn total_quantity(products: &str) -> Option<i64> {
    (total(products, ProductField::Quantity)? / 10_i128.pow(MONEY_SCALE as u32)).try_into().ok()
}

/// The sum of the prices. Each is already its line's total, so quantities play no part.
pub(super) fn total_price(products: &str) -> Option<i128> {
    total(products, ProductField::Price)
}

/// The first price or quantity that is present but is not a number.
pub fn unreadable_amount(products: &str) -> Option<&str> {
    let is_plain = |text: &str| {
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        text.len() < 20 && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
    };
    let amounts = |product| split(product, b';').skip(ProductField::Quantity as usize).take(2);
    items(products)
        .flat_map(amounts)
        .find(|text| !is_plain(text) && !PLACEHOLDERS.contains(text) && amount(text).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASKET: &str =
        ";tent;2;199.90,Maps;north^, south^; 1^=2^^;3;0.10;201=1.50;1200=a^b|101=::hash::0,;;;;";

    #[test]
    fn prices_are_line_totals() {
        assert_eq!((total_price(BASKET), total_quantity(BASKET)), (Some(200_0000), Some(5)));
        assert_eq!([";;;;", ";a;1;free", ";a", ""].map(total_price), [None; 4]);
        assert_eq!(total_price(";a;1;-0.00005"), Some(-1));
    }

    #[test]
    fn carets_protect_separators() {
        let maps = items(BASKET).nth(1).unwrap();
        assert_eq!(product_text(maps, ProductField::Name).unwrap(), "north, south; 1=2^");
        assert_eq!(
            product_pairs(maps, ProductField::Evars).unwrap(),
            r#"{"101": null, "1200": "a^b"}"#
        );
        assert_eq!(product_text(BASKET, ProductField::Category), None);
    }

    #[test]
    fn events_match_by_whole_id() {
        assert_eq!([1, 10, 201, 2].map(|id| event_count("1,101,201=2,10,1", id)), [2, 1, 1, 0]);
        assert_eq!(["201=2.5", "201"].map(event_value), [Some(2_5000), None]);
    }
}
