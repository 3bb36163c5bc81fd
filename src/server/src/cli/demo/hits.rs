//! Visits to an outdoor shop: people arrive, wander towards the checkout, and mostly leave first.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use skein_base::error::Result;

use super::{WEEK, busyness};

const AGENTS: [&str; 8] = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/26.0 Mobile/15E148 Safari/604.1",
    "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Mobile Safari/537.36",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36 Edg/140.0.0.0",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/26.0 Safari/605.1.15",
    "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/138.0.0.0 Safari/537.36 OPR/122.0.0.0",
    "Mozilla/5.0 (Windows NT 10.0; Trident/7.0; rv:11.0) like Gecko",
];
const REFERRERS: [Option<&str>; 9] = [
    Some("https://www.google.com/"),
    None,
    Some("https://m.facebook.com/"),
    Some("https://www.bing.com/search?q=camping+gear"),
    Some("https://www.reddit.com/r/hiking/"),
    Some("https://duckduckgo.com/"),
    Some("https://www.google.co.uk/"),
    Some("https://t.co/x1"),
    Some("https://news.bbc.co.uk/travel"),
];
/// The query of a visit's first page.
const CAMPAIGNS: [&str; 4] = [
    "?utm_source=newsletter&utm_medium=email&utm_campaign=new-season",
    "?utm_source=google&utm_medium=cpc&utm_campaign=trail-shoes",
    "?utm_source=instagram&utm_medium=social&utm_campaign=wild-camping",
    "?utm_source=newsletter&utm_medium=email&utm_campaign=clearance",
];
const COUNTRIES: [&str; 10] = ["US", "GB", "DE", "CA", "FR", "NL", "AU", "SE", "NZ", "JP"];
/// Category, name and price in cents, best sellers first.
const PRODUCTS: [(&str, &str, u32); 10] = [
    ("Footwear", "Trail shoes", 11_900),
    ("Camping", "Two-person tent", 24_900),
    ("Clothing", "Rain jacket", 13_950),
    ("Packs", "Day pack", 6_490),
    ("Camping", "Sleeping bag", 15_900),
    ("Clothing", "Wool socks", 1_495),
    ("Camping", "Gas stove", 4_250),
    ("Footwear", "Hiking boots", 17_900),
    ("Packs", "Trekking pack", 19_900),
    ("Camping", "Head torch", 2_990),
];

#[derive(Clone, Copy, PartialEq)]
enum Page {
    Home,
    Search,
    Journal,
    Category,
    Product,
    Cart,
    Checkout,
    Thanks,
}

