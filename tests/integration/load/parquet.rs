//! Parquet's types, as Spark and DuckDB write them.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, Decimal128Array, DurationMillisecondArray, Float64Array, Int64Array,
    StructArray,
};
use datafusion::parquet::data_type::{DataType, FixedLenByteArrayType, Int96, Int96Type};
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;

use super::Workdir;
use super::files::parquet;

/// A file with `values` in the column `x`, and each in a list of its own in `xs`.
fn plain_and_listed<T: DataType>(physical: &str, logical: &str, values: &[T::T]) -> Vec<u8> {
    let schema = format!(
        "message m {{
            required {physical} x {logical};
            required group xs (LIST) {{
                repeated group list {{ required {physical} element {logical}; }}
            }}
        }}"
    );
    let schema = Arc::new(parse_message_type(&schema).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let (defined, repeated) = (vec![1; values.len()], vec![0; values.len()]);
    while let Some(mut column) = group.next_column().unwrap() {
        column.typed::<T>().write_batch(values, Some(&defined), Some(&repeated)).unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    file.into_inner().unwrap()
}

#[test]
fn int96_is_an_instant_of_any_year() {
    let workdir = Workdir::new();
    // Nanoseconds of the day, low half first, and the Julian day.
    let times = [[1000, 0, 5_373_484], [0, 0, 1_721_426]].map(|parts| Int96::from(parts.to_vec()));
    workdir.write("a.parquet", plain_and_listed::<Int96Type>("int96", "", &times));
    workdir.load("t a.parquet --time-zone Europe/Paris", &["x timestamp with time zone"]);
    for source in ["t", "read_file('a.parquet', time_zone => '+05:00')"] {
        assert_eq!(
            workdir.sql(&format!("SELECT x, xs[1] = x FROM {source} ORDER BY 1")),
            ["0001-01-01 00:00:00+00,t", "9999-12-31 00:00:00.000001+00,t"]
        );
    }
}

#[test]
fn intervals_and_uuids_keep_their_values() {
    let workdir = Workdir::new();
    let fixed = |logical, bytes: Vec<u8>| {
        let physical = format!("fixed_len_byte_array({})", bytes.len());
        plain_and_listed::<FixedLenByteArrayType>(&physical, logical, &[bytes.into()])
    };
    workdir.write("i.parquet", fixed("(INTERVAL)", [14, 3, 4500].map(u32::to_le_bytes).concat()));
    workdir.load("i i.parquet", &[]);
    let span = "1 year 2 mons 3 days 00:00:04.5";
    assert_eq!(workdir.sql("SELECT x::interval, xs[1] FROM i"), [format!("{span},{span}")]);
    assert_eq!(
        workdir.sql("SELECT * FROM read_file('i.parquet', columns => 'x interval')"),
        [span]
    );

    let duration = Arc::new(DurationMillisecondArray::from(vec![90_500]));
    workdir.write("d.parquet", parquet(vec![("x", duration)]));
    for (columns, value) in
        [("NULL", "00:01:30.5"), ("'x interval'", "00:01:30.5"), ("'x int'", "90500")]
    {
        let read = format!("SELECT * FROM read_file('d.parquet', columns => {columns})");
        assert_eq!(workdir.sql(&read), [value]);
    }

    workdir.write("u.parquet", fixed("(UUID)", (0..16).collect()));
    workdir.load("u u.parquet", &["x uuid, xs uuid[]"]);
    let uuid = "00010203-0405-0607-0809-0a0b0c0d0e0f";
    assert_eq!(workdir.sql("SELECT * FROM u"), [format!("{uuid},{{{uuid}}}")]);
    assert_eq!(workdir.sql("SELECT xs[1] FROM read_file('u.parquet')"), [uuid]);
    workdir.sql("CREATE TABLE b (x bytea); COPY b FROM 'u.parquet'");
    assert_eq!(workdir.sql("SELECT x FROM b"), ["\\x000102030405060708090a0b0c0d0e0f"]);
}

#[test]
fn files_of_different_types_lose_no_digit() {
    let workdir = Workdir::new();
    let decimal = |value: i128, precision, scale| -> ArrayRef {
        let values = Decimal128Array::from(vec![value]);
        Arc::new(values.with_precision_and_scale(precision, scale).unwrap())
    };
    let long = Arc::new(Int64Array::from(vec![(1 << 53) + 1]));
    workdir.write("in/a.parquet", parquet(vec![("d", decimal(95, 2, 1)), ("x", long)]));
    let whole = Arc::new(Float64Array::from(vec![12345.0]));
    workdir.write("in/b.parquet", parquet(vec![("d", decimal(1225, 4, 2)), ("x", whole)]));
    workdir.load("t in", &["d numeric(4,2), x text"]);
    assert_eq!(workdir.sql("SELECT * FROM t ORDER BY d"), ["9.50,9007199254740993", "12.25,12345"]);
    assert_eq!(workdir.sql("SELECT max(d) FROM read_file('in')"), ["12.25"]);
    workdir.fails("SELECT x FROM read_file('in')", &["a.parquet, column x", "lose digits"]);
}

#[test]
fn nested_values_are_spelled_as_in_postgresql() {
    let workdir = Workdir::new();
    let members: Vec<(&str, ArrayRef)> = vec![
        ("f", Arc::new(Float64Array::from(vec![f64::NAN, 1.5]))),
        ("b", Arc::new(BinaryArray::from(vec![Some(&b"\x00\xff"[..]), None]))),
    ];
    let structs = Arc::new(StructArray::try_from(members).unwrap());
    workdir.write("a.parquet", parquet(vec![("s", structs)]));
    let values = "SELECT s->>'f', s->>'b' FROM read_file('a.parquet')";
    assert_eq!(workdir.sql(values), ["NaN,\\x00ff", "1.5,"]);
}

#[test]
fn the_rows_load_whatever_the_name_and_the_footer_say() {
    let workdir = Workdir::new();
    let mut file = parquet(vec![("rows", Arc::new(Int64Array::from(vec![7, 8, 9])))]);
    // The total is field 3, an i64, between the schema's end and a list of one row group.
    let total = file.windows(5).rposition(|bytes| bytes == [0x00, 0x16, 3 << 1, 0x19, 0x1c]);
    file[total.unwrap() + 2] = 0;
    workdir.write("out/000000_0", file);
    workdir.load("t out", &["Loaded 3 rows"]);
}
