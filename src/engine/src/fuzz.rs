//! The entry points of `fuzz/`. Each gives arbitrary bytes to one parser, and returns whether the
//! parser accepted them.
//!
//! A panic is a finding. Where an input holds several texts, form feeds separate them.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Float64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::Schema;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryConsumer, MemoryPool};
use futures::FutureExt;
use futures::future::ready;
use indicatif::ProgressBar;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use skein_base::codec::{ColumnWriter, Zone, canonical_json};
use skein_base::copy::{CopyOptions, Decoder, Encoder, value_format};
use skein_base::error::Result;
use skein_base::types::{Column, PgType};
use skein_catalog::{Catalog, Name, TableDef};
use skein_files::adobe::Lookups;
use skein_files::content::TableContent;
use skein_files::find::{FileSource, Finder};
use skein_files::input::InputFile;
use skein_files::read::{FileReader, FileRows, Job, LogFormat, Purpose};
use skein_files::values::{Conversion, TypeInference};
use skein_files::{Extent, FileAccess, ReadOptions};
use skein_functions::series::PointSetBuilder;
use skein_functions::series::point::STALE;
use skein_functions::series::time::Range;
use skein_ingest::otlp::Encoding;
use skein_ingest::segment::{self, Origin};
use skein_ingest::{Action, Points, influx, opentsdb, prometheus};
use skein_planner::parser::{self, ClientCommand, StatementKind};
use skein_promql::{Query, Steps};

use crate::series::{Parser, instant};

const FORM_FEED: u8 = 12;

/// A series expression, or any part of one that HTTP's API takes alone.
pub fn series(data: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(data) else { return false };
    let zone = Zone::parse("America/Havana").expect("the zone exists");
    let parser = || Parser::new(text, Range::ALL, zone);
    parser().whole_expression().is_ok()
        | parser().whole_downsample().is_ok()
        | parser().whole_aggregator().is_ok()
        | Parser::lookup(text).is_ok()
        | instant(text, 1_709_294_400_000, zone).is_some()
}

/// A body that an agent sends, in every protocol. Prometheus's are also packed here, so that mutations
/// reach the messages.
pub fn agents(data: &[u8]) -> bool {
    let packed = snap::raw::Encoder::new().compress_vec(data).expect("an input is small");
    let mut lines = Points::default();
    let added =
        data.split(|byte| *byte == b'\n').try_for_each(|line| opentsdb::add_line(&mut lines, line));
    let added = added.and_then(|()| {
        serde_json::from_slice(data).map_or(Ok(()), |json| opentsdb::add_json(&mut lines, json))
    });
    let decoded = [
        prometheus::decode_write_v1(data),
        prometheus::decode_write_v1(&packed),
        prometheus::decode_write_v2(&packed),
        Encoding::Protobuf.decode(data.to_vec().into()),
        Encoding::Json.decode(data.to_vec().into()),
        influx::decode(data, 1, 0),
        added.map(|()| lines),
    ];
    let counts = decoded.into_iter().flatten().map(|points| {
        // Another spelling would make a second series of the same tags.
        let (columns, _) = points.finish();
        for tags in columns[2].as_string_view().iter().flatten() {
            assert_eq!(canonical_json(&format!("\t{tags}")).expect("tags are JSON"), tags);
        }
        columns[0].len()
    });
    counts.sum::<usize>() + prometheus::decode_read(&packed).map_or(0, |queries| queries.len()) > 0
}

/// A body that is sent to the collector, by each kind of route.
pub fn events(data: &[u8]) -> bool {
    let origin = Origin {
        received: 1_709_294_400_000_000,
        address: [192, 0, 2, 1].into(),
        user_agent: None,
    };
    let calls =
        ["batch", "page", "track", "identify"].map(|route| segment::decode(route, data, &origin));
    let events = calls.into_iter().flatten().flat_map(|calls| calls.events).collect::<Vec<_>>();
    for event in &events {
        assert!(event.time.abs_diff(origin.received) < 11 * 366 * 86_400_000_000);
        let name = match &event.action {
            Action::Track(_, Some(order)) => {
                assert_eq!(skein_functions::web::unreadable_amount(&order.products), None);
                &order.products
            }
            Action::Page(name) | Action::Track(name, None) => name,
            Action::Identify(name) => *name,
        };
        let texts =
            [&event.url, &event.referrer, &event.user_agent, &event.user_id, &event.properties];
        assert!(
            !name.contains('\0') && texts.into_iter().flatten().all(|text| !text.contains('\0'))
        );
    }
    !events.is_empty()
}

