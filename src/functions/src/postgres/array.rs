//! Functions of arrays. An array has one dimension and, except for the catalog's vector types, its
//! subscripts start at 1.

use std::cmp::Ordering;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::interleave;
use itertools::Itertools;
use skein_base::codec;

use super::compare::comparator;
use super::kernel::prelude::*;
use super::percentile::discrete_position;
use Param::{Array as List, Element};

pub(super) static FUNCTIONS: &[Function] = functions! { call;
    "cardinality"(array: AnyArray) -> Int4 = array.len() as i32;
    "array_ndims"(array: AnyArray) -> Int4 = bounds(call, &array, 1).map(|_| 1);
    "array_length"(array: AnyArray, d: Int4) -> Int4 =
        bounds(call, &array, d).map(|(a, b)| b - a + 1);
    "array_lower"(array: AnyArray, d: Int4) -> Int4 = bounds(call, &array, d).map(|(low, _)| low);
    "array_upper"(array: AnyArray, d: Int4) -> Int4 = bounds(call, &array, d).map(|(_, high)| high);
    "generate_subscripts as array"(array: AnyArray, d: Int4) -> Int4s =
        bounds(call, &array, d).map(|(low, high)| (low..=high).collect::<Vec<_>>());
    "array_to_string"(array: AnyArray, delimiter: Text) -> Text =
        checked_join(texts(call, &array)?.iter().flatten(), delimiter)?;
    "@>"(a: AnyArray, b: AnyArray) -> Bool = contained(call, &b, &a)?.all(|is_found| is_found);
    "<@"(a: AnyArray, b: AnyArray) -> Bool = contained(call, &a, &b)?.all(|is_found| is_found);
    "&&"(a: AnyArray, b: AnyArray) -> Bool = contained(call, &a, &b)?.any(|is_found| is_found);
};

const INT4: Param = Param::Is(PgType::Int4);
const TEXT: Param = Param::Is(PgType::Text);
const BOOL: Param = Param::Is(PgType::Bool);
const AN_ARRAY: Returns = Returns::By(|args| element_type(args).array().unwrap_or(args[0].ty));
const AN_ELEMENT: Returns = Returns::By(element_type);
const PICKED: Returns = Returns::By(|args| element_type(&args[args.len() - 2..]));

pub(super) static POLYMORPHIC: &[Function] = &[
    Function::new("array of", &[Element], AN_ARRAY, concatenate).variadic().non_strict(),
    Function::new("||", &[List, List], AN_ARRAY, concatenate).non_strict(),
    Function::new("||", &[List, Element], AN_ARRAY, concatenate).non_strict(),
    Function::new("||", &[Element, List], AN_ARRAY, concatenate).non_strict(),
    Function::new("array_cat", &[List, List], AN_ARRAY, concatenate).non_strict(),
    Function::new("array_append", &[List, Element], AN_ARRAY, concatenate).non_strict(),
    Function::new("array_prepend", &[Element, List], AN_ARRAY, concatenate).non_strict(),
    Function::new("array element", &[List, INT4], AN_ELEMENT, element),
    Function::new("array slice", &[List, INT4, INT4], AN_ARRAY, slice),
    Function::new("array_remove", &[List, Element], AN_ARRAY, replace).non_strict(),
    Function::new("array_replace", &[List, Element, Element], AN_ARRAY, replace).non_strict(),
    Function::new("array_position", &[List, Element], Returns::Is(PgType::Int4), position)
        .non_strict(),
    Function::new("array_positions", &[List, Element], Returns::Is(Int4s::TYPE), positions)
        .non_strict(),
    Function::new("width_bucket", &[Element, List], Returns::Is(PgType::Int4), bucket),
    Function::new("compare any", &[Element, TEXT, List], Returns::Is(PgType::Bool), compare_any)
        .non_strict(),
    Function::new("join texts", &[Texts::PARAM, TEXT], Returns::Is(PgType::Text), join)
        .non_strict(),
    Function::new("array_to_string", &[List, TEXT, TEXT], Returns::Is(PgType::Text), to_string)
        .non_strict(),
    Function::new("without repeats", &[List, Param::Any], AN_ARRAY, without_repeats),
    Function::new("mode of", &[List, BOOL], PICKED, mode),
    Function::new("percentile_disc of", &[Float8::PARAM, List, BOOL], PICKED, percentiles),
    Function::new(
        "percentile_disc of",
        &[Float8s::PARAM, List, BOOL],
        Returns::By(|args| args[1].ty),
        percentiles,
    ),
];

fn element_type(args: &[Typed]) -> PgType {
    args[0].ty.element().unwrap_or(args[0].ty)
}

