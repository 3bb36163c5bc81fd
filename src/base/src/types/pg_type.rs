//! PostgreSQL's types, and the one Arrow type that holds each.
//!
//! `numeric` has two forms. With a precision and scale it is a `Decimal128` and prints that many
//! places. Without, as after a division, each value is a [`super::PackedNumeric`] in a `LargeBinary`,
//! and has a scale of its own.

use std::collections::HashMap;
use std::fmt;

use datafusion::arrow::datatypes::{DataType, Field, Fields, IntervalUnit, TimeUnit};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use skein_catalog::ColumnType;

use crate::types::{self, TYPE_NAME};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PgType {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    /// `numeric`, with its precision and scale if it declares them.
    Numeric(Option<(u8, i8)>),
    Text,
    Varchar(Option<u32>),
    /// `character(n)`, held without its padding.
    Bpchar(Option<u32>),
    Name,
    /// The catalog's one-byte `"char"`.
    Char,
    Bytea,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
    Json,
    Jsonb,
    Uuid,
    /// A host's address with its network's length, held as text.
    Inet,
    Cidr,
    /// A row's place: a block in the high bits of a `bigint`, and an offset in the low 16.
    Tid,
    Oid,
    Regclass,
    Regtype,
    Regproc,
    Regnamespace,
    Regrole,
    /// The catalog's lists, which count from 0 and print with spaces between.
    Int2Vector,
    OidVector,
    /// A row value: a struct, whose fields only its Arrow type knows.
    Record,
    Void,
    /// Only a name, for which clients look in the catalog.
    Trigger,
    /// A quoted literal, a NULL or a parameter whose context has not given it a type yet.
    Unknown,
    /// A one-dimensional array, whose element type has no modifier but a scale. Made by
    /// [`PgType::array`].
    Array(&'static PgType),
}

/// A type is serialized as its oid and modifier, or an array as those of its element.
impl Serialize for PgType {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (ty, is_array) = if let Self::Array(ty) = self { (*ty, true) } else { (self, false) };
        (ty.oid(), ty.modifier(), is_array).serialize(to)
    }
}

impl<'de> Deserialize<'de> for PgType {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let (oid, modifier, is_array) = Deserialize::deserialize(from)?;
        let ty = Self::from_oid(oid).map(|ty| ty.with_modifier(modifier));
        let ty = if is_array { ty.and_then(Self::array) } else { ty };
        ty.ok_or_else(|| de::Error::custom("no such type"))
    }
}

/// A row of `pg_type`.
struct TypeEntry {
    ty: PgType,
    oid: u32,
    array_oid: u32,
    name: &'static str,
    sql_name: &'static str,
    length: i16,
}

macro_rules! entries {
    ($($ty:expr, $oid:literal, $array:literal, $name:literal, $sql:literal, $length:literal;)+) => {
        &[$(TypeEntry {
            ty: $ty, oid: $oid, array_oid: $array, name: $name, sql_name: $sql, length: $length,
        }),+]
    };
}

static ENTRIES: &[TypeEntry] = entries! {
    PgType::Unknown, 705, 0, "unknown", "unknown", -2;
    PgType::Text, 25, 1009, "text", "text", -1;
    PgType::Bool, 16, 1000, "bool", "boolean", 1;
    PgType::Int2, 21, 1005, "int2", "smallint", 2;
    PgType::Int4, 23, 1007, "int4", "integer", 4;
    PgType::Int8, 20, 1016, "int8", "bigint", 8;
    PgType::Float4, 700, 1021, "float4", "real", 4;
    PgType::Float8, 701, 1022, "float8", "double precision", 8;
    PgType::Numeric(None), 1700, 1231, "numeric", "numeric", -1;
    PgType::Varchar(None), 1043, 1015, "varchar", "character varying", -1;
    PgType::Bpchar(None), 1042, 1014, "bpchar", "character", -1;
    PgType::Name, 19, 1003, "name", "name", 64;
    PgType::Char, 18, 1002, "char", "\"char\"", 1;
    PgType::Bytea, 17, 1001, "bytea", "bytea", -1;
    PgType::Date, 1082, 1182, "date", "date", 4;
    PgType::Time, 1083, 1183, "time", "time without time zone", 8;
    PgType::Timestamp, 1114, 1115, "timestamp", "timestamp without time zone", 8;
    PgType::Timestamptz, 1184, 1185, "timestamptz", "timestamp with time zone", 8;
    PgType::Interval, 1186, 1187, "interval", "interval", 16;
    PgType::Json, 114, 199, "json", "json", -1;
    PgType::Jsonb, 3802, 3807, "jsonb", "jsonb", -1;
    PgType::Uuid, 2950, 2951, "uuid", "uuid", 16;
    PgType::Inet, 869, 1041, "inet", "inet", -1;
    PgType::Cidr, 650, 651, "cidr", "cidr", -1;
    PgType::Tid, 27, 1010, "tid", "tid", 6;
    PgType::Oid, 26, 1028, "oid", "oid", 4;
    PgType::Regclass, 2205, 2210, "regclass", "regclass", 4;
    PgType::Regtype, 2206, 2211, "regtype", "regtype", 4;
    PgType::Regproc, 24, 1008, "regproc", "regproc", 4;
    PgType::Regnamespace, 4089, 4090, "regnamespace", "regnamespace", 4;
    PgType::Regrole, 4096, 4097, "regrole", "regrole", 4;
    PgType::Int2Vector, 22, 0, "int2vector", "int2vector", -1;
    PgType::OidVector, 30, 0, "oidvector", "oidvector", -1;
    PgType::Record, 2249, 2287, "record", "record", -1;
    PgType::Void, 2278, 0, "void", "void", 4;
    PgType::Trigger, 2279, 0, "trigger", "trigger", 4;
};