/// A PromQL expression, evaluated over a few points.
pub fn promql(data: &[u8]) -> bool {
    let steps = Steps::range(0, 120_000_000, 60_000_000).expect("the range is valid");
    let Ok(Ok(query)) = str::from_utf8(data).map(|text| Query::parse(text, [0, steps.end()]))
    else {
        return false;
    };
    let tags = [r#"{"le": "1"}"#, r#"{"le": "+Inf"}"#];
    let rows = RecordBatch::try_from_iter([
        (
            "",
            Arc::new(TimestampMicrosecondArray::from(vec![0, 0, 50_000_000, 70_000_000]))
                as ArrayRef,
        ),
        ("", Arc::new(Float64Array::from(vec![Some(1.0), Some(3.0), Some(f64::NAN), None]))),
        ("", Arc::new(StringViewArray::from(tags.repeat(2)))),
    ]);
    let rows = rows.expect("the columns are of one length");
    let input = |_| {
        let mut builder = PointSetBuilder::new(Some("m"), STALE, None);
        ready(builder.add(&rows).and_then(|()| builder.finish(|tags| tags))).boxed()
    };
    let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(4 << 20));
    let (memory, inputs) =
        (MemoryConsumer::new("").register(&pool), query.selected.iter().map(input).collect());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    // Subqueries may rightly take long.
    let evaluate = async {
        tokio::time::timeout(Duration::from_millis(50), query.evaluate(steps, inputs, &memory))
            .await
    };
    !matches!(runtime.expect("it needs nothing").block_on(evaluate), Ok(Err(_)))
}

/// A delivery: the names of its columns, its hits, a lookup and its manifest.
pub fn feeds(data: &[u8]) -> bool {
    let names = ["column_headers.tsv", "01-s_2024-03-01.tsv", "browser.tsv", "s_2024-03-01.txt"]
        .into_iter();
    read(names.zip(data.split(|byte| *byte == FORM_FEED)), &ReadOptions::new(Zone::UTC))
}

/// An access log, and perhaps its format.
pub fn logs(data: &[u8]) -> bool {
    let mut texts = data.split(|byte| *byte == FORM_FEED);
    let (log, format) = (texts.next().unwrap_or_default(), texts.next());
    let format = format.map(|format| LogFormat::parse(&String::from_utf8_lossy(format)));
    let Ok(log_format) = format.transpose() else { return false };
    let mut options = ReadOptions::new(Zone::UTC);
    options.log_format = log_format;
    crate::load::assert_growth_is_known(log, options.clone());
    read([("access.log", log)], &options)
}

/// A file, read as CSV, TSV, JSON, and OpenTSDB's and InfluxDB's lines.
pub fn tables(data: &[u8]) -> bool {
    let options = ReadOptions::new(Zone::UTC);
    let taken =
        ["t.csv", "t.tsv", "t.jsonl", "t.tsdb", "t.lp"].map(|name| read([(name, data)], &options));
    taken.contains(&true)
}

/// Writes `files` to a folder and reads them. Returns whether any row is good.
fn read<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>, options: &ReadOptions) -> bool {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    for (name, content) in files {
        fs::write(folder.path().join(name), content).expect("it has room");
    }
    let mut has_rows = false;
    let mut submit = |job: Job| {
        job()?.into_iter().try_for_each(|rows| {
            has_rows |= rows.faults.len() < rows.lines.len();
            convert(rows, options)
        })
    };
    let mut reader = FileReader {
        options,
        table: None,
        purpose: &Purpose::Query { unread: Arc::default() },
        progress: &ProgressBar::hidden(),
        submit: &mut submit,
        notes: &mut Vec::new(),
    };
    let folder = InputFile::new(folder.path(), &FileAccess::Anywhere);
    let found = Finder::find(vec![folder], None, TableContent::Other);
    let outcome = found.and_then(|found| {
        found.sources.into_iter().try_for_each(|source| match source {
            FileSource::File(input, format) => reader.file(&input, format, &Extent::WHOLE),
            FileSource::Delivery(mut delivery) => {
                delivery.open(None)?;
                delivery.read(&mut reader, &mut Lookups::default())
            }
        })
    });
    outcome.is_ok() && has_rows
}

/// Guesses the columns' types, and reads the first few as every kind of type.
fn convert(mut rows: FileRows, options: &ReadOptions) -> Result<()> {
    use PgType::{Array, Bool, Date, Float8, Int4, Jsonb, Numeric, Text, Timestamptz};
    TypeInference::of(&rows, options)
        .define(&mut TableDef::new(Name::new("", "t"), ""), &mut Vec::new());
    for ty in [Int4, Float8, Numeric(Some((18, 4))), Bool, Date, Timestamptz, Jsonb, Array(&Text)] {
        let taken = (0..rows.batch.num_columns().min(6)).map(|index| (index, ty)).collect();
        let conversion = Conversion { taken, is_guessed: ty == Float8, exact: Vec::new() };
        let spelling = conversion.detect_spelling(&rows, options);
        let columns = conversion.convert(&mut rows, spelling, options.time_zone)?;
        assert!(columns.iter().all(|column| column.len() == rows.lines.len()));
    }
    Ok(())
}