fn first_element_type(call: &KernelCall) -> PgType {
    call.types[0].element().unwrap_or(call.types[0])
}

fn first_subscript(ty: PgType) -> i32 {
    i32::from(matches!(ty, PgType::Array(_)))
}

fn bounds(call: &KernelCall, array: &ArrayRef, dimension: i32) -> Option<(i32, i32)> {
    let low = first_subscript(call.types[0]);
    (dimension == 1 && !array.is_empty()).then_some((low, low + array.len() as i32 - 1))
}

fn texts(call: &KernelCall, array: &ArrayRef) -> Result<datafusion::arrow::array::StringViewArray> {
    codec::to_text(array, first_element_type(call), call.zone)
}

/// For each of `needles`, whether it is in `haystack`.
fn contained<'a>(
    call: &KernelCall,
    needles: &'a ArrayRef,
    haystack: &ArrayRef,
) -> Result<impl Iterator<Item = bool> + use<'a>> {
    let (compare, length) =
        (comparator(needles, haystack, first_element_type(call))?, haystack.len());
    Ok((0..needles.len())
        .map(move |i| needles.is_valid(i) && (0..length).any(|j| compare(i, j).is_eq())))
}

/// An argument's elements: those of its arrays, or itself if it holds single values.
struct Elements<'a> {
    argument: &'a ArrayRef,
    values: &'a ArrayRef,
    offsets: Option<&'a [i32]>,
}

impl<'a> Elements<'a> {
    fn of(argument: &'a ArrayRef) -> Self {
        match argument.as_list_opt::<i32>() {
            Some(lists) => {
                Self { argument, values: lists.values(), offsets: Some(lists.value_offsets()) }
            }
            None => Self { argument, values: argument, offsets: None },
        }
    }

    /// The indexes of a row's elements in `values`, or `None` if its array is NULL.
    fn of_row(&self, row: usize) -> Option<std::ops::Range<usize>> {
        let row = broadcast_index(self.argument.len(), row);
        match self.offsets {
            Some(offsets) => self
                .argument
                .is_valid(row)
                .then(|| offsets[row] as usize..offsets[row + 1] as usize),
            None => Some(row..row + 1),
        }
    }
}

/// The index of an argument, and an index among its elements.
type Pick = (usize, usize);

/// Builds a result, an array or a single element for each row, out of the arguments' elements.
fn gather(
    call: &KernelCall,
    mut picks_for: impl FnMut(&[Elements], usize) -> Result<Option<Vec<Pick>>>,
) -> Result<ArrayRef> {
    let sources: Vec<_> = call.args.iter().map(Elements::of).collect();
    let null = new_null_array(&call.returns.element().unwrap_or(call.returns).data_type(), 1);
    let (mut picks, mut lengths, mut valid) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..call.rows {
        let own = if call.is_null(row) { None } else { picks_for(&sources, row)? };
        valid.push(own.is_some());
        let mut own = own.unwrap_or_default();
        if call.returns.element().is_none() {
            own.resize(1, (sources.len(), 0));
        }
        lengths.push(own.len());
        picks.extend(own);
        check_size(32 * picks.len())?;
    }
    let fitting = |values: &&ArrayRef| values.data_type() == null.data_type();
    let arrays = sources.iter().map(|source| Some(source.values).filter(fitting).unwrap_or(&null));
    let arrays: Vec<&dyn Array> = arrays.chain([&null]).map(|array| array.as_ref()).collect();
    // One long value may be picked many times over.
    check_size(picks.iter().map(|&(source, index)| bytes_at(arrays[source], index)).sum())?;
    let values = interleave(&arrays, &picks)?;
    Ok(match call.returns.element() {
        Some(_) => {
            list_array(values, OffsetBuffer::from_lengths(lengths), Some(NullBuffer::from(valid)))
        }
        None => values,
    })
}

fn concatenate(call: &KernelCall) -> Result<ArrayRef> {
    gather(call, |sources, row| {
        let parts = sources
            .iter()
            .enumerate()
            .filter_map(|(i, s)| Some(s.of_row(row)?.map(move |j| (i, j))));
        let mut parts = parts.peekable();
        Ok(parts.peek().is_some().then(|| parts.flatten().collect()))
    })
}

/// The elements whose subscripts lie between two of the arguments.
fn subscripted(call: &KernelCall, low: usize, high: usize) -> Result<ArrayRef> {
    let [low, high] = [low, high].map(|index| Int4::reader(&call.args[index]));
    let first = i64::from(first_subscript(call.types[0]));
    gather(call, |sources, row| {
        let from = (i64::from(Int4::get(&low, row)) - first).max(0);
        let count = (i64::from(Int4::get(&high, row)) - first + 1 - from).max(0);
        let indexes =
            sources[0].of_row(row).map(|all| all.skip(from as usize).take(count as usize));
        Ok(indexes.map(|indexes| indexes.map(|index| (0, index)).collect()))
    })
}

