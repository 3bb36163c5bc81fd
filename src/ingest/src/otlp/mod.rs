//! OpenTelemetry's metrics over HTTP, stored as Prometheus stores them.
//!
//! A delta has no meaning without those before it, and adding them up would count a retry twice. So
//! deltas are refused, as are exponential histograms.

mod json;
mod names;

use std::collections::BTreeMap;

use bytes::Bytes;
use itertools::Itertools;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, DataPointFlags, HistogramDataPoint, Metric, NumberDataPoint,
    ResourceMetrics, SummaryDataPoint,
};
use prost::Message;
use serde_json::json;
use skein_base::error::Result;

use crate::points::{Points, TagsText};
use crate::protobuf;

const IDENTIFYING: [&str; 3] = ["service.namespace", "service.name", "service.instance.id"];

/// How a request is written, and so its response.
#[derive(Clone, Copy)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// `google.rpc.Status`, without its optional code.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Encoding {
    pub fn decode(self, body: Bytes) -> Result<Points> {
        let request: ExportMetricsServiceRequest = match self {
            Self::Protobuf => protobuf::decode(body)?,
            Self::Json => json::decode(&body)?,
        };
        let mut points = Points::default();
        for resource in &request.resource_metrics {
            add_resource(&mut points, resource)?;
        }
        Ok(points)
    }

    /// The response to a request that was stored, but for so many points.
    pub fn success(self, refused: usize, error_message: String) -> Vec<u8> {
        match self {
            _ if refused == 0 => {
                if let Self::Json = self {
                    b"{}".into()
                } else {
                    Vec::new()
                }
            }
            Self::Json => {
                let partial = json!({ "rejectedDataPoints": refused.to_string(), "errorMessage": error_message });
                json!({ "partialSuccess": partial }).to_string().into()
            }
            Self::Protobuf => {
                let partial = ExportMetricsPartialSuccess {
                    rejected_data_points: refused as i64,
                    error_message,
                };
                ExportMetricsServiceResponse { partial_success: Some(partial) }.encode_to_vec()
            }
        }
    }

    pub fn failure(self, message: String) -> Vec<u8> {
        match self {
            Self::Json => json!({ "message": message }).to_string().into(),
            Self::Protobuf => Status { message }.encode_to_vec(),
        }
    }
}

fn add_resource(points: &mut Points, resource: &ResourceMetrics) -> Result<()> {
    let attributes = resource.resource.as_ref().map_or(&[][..], |own| &own.attributes);
    let [namespace, name, instance] =
        IDENTIFYING.map(|key| attributes.iter().find(|own| own.key == key).map(names::value_text));
    let job = name.map(|name| namespace.into_iter().chain([name]).join("/"));
    let target = [("job", job), ("instance", instance)];
    let target = target.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    let mut writer = Writer { points, target, latest: None };
    for metric in resource.scope_metrics.iter().flat_map(|scope| &scope.metrics) {
        writer.add_metric(metric)?;
    }
    let others =
        attributes.iter().filter(|own| !IDENTIFYING.contains(&&*own.key)).cloned().collect_vec();
    match writer.latest.filter(|_| !others.is_empty() && !writer.target.is_empty()) {
        Some(time) => writer.add("target_info", &writer.sample(&others, time, 0), None, 1.0),
        None => Ok(()),
    }
}

/// Adds the metrics of one resource.
struct Writer<'a> {
    points: &'a mut Points,
    /// The labels `job` and `instance`.
    target: Vec<(&'static str, String)>,
    latest: Option<u64>,
}

/// What the points of one data point share.
struct Sample {
    labels: BTreeMap<String, String>,
    nanoseconds: u64,
    is_stale: bool,
}

