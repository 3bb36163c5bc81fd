//! Prometheus's remote write, 1.0 and 2.0, and its remote read. Every body is protobuf in Snappy's block
//! format. Exemplars and metadata are passed over.

mod messages;

use bytes::Bytes;
use itertools::Itertools;
use prost::Message;
use skein_base::error::{Result, bail, error};

pub use messages::{Label, Matcher, Query, QueryResult, Sample, TimeSeries};

use crate::points::{MAX_BODY_BYTES, Points, TagsText};
use crate::protobuf;

const NAME: &str = "__name__";

/// The bits of the NaN that marks a series as stale.
const STALE_BITS: u64 = 0x7ff0_0000_0000_0002;

pub fn decode_write_v1(body: &[u8]) -> Result<Points> {
    let (request, mut points) = (unpack::<messages::WriteRequest>(body)?, Points::default());
    for series in &request.timeseries {
        let labels = series.labels.iter().map(|label| Some((&*label.name, &*label.value)));
        add(&mut points, labels, &series.samples, series.histograms.len())?;
    }
    Ok(points)
}

pub fn decode_write_v2(body: &[u8]) -> Result<Points> {
    let (request, mut points) = (unpack::<messages::WriteRequestV2>(body)?, Points::default());
    let symbol = |at: &u32| request.symbols.get(*at as usize).map(|symbol| &**symbol);
    let mut text_bytes = 0;
    for series in &request.timeseries {
        // Any number of labels may name one long symbol.
        text_bytes += series.label_refs.iter().filter_map(symbol).map(<[u8]>::len).sum::<usize>();
        if text_bytes > 8 * MAX_BODY_BYTES {
            bail!(ProgramLimitExceeded, "the labels take over {} MB", (8 * MAX_BODY_BYTES) >> 20);
        }
        let labels =
            series.label_refs.chunks(2).map(|pair| symbol(&pair[0]).zip(symbol(pair.get(1)?)));
        add(&mut points, labels, &series.samples, series.histograms.len())?;
    }
    Ok(points)
}

/// A label that is `None` names a symbol that there is not.
fn add<'a>(
    points: &mut Points,
    labels: impl Iterator<Item = Option<(&'a [u8], &'a [u8])>>,
    samples: &[Sample],
    histograms: usize,
) -> Result<()> {
    let (mut name, mut pairs, mut fault) = ("", Vec::with_capacity(16), None);
    for label in labels {
        match label.map(|(key, value)| (str::from_utf8(key), str::from_utf8(value))) {
            None => fault = Some("a label refers to no symbol"),
            Some((Ok(NAME), Ok(_))) if !name.is_empty() => fault = Some("it has two names"),
            Some((Ok(NAME), Ok(value))) => name = value,
            Some((Ok(_), Ok(""))) => {}
            Some((Ok(key), Ok(value))) => pairs.push((key, value)),
            Some(_) => fault = Some("a label is not UTF-8"),
        }
    }
    points.refused.add(histograms, name, "native histograms are not stored: send classic buckets");
    if let Some(fault) = fault {
        points.refused.add(samples.len(), name, fault);
        return Ok(());
    }
    let tags = TagsText::of(&mut pairs);
    samples.iter().try_for_each(|sample| {
        let value = Some(sample.value).filter(|value| value.to_bits() != STALE_BITS);
        points.add(name, &tags, sample.timestamp.checked_mul(1000), value)
    })
}

/// The queries of a remote read.
pub fn decode_read(body: &[u8]) -> Result<Vec<Query>> {
    const SAMPLES: i32 = 0;
    let messages::ReadRequest { queries, accepted_response_types: accepted } = unpack(body)?;
    if !accepted.is_empty() && !accepted.contains(&SAMPLES) {
        bail!(
            FeatureNotSupported,
            "streamed chunks are not supported: accept the response type SAMPLES"
        );
    }
    Ok(queries)
}

pub fn encode_read(results: Vec<QueryResult>) -> Result<Vec<u8>> {
    let packed =
        snap::raw::Encoder::new().compress_vec(&messages::ReadResponse { results }.encode_to_vec());
    packed.map_err(|cause| error!(ProgramLimitExceeded, "{cause}"))
}

impl TimeSeries {
    pub fn new<'a>(
        metric: &'a str,
        tags: impl Iterator<Item = (&'a str, &'a str)>,
        samples: Vec<Sample>,
    ) -> Self {
        let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        let labels = tags.chain([(NAME, metric)]).sorted();
        let labels = labels.map(|(name, value)| Label { name: bytes(name), value: bytes(value) });
        Self { labels: labels.collect(), samples, histograms: Vec::new() }
    }
}

fn unpack<M: Message + Default>(body: &[u8]) -> Result<M> {
    let damaged = |cause| error!(ProtocolViolation, "cannot unpack the body: {cause}");
    if snap::raw::decompress_len(body).map_err(damaged)? > MAX_BODY_BYTES {
        bail!(ProgramLimitExceeded, "the body unpacks to more than {} MB", MAX_BODY_BYTES >> 20);
    }
    protobuf::decode(snap::raw::Decoder::new().decompress_vec(body).map_err(damaged)?.into())
}