impl Page {
    /// Where people go next, in percent. The rest leave.
    fn next(self) -> &'static [(Self, u32)] {
        match self {
            Self::Home => {
                &[(Self::Category, 42), (Self::Search, 18), (Self::Product, 12), (Self::Journal, 8)]
            }
            Self::Search => &[(Self::Product, 62), (Self::Search, 12), (Self::Home, 8)],
            Self::Journal => &[(Self::Product, 22), (Self::Home, 20)],
            Self::Category => &[(Self::Product, 62), (Self::Category, 16), (Self::Home, 8)],
            Self::Product => &[
                (Self::Category, 26),
                (Self::Product, 24),
                (Self::Cart, 14),
                (Self::Home, 8),
                (Self::Search, 6),
            ],
            Self::Cart => &[(Self::Checkout, 48), (Self::Product, 18), (Self::Home, 8)],
            Self::Checkout => &[(Self::Thanks, 58), (Self::Cart, 12)],
            Self::Thanks => &[(Self::Home, 15)],
        }
    }

    /// Adobe's ids for a product view, a cart addition, a checkout and a purchase.
    fn events(self) -> Option<&'static str> {
        match self {
            Self::Product => Some("2"),
            Self::Cart => Some("12"),
            Self::Checkout => Some("11"),
            Self::Thanks => Some("1"),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
struct Visitor {
    id: (u64, u64),
    agent: &'static str,
    country: &'static str,
    first_referrer: Option<&'static str>,
    visits: i64,
}

#[derive(Clone, Copy)]
struct Hit {
    visitor: Visitor,
    referrer: Option<&'static str>,
    campaign: &'static str,
    visit_start: i64,
    number: i64,
    time: i64,
    page: Page,
    product: (&'static str, &'static str, u32),
    quantity: u32,
}

impl Hit {
    fn page_name(&self) -> String {
        let (category, product, _) = self.product;
        match self.page {
            Page::Home => "Home".into(),
            Page::Search => "Search".into(),
            Page::Journal => format!("Journal: {category}"),
            Page::Category => category.into(),
            Page::Product => format!("{category}: {product}"),
            Page::Cart => "Cart".into(),
            Page::Checkout => "Checkout".into(),
            Page::Thanks => "Thank you".into(),
        }
    }

    fn url(&self) -> String {
        let path = self.page_name().to_lowercase().replace(": ", "/").replace(' ', "-");
        format!("https://shop.example/{path}{}", self.campaign)
    }

    /// The shop names the events of its cart and checkout.
    fn event_name(&self) -> Option<&'static str> {
        match self.page {
            Page::Cart => Some("Product Added"),
            Page::Checkout => Some("Checkout Started"),
            Page::Thanks => Some("Order Completed"),
            _ => None,
        }
    }

    fn properties(&self) -> Option<String> {
        self.event_name().map(|_| format!(r#"{{"category": "{}"}}"#, self.product.0))
    }

    fn product_list(&self) -> Option<String> {
        let ((category, product, price), quantity) = (self.product, self.quantity);
        let total = f64::from(price * quantity) / 100.0;
        self.page.events().map(|_| match self.page {
            Page::Thanks => format!("{category};{product};{quantity};{total:.2}"),
            _ => format!("{category};{product}"),
        })
    }
}

pub(super) fn generate(visits: u32, now: i64) -> Result<RecordBatch> {
    let mut rng = StdRng::seed_from_u64(1);
    let moments = std::iter::repeat_with(|| (now - rng.random_range(0..WEEK), rng.random::<f64>()));
    let busy_moments = moments.filter(|(time, chance)| *chance < busyness(*time));
    let mut starts: Vec<_> = busy_moments.map(|(time, _)| time).take(visits as usize).collect();
    starts.sort_unstable();

    let (mut visitors, mut hits) = (Vec::<Visitor>::new(), Vec::new());
    for start in starts {
        let referrer = popular(&REFERRERS, &mut rng);
        let returning = (!visitors.is_empty() && rng.random_bool(0.35))
            .then(|| rng.random_range(0..visitors.len()));
        let who = returning.unwrap_or_else(|| {
            let (agent, country) = (popular(&AGENTS, &mut rng), popular(&COUNTRIES, &mut rng));
            let (id, first_referrer) = (rng.random(), referrer);
            visitors.push(Visitor { id, agent, country, first_referrer, visits: 0 });
            visitors.len() - 1
        });
        visitors[who].visits += 1;
        let entry = Hit {
            visitor: visitors[who],
            referrer,
            campaign: if rng.random_bool(0.15) { popular(&CAMPAIGNS, &mut rng) } else { "" },
            visit_start: start,
            number: 1,
            time: start,
            page: popular(&[Page::Home, Page::Product, Page::Category, Page::Journal], &mut rng),
            product: popular(&PRODUCTS, &mut rng),
            quantity: popular(&[1, 1, 2, 3], &mut rng),
        };
        hits.extend(
            std::iter::successors(Some(entry), |hit| next(hit, &mut rng))
                .take_while(|hit| hit.time <= now),
        );
    }
    columns(&hits)
}

fn next(hit: &Hit, rng: &mut StdRng) -> Option<Hit> {
    let mut chance = rng.random_range(0..100_u32);
    let &(page, _) = hit.page.next().iter().find(|(_, percent)| {
        let is_drawn = chance < *percent;
        chance = chance.saturating_sub(*percent);
        is_drawn
    })?;
    let keeps_product = hit.page == Page::Category && page == Page::Product
        || matches!(page, Page::Cart | Page::Checkout | Page::Thanks);
    let product = if keeps_product { hit.product } else { popular(&PRODUCTS, rng) };
    Some(Hit {
        page,
        product,
        campaign: "",
        number: hit.number + 1,
        time: hit.time + rng.random_range(3..150),
        ..*hit
    })
}

/// A draw that favours the front of the list.
fn popular<T: Copy>(choices: &[T], rng: &mut StdRng) -> T {
    let skewed = rng.random::<f64>() * rng.random::<f64>();
    choices[(skewed * choices.len() as f64) as usize]
}

fn columns(hits: &[Hit]) -> Result<RecordBatch> {
    let number =
        |of: fn(&Hit) -> i64| Arc::new(hits.iter().map(of).collect::<Int64Array>()) as ArrayRef;
    let text = |of: fn(&Hit) -> Option<String>| {
        Arc::new(hits.iter().map(of).collect::<StringViewArray>()) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter([
        ("hit_time_gmt", number(|hit| hit.time)),
        ("visit_num", number(|hit| hit.visitor.visits)),
        ("visit_page_num", number(|hit| hit.number)),
        ("visit_start_time_gmt", number(|hit| hit.visit_start)),
        ("post_visid_high", text(|hit| Some(hit.visitor.id.0.to_string()))),
        ("post_visid_low", text(|hit| Some(hit.visitor.id.1.to_string()))),
        ("user_agent", text(|hit| Some(hit.visitor.agent.into()))),
        ("visit_referrer", text(|hit| hit.referrer.map(Into::into))),
        ("first_hit_referrer", text(|hit| hit.visitor.first_referrer.map(Into::into))),
        ("post_pagename", text(|hit| Some(hit.page_name()))),
        ("post_page_url", text(|hit| Some(hit.url()))),
        ("site", text(|_| Some("shop".into()))),
        ("country_code", text(|hit| Some(hit.visitor.country.into()))),
        ("event_name", text(|hit| hit.event_name().map(Into::into))),
        ("properties", text(Hit::properties)),
        ("post_event_list", text(|hit| hit.page.events().map(Into::into))),
        ("post_product_list", text(Hit::product_list)),
        (
            "post_purchaseid",
            text(|hit| (hit.page == Page::Thanks).then(|| format!("{:X}", hit.time))),
        ),
    ])?)
}