/// The data of a `COPY FROM`, after one byte that picks the options and one that picks a column's
/// type. How the data is split into messages must not matter, and its `COPY TO` output must read
/// back the same.
pub fn copy(data: &[u8]) -> bool {
    const OPTIONS: [&str; 4] =
        ["(FORMAT text)", "CSV HEADER", "BINARY", r"CSV DELIMITER ';' ESCAPE '\' NULL 'x'"];
    const TYPES: &str = "a int, b float8, c numeric(18, 4), d numeric, e timestamptz, f date, \
        g time, h interval, i jsonb, j bytea, k uuid, l bool, m text[], n varchar(3), o bigint[]";
    let [options, ty, data @ ..] = data else { return false };
    let options = OPTIONS[usize::from(*options) % OPTIONS.len()];
    let statement = parser::parse(&format!("COPY t FROM STDIN {options}")).expect("it is valid");
    let StatementKind::Client(command) = &statement[0].kind else { unreachable!() };
    let ClientCommand::CopyFrom { options, .. } = &**command else { unreachable!() };
    let mut types = parser::parse_columns(TYPES).expect("they are valid");
    let typed = types.swap_remove(usize::from(*ty) % types.len());
    let columns = [Column { name: "text".into(), ty: PgType::Text }, typed];

    let whole = decode([data], &columns, options).ok();
    assert_eq!(whole, decode(data.chunks(3), &columns, options).ok());
    let Some(batches) = whole else { return false };
    let written = encode(&batches, &columns, options).expect("what was read can be written");
    let again = decode([&*written], &columns, options).expect("what was written can be read");
    assert_eq!(written, encode(&again, &columns, options).expect("as before"));
    true
}

fn decode<'a>(
    pieces: impl IntoIterator<Item = &'a [u8]>,
    columns: &[Column],
    options: &CopyOptions,
) -> Result<Vec<RecordBatch>> {
    let fields: Vec<_> = columns.iter().map(|column| column.ty.field(&column.name)).collect();
    let mut decoder = Decoder::new(Arc::new(Schema::new(fields)), options, Zone::UTC)?;
    pieces.into_iter().try_for_each(|piece| decoder.push(piece))?;
    decoder.finish().map(|()| decoder.take_batches())
}

fn encode(batches: &[RecordBatch], columns: &[Column], options: &CopyOptions) -> Result<Vec<u8>> {
    let (encoder, format) = (Encoder::new(options, columns)?, value_format(options));
    let mut out = encoder.header();
    for batch in batches {
        let writer = |(values, column): (_, &Column)| {
            ColumnWriter::new(values, column.ty, format, Zone::UTC)
        };
        let writers =
            batch.columns().iter().zip(columns).map(writer).collect::<Result<Vec<_>>>()?;
        (0..batch.num_rows()).for_each(|row| encoder.put_row(&mut out, &writers, row));
    }
    Ok([&out, encoder.trailer()].concat())
}

/// A store's first commit record: unchanged, and with its checksum recomputed so that mutations
/// reach the parser.
pub fn records(data: &[u8]) -> bool {
    let body = data.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
    let header = format!("{{\"format\":1,\"crc32\":{}}}\n", crc32fast::hash(body));
    let open = async |record: Vec<u8>| {
        let store = Arc::new(InMemory::new());
        let first = "log/00000000000000000001.jsonl".into();
        store.put(&first, record.into()).await.expect("memory takes it");
        Catalog::open(store).await?.checkpoint().await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.expect("it needs nothing").block_on(async {
        open(data.into()).await.is_ok() | open([header.as_bytes(), body].concat()).await.is_ok()
    })
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn each_target_takes_its_seeds_and_survives_changes_to_them() {
        let targets = [series, agents, events, promql, feeds, logs, tables, copy, records];
        let names =
            ["series", "agents", "events", "promql", "feeds", "logs", "tables", "copy", "records"];
        for (name, target) in names.into_iter().zip(targets) {
            let mut refused = 0;
            for file in fs::read_dir(format!("../../fuzz/seeds/{name}")).unwrap() {
                let path = file.unwrap().path();
                let (seed, mut random) = (fs::read(&path).unwrap(), StdRng::seed_from_u64(1));
                assert!(target(&seed), "{}", path.display());
                for _ in 0..40 {
                    let start = random.random_range(0..seed.len());
                    let end = seed.len().min(start + [0, 1, 5, 999].choose(&mut random).unwrap());
                    let byte = seed.choose(&mut random).unwrap();
                    refused +=
                        usize::from(!target(&[&seed[..start], &[*byte], &seed[end..]].concat()));
                }
            }
            assert!(refused > 0, "{name} takes anything");
        }
    }
}
