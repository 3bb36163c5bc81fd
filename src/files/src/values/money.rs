//! Amounts with the sign of their currency: `$1,235.50`, `-£5`, `1.235,50 €`, `($5.00)`.

use std::sync::LazyLock;

use regex::Regex;

static AMOUNT: LazyLock<Regex> = LazyLock::new(|| {
    let (currency, number) = (r"[A-Z]{0,2}\p{Sc}", r"[0-9](?:[0-9.,'\s]*[0-9])?");
    let pattern = format!(r"^([-−(])?({currency})?\s*([-−(])?({number})\s*({currency})?(\))?$");
    Regex::new(&pattern).expect("the pattern is valid")
});

pub(super) struct Amount<'a> {
    pub(super) currency: &'a str,
    /// The number as it is written, with a minus in place of an accountant's parentheses.
    pub(super) number: String,
}

impl<'a> Amount<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let may_be_one = !text.is_ascii() || text.contains('$');
        let parts = may_be_one.then(|| AMOUNT.captures(text.trim())).flatten()?;
        let part = |index| parts.get(index).map(|part| part.as_str());
        let (currency, sign) = (part(2).xor(part(5))?, part(1).or(part(3)));
        let is_balanced =
            (sign == Some("(")) == part(6).is_some() && part(1).and(part(3)).is_none();
        is_balanced.then(|| Self {
            currency,
            number: format!("{}{}", sign.map_or("", |_| "-"), &parts[4]),
        })
    }
}
