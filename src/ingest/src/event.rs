//! Something that a visitor did, as a site or its log reports it.

use std::net::IpAddr;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// In microseconds since 1970.
    pub time: i64,
    pub action: Action,
    /// The address of the page on which it happened.
    pub url: Option<String>,
    pub referrer: Option<String>,
    pub message_id: Option<String>,
    /// By what the sender knows the visitor. Without it, `client` and `user_agent` tell visitors apart.
    pub visitor: Option<String>,
    pub user_id: Option<String>,
    /// The visitor's IP address or host name.
    pub client: String,
    pub user_agent: Option<String>,
    /// A JSON object, as `jsonb` spells it.
    pub properties: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// A page view, with the page's name.
    Page(String),
    /// An event of this name.
    Track(String, Option<Order>),
    /// A call of this name that says who a visitor is, and is no part of a visit.
    Identify(&'static str),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub id: Option<String>,
    /// In the form of Adobe's product list. Its prices add up to the revenue.
    pub products: String,
}

impl Event {
    pub fn order(&self) -> Option<&Order> {
        if let Action::Track(_, order) = &self.action { order.as_ref() } else { None }
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.client.parse().ok()
    }
}