/// The element types of arrays of `numeric`, by scale.
static FIXED_NUMERICS: [PgType; 39] = {
    let mut types = [PgType::Unknown; 39];
    let mut scale = 0;
    while scale < types.len() {
        types[scale] = PgType::Numeric(Some((38, scale as i8)));
        scale += 1;
    }
    types
};

impl PgType {
    /// Every type without a modifier, each followed by its array type.
    pub fn all() -> impl Iterator<Item = Self> {
        ENTRIES.iter().flat_map(|entry| [Some(entry.ty), entry.ty.array()]).flatten()
    }

    pub fn from_oid(oid: u32) -> Option<Self> {
        let entry = ENTRIES.iter().find(|e| oid != 0 && (e.oid == oid || e.array_oid == oid))?;
        Some(if entry.oid == oid { entry.ty } else { Self::Array(&entry.ty) })
    }

    /// Looks a type up by its `pg_type.typname`, such as `int4` or `_text`.
    pub fn from_name(name: &str) -> Option<Self> {
        match name.strip_prefix('_') {
            Some(element) => Self::from_name(element)?.array(),
            None => ENTRIES.iter().find(|entry| entry.name == name).map(|entry| entry.ty),
        }
    }

    /// The entry of this type or, for an array, of its element.
    fn entry(self) -> &'static TypeEntry {
        let base = if let Self::Array(element) = self { *element } else { self }.base();
        ENTRIES.iter().find(|entry| entry.ty == base).unwrap_or(&ENTRIES[0])
    }

    pub fn oid(self) -> u32 {
        if matches!(self, Self::Array(_)) { self.entry().array_oid } else { self.entry().oid }
    }

    /// `pg_type.typname`. [`fmt::Display`] gives the SQL name, as `format_type` does.
    pub fn name(self) -> String {
        let prefix = if matches!(self, Self::Array(_)) { "_" } else { "" };
        format!("{prefix}{}", self.entry().name)
    }

    /// `pg_type.typlen`.
    pub fn length(self) -> i16 {
        if matches!(self, Self::Array(_)) { -1 } else { self.entry().length }
    }

    /// `pg_attribute.atttypmod`.
    pub fn modifier(self) -> i32 {
        match self {
            Self::Numeric(Some((precision, scale))) => {
                (i32::from(precision) << 16 | i32::from(scale) & 0x7ff) + 4
            }
            Self::Varchar(Some(length)) | Self::Bpchar(Some(length)) => length as i32 + 4,
            _ => -1,
        }
    }

    /// The inverse of [`Self::modifier`].
    pub fn with_modifier(self, modifier: i32) -> Self {
        let value = (modifier >= 4).then(|| modifier as u32 - 4);
        match self {
            Self::Numeric(_) => Self::Numeric(value.map(|v| ((v >> 16) as u8, v as i8))),
            Self::Varchar(_) => Self::Varchar(value),
            Self::Bpchar(_) => Self::Bpchar(value),
            other => other,
        }
    }

    /// This type without its modifier.
    pub fn base(self) -> Self {
        self.with_modifier(-1)
    }

    /// The array type whose element is this type, if there is one. Only `array_agg` makes an array
    /// of records.
    pub fn array(self) -> Option<Self> {
        if let Self::Numeric(Some((_, scale))) = self {
            return FIXED_NUMERICS.get(scale as usize).map(Self::Array);
        }
        let entry = self.entry();
        let has_array = entry.array_oid != 0 && !matches!(self, Self::Array(_) | Self::Record);
        has_array.then_some(Self::Array(&entry.ty))
    }

    pub fn element(self) -> Option<Self> {
        match self {
            Self::Array(element) => Some(*element),
            Self::Int2Vector => Some(Self::Int2),
            Self::OidVector => Some(Self::Oid),
            _ => None,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int2 | Self::Int4 | Self::Int8)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || matches!(self, Self::Numeric(_) | Self::Float4 | Self::Float8)
    }

    pub fn is_string(self) -> bool {
        matches!(self, Self::Text | Self::Varchar(_) | Self::Bpchar(_) | Self::Name | Self::Char)
    }

    pub fn is_network(self) -> bool {
        matches!(self, Self::Inet | Self::Cidr)
    }

    /// Whether only a value's Arrow type tells the fields of the records in it.
    pub fn has_records(self) -> bool {
        self.element().unwrap_or(self) == Self::Record
    }

    /// Whether this is an oid that reads and prints as the name of a catalog object.
    pub fn is_object_name(self) -> bool {
        use PgType::*;
        matches!(self, Regclass | Regtype | Regproc | Regnamespace | Regrole)
    }

    pub fn data_type(self) -> DataType {
        use PgType::*;
        match self {
            Bool => DataType::Boolean,
            Int2 => DataType::Int16,
            Int4 => DataType::Int32,
            Int8 | Tid => DataType::Int64,
            Float4 => DataType::Float32,
            Float8 => DataType::Float64,
            Numeric(Some((precision, scale))) => DataType::Decimal128(precision, scale),
            Numeric(None) => DataType::LargeBinary,
            Text | Varchar(_) | Bpchar(_) | Name | Char | Json | Jsonb | Uuid | Void | Unknown => {
                DataType::Utf8View
            }
            Inet | Cidr | Trigger => DataType::Utf8View,
            Bytea => DataType::Binary,
            Date => DataType::Date32,
            Time => DataType::Time64(TimeUnit::Microsecond),
            Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Timestamptz => types::timestamptz(),
            Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Oid | Regclass | Regtype | Regproc | Regnamespace | Regrole => DataType::UInt32,
            Int2Vector => DataType::new_list(DataType::Int16, true),
            OidVector => DataType::new_list(DataType::UInt32, true),
            Record => DataType::Struct(Fields::empty()),
            Array(element) => DataType::new_list(element.data_type(), true),
        }
    }

    /// A nullable field from which [`Self::of`] gives this type back.
    pub fn field(self, name: impl Into<String>) -> Field {
        let field = Field::new(name, self.data_type(), true);
        if Self::from_arrow(field.data_type()) == self {
            return field;
        }
        let name = match self {
            Self::Varchar(Some(n)) | Self::Bpchar(Some(n)) => format!("{}({n})", self.name()),
            _ => self.name(),
        };
        field.with_metadata(HashMap::from([(TYPE_NAME.into(), name)]))
    }

    /// The type that a field's metadata names, or else the plainest one for its Arrow type.
    pub fn of(field: &Field) -> Self {
        let named = field.metadata().get(TYPE_NAME).and_then(|name| match name.split_once('(') {
            Some((name, length)) => {
                let length: i32 = length.trim_end_matches(')').parse().ok()?;
                Some(Self::from_name(name)?.with_modifier(length + 4))
            }
            None => Self::from_name(name),
        });
        named.unwrap_or_else(|| Self::from_arrow(field.data_type()))
    }

    /// The plainest type that can hold values of an Arrow type, perhaps after an Arrow cast.
    pub fn from_arrow(data_type: &DataType) -> Self {
        use DataType::*;
        match data_type {
            Null => Self::Unknown,
            Boolean => Self::Bool,
            Int8 | UInt8 | Int16 => Self::Int2,
            UInt16 | Int32 => Self::Int4,
            UInt32 => Self::Oid,
            Int64 | UInt64 => Self::Int8,
            Float16 | Float32 => Self::Float4,
            Float64 => Self::Float8,
            Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) => Self::Numeric(Some((*p, *s))),
            LargeBinary => Self::Numeric(None),
            Binary | BinaryView | FixedSizeBinary(_) => Self::Bytea,
            Date32 | Date64 => Self::Date,
            Time32(_) | Time64(_) => Self::Time,
            Timestamp(_, None) => Self::Timestamp,
            Timestamp(_, Some(_)) => Self::Timestamptz,
            Interval(_) | Duration(_) => Self::Interval,
            Struct(_) => Self::Record,
            Dictionary(_, values) => Self::from_arrow(values),
            List(item) | LargeList(item) | FixedSizeList(item, _) => {
                Self::of(item).array().unwrap_or(Self::Array(&Self::Text))
            }
            _ => Self::Text,
        }
    }
}

impl From<&ColumnType> for PgType {
    fn from(column_type: &ColumnType) -> Self {
        match column_type {
            ColumnType::Varchar { length } => Self::Varchar(*length),
            ColumnType::Char { length } => Self::Bpchar(*length),
            ColumnType::Json => Self::Json,
            ColumnType::Jsonb => Self::Jsonb,
            ColumnType::Uuid => Self::Uuid,
            ColumnType::Inet => Self::Inet,
            ColumnType::Cidr => Self::Cidr,
            ColumnType::Array(element) => {
                Self::from(&**element).array().unwrap_or(Self::Array(&Self::Text))
            }
            other => Self::from_arrow(&types::data_type(other)),
        }
    }
}

impl fmt::Display for PgType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.entry().sql_name)?;
        match self {
            Self::Numeric(Some((precision, scale))) => write!(f, "({precision},{scale})"),
            Self::Varchar(Some(length)) | Self::Bpchar(Some(length)) => write!(f, "({length})"),
            Self::Array(_) => f.write_str("[]"),
            _ => Ok(()),
        }
    }
}
