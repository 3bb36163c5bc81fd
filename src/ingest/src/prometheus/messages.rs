//! The fields that skein uses of the messages in Prometheus's specifications, for which Prometheus
//! publishes no crate. Texts are bytes, so that one which is not UTF-8 spoils only its series.

use bytes::Bytes;
use prost::Message;

/// `prometheus.WriteRequest`.
#[derive(Message)]
pub(super) struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    pub(super) timeseries: Vec<TimeSeries>,
}

#[derive(Message)]
pub struct TimeSeries {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub(super) histograms: Vec<Bytes>,
}

#[derive(Message, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Message)]
pub struct Sample {
    #[prost(double, tag = "1")]
    pub value: f64,
    /// In milliseconds.
    #[prost(int64, tag = "2")]
    pub timestamp: i64,
}

/// `io.prometheus.write.v2.Request`.
#[derive(Message)]
pub(super) struct WriteRequestV2 {
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub(super) symbols: Vec<Bytes>,
    #[prost(message, repeated, tag = "5")]
    pub(super) timeseries: Vec<TimeSeriesV2>,
}

#[derive(Message)]
pub(super) struct TimeSeriesV2 {
    /// The positions among the symbols of each label's name and value.
    #[prost(uint32, repeated, tag = "1")]
    pub(super) label_refs: Vec<u32>,
    #[prost(message, repeated, tag = "2")]
    pub(super) samples: Vec<Sample>,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub(super) histograms: Vec<Bytes>,
}

#[derive(Message)]
pub(super) struct ReadRequest {
    #[prost(message, repeated, tag = "1")]
    pub(super) queries: Vec<Query>,
    #[prost(int32, repeated, tag = "2")]
    pub(super) accepted_response_types: Vec<i32>,
}

/// Both ends are in milliseconds, and are included.
#[derive(Message)]
pub struct Query {
    #[prost(int64, tag = "1")]
    pub start: i64,
    #[prost(int64, tag = "2")]
    pub end: i64,
    #[prost(message, repeated, tag = "3")]
    pub matchers: Vec<Matcher>,
}

#[derive(Message)]
pub struct Matcher {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub value: String,
}

impl Matcher {
    /// As PromQL writes it. Empty if it is unknown.
    pub fn operator(&self) -> &'static str {
        ["=", "!=", "=~", "!~"].get(self.kind as usize).unwrap_or(&"")
    }
}

#[derive(Message)]
pub(super) struct ReadResponse {
    #[prost(message, repeated, tag = "1")]
    pub(super) results: Vec<QueryResult>,
}

#[derive(Message)]
pub struct QueryResult {
    #[prost(message, repeated, tag = "1")]
    pub timeseries: Vec<TimeSeries>,
}