fn element(call: &KernelCall) -> Result<ArrayRef> {
    subscripted(call, 1, 1)
}

fn slice(call: &KernelCall) -> Result<ArrayRef> {
    subscripted(call, 1, 2)
}

/// Replaces each element equal to the second argument by the third, or removes it if there is no
/// third.
fn replace(call: &KernelCall) -> Result<ArrayRef> {
    let compare =
        comparator(Elements::of(&call.args[0]).values, &call.args[1], first_element_type(call))?;
    gather(call, |sources, row| {
        let old = broadcast_index(call.args[1].len(), row);
        let new = call.args.get(2).map(|new| (2, broadcast_index(new.len(), row)));
        let pick = |i| if compare(i, old).is_eq() { new } else { Some((0, i)) };
        Ok(sources[0].of_row(row).map(|indexes| indexes.filter_map(pick).collect()))
    })
}

fn position(call: &KernelCall) -> Result<ArrayRef> {
    let array = Elements::of(&call.args[0]);
    let compare = comparator(array.values, &call.args[1], first_element_type(call))?;
    let mut out = Int4::writer(call.returns, call.rows);
    for row in 0..call.rows {
        let wanted = broadcast_index(call.args[1].len(), row);
        let found = array
            .of_row(row)
            .and_then(|mut indexes| indexes.position(|i| compare(i, wanted).is_eq()));
        out.push(found.map(|index| index as i32 + first_subscript(call.types[0])))?;
    }
    Ok(out.finish())
}

fn positions(call: &KernelCall) -> Result<ArrayRef> {
    let array = Elements::of(&call.args[0]);
    let compare = comparator(array.values, &call.args[1], first_element_type(call))?;
    let mut out = Int4s::writer(call.returns, call.rows);
    for row in 0..call.rows {
        let wanted = broadcast_index(call.args[1].len(), row);
        out.push(array.of_row(row).map(|indexes| {
            let numbered = indexes.zip(first_subscript(call.types[0])..);
            numbered
                .filter(|(i, _)| compare(*i, wanted).is_eq())
                .map(|(_, n)| n)
                .collect::<Vec<_>>()
        }))?;
    }
    Ok(out.finish())
}

/// How many of an array's ascending thresholds a value has reached.
fn bucket(call: &KernelCall) -> Result<ArrayRef> {
    let thresholds = Elements::of(&call.args[1]);
    let compare = comparator(thresholds.values, &call.args[0], call.types[0])?;
    let mut out = Int4::writer(call.returns, call.rows);
    for row in 0..call.rows {
        let value = broadcast_index(call.args[0].len(), row);
        let indexes = thresholds.of_row(row).filter(|_| !call.is_null(row));
        if indexes.clone().is_some_and(|mut all| all.any(|i| thresholds.values.is_null(i))) {
            bail!(NullValueNotAllowed, "thresholds array must not contain NULLs");
        }
        out.push(indexes.map(|all| all.take_while(|i| compare(*i, value).is_le()).count() as i32))?;
    }
    Ok(out.finish())
}

/// `value op ANY (array)`. One array for all rows is sorted once and searched.
fn compare_any(call: &KernelCall) -> Result<ArrayRef> {
    let (values, array) = (&call.args[0], Elements::of(&call.args[2]));
    let op = call.args[1].as_string_view().value(0);
    let satisfies = |order| match order {
        Ordering::Less => op.starts_with(['<', '!']),
        Ordering::Equal => op.ends_with('=') && op != "!=",
        Ordering::Greater => op.starts_with(['>', '!']),
    };
    let compare = comparator(values, array.values, first_element_type(call))?;
    let among = comparator(array.values, array.values, first_element_type(call))?;
    let (mut last, mut known) = (None, Vec::new());
    let mut out = Bool::writer(call.returns, call.rows);
    for row in 0..call.rows {
        let (value, Some(indexes)) = (broadcast_index(values.len(), row), array.of_row(row)) else {
            out.push_null();
            continue;
        };
        if last.replace(indexes.clone()).as_ref() != Some(&indexes) {
            known = indexes.clone().filter(|i| array.values.is_valid(*i)).collect();
            known.sort_unstable_by(|a, b| among(*a, *b));
        }
        let nearest = known.get(known.partition_point(|i| compare(value, *i).is_gt()));
        let mut candidates = [known.first(), nearest, known.last()].into_iter().flatten();
        let is_true = values.is_valid(value) && candidates.any(|i| satisfies(compare(value, *i)));
        let is_certain =
            indexes.is_empty() || values.is_valid(value) && known.len() == indexes.len();
        out.push((is_true || is_certain).then_some(is_true))?;
    }
    Ok(out.finish())
}