impl Writer<'_> {
    fn add_metric(&mut self, metric: &Metric) -> Result<()> {
        const DELTA: &str =
            "delta temporality is not stored: export cumulative sums and histograms";
        let is_cumulative = |temporality| temporality == AggregationTemporality::Cumulative as i32;
        let name = names::metric_name(metric);
        let (count, fault) = match &metric.data {
            _ if name.is_empty() => (1, "its name has no letter or digit"),
            Some(Data::Gauge(gauge)) => return self.add_numbers(&name, &gauge.data_points),
            Some(Data::Sum(sum)) if is_cumulative(sum.aggregation_temporality) => {
                return self.add_numbers(&name, &sum.data_points);
            }
            Some(Data::Histogram(histogram))
                if is_cumulative(histogram.aggregation_temporality) =>
            {
                return histogram
                    .data_points
                    .iter()
                    .try_for_each(|own| self.add_histogram(&name, own));
            }
            Some(Data::Summary(summary)) => {
                return summary.data_points.iter().try_for_each(|own| self.add_summary(&name, own));
            }
            Some(Data::Sum(sum)) => (sum.data_points.len(), DELTA),
            Some(Data::Histogram(histogram)) => (histogram.data_points.len(), DELTA),
            Some(Data::ExponentialHistogram(histogram)) => (
                histogram.data_points.len(),
                "exponential histograms are not stored: export explicit buckets",
            ),
            None => (1, "it has no gauge, sum, histogram or summary that can be read"),
        };
        self.points.refused.add(count, &metric.name, fault);
        Ok(())
    }

    fn add_numbers(&mut self, name: &str, all: &[NumberDataPoint]) -> Result<()> {
        for point in all {
            let sample = self.sample(&point.attributes, point.time_unix_nano, point.flags);
            match point.value {
                Some(Value::AsDouble(value)) => self.add(name, &sample, None, value)?,
                Some(Value::AsInt(value)) => self.add(name, &sample, None, value as f64)?,
                None if sample.is_stale => self.add(name, &sample, None, 0.0)?,
                None => self.points.refused.add(1, name, "it has no value"),
            }
        }
        Ok(())
    }

    fn add_histogram(&mut self, name: &str, point: &HistogramDataPoint) -> Result<()> {
        let (bounds, counts) = (&point.explicit_bounds, &point.bucket_counts);
        if !bounds.is_sorted_by(|a, b| a < b)
            || !counts.is_empty() && counts.len() != bounds.len() + 1
        {
            self.points.refused.add(
                1,
                name,
                "its bounds must rise, and be one fewer than its counts",
            );
            return Ok(());
        }
        let sample = self.sample(&point.attributes, point.time_unix_nano, point.flags);
        self.add_totals(name, &sample, point.count, point.sum)?;
        let (bucket, mut below) = (format!("{name}_bucket"), 0.0);
        for (bound, count) in bounds.iter().zip(counts).filter(|(bound, _)| bound.is_finite()) {
            below += *count as f64;
            self.add(&bucket, &sample, Some(("le", &bound.to_string())), below)?;
        }
        self.add(&bucket, &sample, Some(("le", "+Inf")), point.count as f64)
    }

    fn add_summary(&mut self, name: &str, point: &SummaryDataPoint) -> Result<()> {
        let sample = self.sample(&point.attributes, point.time_unix_nano, point.flags);
        self.add_totals(name, &sample, point.count, Some(point.sum))?;
        let mut quantiles = point.quantile_values.iter();
        quantiles.try_for_each(|own| {
            self.add(name, &sample, Some(("quantile", &own.quantile.to_string())), own.value)
        })
    }

    fn add_totals(
        &mut self,
        name: &str,
        sample: &Sample,
        count: u64,
        sum: Option<f64>,
    ) -> Result<()> {
        self.add(&format!("{name}_count"), sample, None, count as f64)?;
        sum.map_or(Ok(()), |sum| self.add(&format!("{name}_sum"), sample, None, sum))
    }

    fn sample(&self, attributes: &[KeyValue], nanoseconds: u64, flags: u32) -> Sample {
        let mut labels = names::labels(attributes);
        labels.extend(self.target.iter().map(|(key, value)| ((*key).into(), value.clone())));
        labels.retain(|_, value| !value.is_empty());
        Sample {
            labels,
            nanoseconds,
            is_stale: flags & DataPointFlags::NoRecordedValueMask as u32 != 0,
        }
    }

    fn add(
        &mut self,
        name: &str,
        sample: &Sample,
        label: Option<(&str, &str)>,
        value: f64,
    ) -> Result<()> {
        if sample.nanoseconds == 0 {
            self.points.refused.add(1, name, "it has no time");
            return Ok(());
        }
        self.latest = self.latest.max(Some(sample.nanoseconds));
        let labels = sample.labels.iter().map(|(key, value)| (&**key, &**value));
        let tags = TagsText::of(&mut labels.chain(label).collect_vec());
        let time = (sample.nanoseconds / 1_000_000) as i64 * 1000;
        self.points.add(name, &tags, Some(time), (!sample.is_stale).then_some(value))
    }
}