/// `array_to_string` with a text for NULL elements. If that is NULL too, they are left out.
fn to_string(call: &KernelCall) -> Result<ArrayRef> {
    let (array, mut out) = (Elements::of(&call.args[0]), Text::writer(call.returns, call.rows));
    let (texts, options) = (texts(call, array.values)?, &call.args[1..]);
    for row in 0..call.rows {
        let [delimiter, null] = [&options[0], &options[1]].map(|texts| {
            let row = broadcast_index(texts.len(), row);
            texts.is_valid(row).then(|| texts.as_string_view().value(row))
        });
        let text = |index| texts.is_valid(index).then(|| texts.value(index)).or(null);
        let parts = array.of_row(row).zip(delimiter);
        out.push(parts.map(|(all, d)| checked_join(all.filter_map(text), d)).transpose()?)?;
    }
    Ok(out.finish())
}

/// The final step of a DISTINCT `array_agg`: of sorted values, those whose key is a new one.
fn without_repeats(call: &KernelCall) -> Result<ArrayRef> {
    let keys = Elements::of(&call.args[1]).values.as_binary::<i32>();
    gather(call, |sources, row| {
        let pairs = sources[0].of_row(row).zip(sources[1].of_row(row)).map(|(a, b)| a.zip(b));
        let is_same = |a: &(_, usize), b: &(_, usize)| keys.value(a.1) == keys.value(b.1);
        Ok(pairs.map(|pairs| pairs.dedup_by(is_same).map(|(index, _)| (0, index)).collect()))
    })
}

/// The final step of `string_agg`, whose result is NULL if all its input was.
fn join(call: &KernelCall) -> Result<ArrayRef> {
    let (arrays, delimiters) = (Texts::reader(&call.args[0]), Text::reader(&call.args[1]));
    let mut out = Text::writer(call.returns, call.rows);
    for row in 0..call.rows {
        let texts: Vec<_> = Texts::get(&arrays, row).into_iter().flatten().collect();
        let delimiter = if delimiters.is_null(0) { "" } else { Text::get(&delimiters, row) };
        let is_given = arrays.is_valid(broadcast_index(arrays.len(), row)) && !texts.is_empty();
        out.push(is_given.then(|| checked_join(texts, delimiter)).transpose()?)?;
    }
    Ok(out.finish())
}

/// Picks from each row's elements, given their indexes in sorted order and a test of equality. The
/// call's last two arguments are the array and whether the order is descending.
fn pick_sorted(
    call: &KernelCall,
    pick: impl Fn(usize, &[usize], &dyn Fn(usize, usize) -> bool) -> Result<Vec<Option<usize>>>,
) -> Result<ArrayRef> {
    let source = call.args.len() - 2;
    let values = Elements::of(&call.args[source]).values;
    let descending = call.args[source + 1].as_boolean().value(0);
    let compare = comparator(values, values, call.types[source].element().unwrap_or(PgType::Text))?;
    gather(call, |sources, row| {
        let indexes = sources[source].of_row(row).into_iter().flatten();
        let mut indexes: Vec<_> = indexes.filter(|i| values.is_valid(*i)).collect();
        indexes.sort_by(|a, b| if descending { compare(*b, *a) } else { compare(*a, *b) });
        if indexes.is_empty() {
            return Ok(None);
        }
        let picked = pick(row, &indexes, &|a, b| compare(a, b).is_eq())?.into_iter();
        Ok(Some(picked.map(|index| index.map_or((sources.len(), 0), |i| (source, i))).collect()))
    })
}

/// The first of the commonest values.
fn mode(call: &KernelCall) -> Result<ArrayRef> {
    pick_sorted(call, |_, indexes, is_equal| {
        let longest =
            indexes.chunk_by(|a, b| is_equal(*a, *b)).rev().max_by_key(|equal| equal.len());
        Ok(vec![longest.map(|equal| equal[0])])
    })
}

fn percentiles(call: &KernelCall) -> Result<ArrayRef> {
    let fractions = Elements::of(&call.args[0]);
    let values = Float8::reader(fractions.values);
    pick_sorted(call, |row, indexes, _| {
        let pick = |i: usize| {
            let Some(at) = fractions.values.is_valid(i).then(|| values[i]) else { return Ok(None) };
            Ok(Some(indexes[discrete_position(at, indexes.len())?]))
        };
        fractions.of_row(row).into_iter().flatten().map(pick).collect()
    })
}
