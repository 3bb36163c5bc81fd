//! From `CREATE SEQUENCE` and `ALTER SEQUENCE` to a sequence's definition.

use datafusion::logical_expr::{LogicalPlanBuilder, Volatility, lit};
use skein_base::error::{Result, bail};
use skein_catalog::{ColumnType, Name, Position, SequenceDef, SequenceId, Snapshot};
use skein_planner::binder::{Binder, Relation};
use skein_planner::parser::{self, ObjectKind, SequenceOption};

use super::modification::column_index;
use super::table_def::column_type;
use crate::environment::Environment;
use crate::environment::inventory::sequence_columns;

pub(crate) fn define_sequence(
    environment: &Environment,
    name: Name,
    mut value_type: ColumnType,
    options: &[SequenceOption],
) -> Result<SequenceDef> {
    let (mut increment, mut start) = (1, None);
    for option in options {
        match option {
            SequenceOption::Type(ty) => value_type = column_type(parser::pg_type(ty)?)?,
            SequenceOption::Increment(given) => increment = *given,
            SequenceOption::Start(given) => start = Some(*given),
            _ => {}
        }
    }
    let (min, max) = default_bounds(&value_type, increment)?;
    let mut sequence = SequenceDef {
        id: SequenceId::fresh(),
        name,
        owner: environment.user().into(),
        value_type,
        start: 0,
        increment,
        min,
        max,
        cycles: false,
        cache: 1,
        initial: Position { value: 0, is_called: false },
        owned_by: None,
    };
    options.iter().try_for_each(|option| set_option(environment, &mut sequence, option))?;
    sequence.start = start.unwrap_or(if increment > 0 { sequence.min } else { sequence.max });
    sequence.initial.value = restart(&sequence, options).unwrap_or(sequence.start);
    check(&sequence, sequence.initial.value).map(|()| sequence)
}

pub(crate) fn alter_sequence(
    environment: &Environment,
    old: &SequenceDef,
    options: &[SequenceOption],
) -> Result<SequenceDef> {
    let mut sequence = old.clone();
    // What `NO MINVALUE` and `NO MAXVALUE` mean depends on the other options.
    let is_bound = |option: &&SequenceOption| {
        matches!(option, SequenceOption::Min(_) | SequenceOption::Max(_))
    };
    for option in options.iter().filter(|own| !is_bound(own)).chain(options.iter().filter(is_bound))
    {
        set_option(environment, &mut sequence, option)?;
    }
    if let Some(value) = restart(&sequence, options) {
        (sequence.id, sequence.initial) =
            (SequenceId::fresh(), Position { value, is_called: false });
    }
    check(&sequence, environment.snapshot.position(&sequence).value).map(|()| sequence)
}

fn restart(sequence: &SequenceDef, options: &[SequenceOption]) -> Option<i64> {
    options.iter().find_map(|option| match option {
        SequenceOption::Restart(value) => Some(value.unwrap_or(sequence.start)),
        _ => None,
    })
}

fn set_option(
    environment: &Environment,
    sequence: &mut SequenceDef,
    option: &SequenceOption,
) -> Result<()> {
    let (min, max) = default_bounds(&sequence.value_type, sequence.increment)?;
    match option {
        SequenceOption::Type(ty) => {
            let old = type_bounds(&sequence.value_type)?;
            sequence.value_type = column_type(parser::pg_type(ty)?)?;
            let new = type_bounds(&sequence.value_type)?;
            sequence.min = if sequence.min == old.0 { new.0 } else { sequence.min };
            sequence.max = if sequence.max == old.1 { new.1 } else { sequence.max };
        }
        SequenceOption::Increment(increment) => sequence.increment = *increment,
        SequenceOption::Min(given) => sequence.min = given.unwrap_or(min),
        SequenceOption::Max(given) => sequence.max = given.unwrap_or(max),
        SequenceOption::Start(start) => sequence.start = *start,
        SequenceOption::Cache(cache) => sequence.cache = *cache,
        SequenceOption::Cycle(cycles) => sequence.cycles = *cycles,
        SequenceOption::OwnedBy(name) => {
            sequence.owned_by = match name.split_last() {
                Some((none, [])) if none == "none" => None,
                Some((column, table @ [_, ..])) => {
                    let found = environment.find_owned(ObjectKind::Table, table)?;
                    let table = found
                        .and_then(|own| own.stored_table())
                        .ok_or_else(|| ObjectKind::Table.missing(table))?;
                    if (&table.name.schema, &table.owner)
                        != (&sequence.name.schema, &sequence.owner)
                    {
                        bail!(
                            ObjectNotInPrerequisiteState,
                            "a sequence must have the schema and the owner of its table"
                        );
                    }
                    Some((table.id, table.columns[column_index(table, column)?].id))
                }
                _ => bail!(SyntaxError, "OWNED BY takes table.column or NONE"),
            }
        }
        SequenceOption::Restart(_) | SequenceOption::Name(_) => {}
    }
    Ok(())
}

fn type_bounds(ty: &ColumnType) -> Result<(i64, i64)> {
    Ok(match ty {
        ColumnType::Smallint => (i16::MIN.into(), i16::MAX.into()),
        ColumnType::Integer => (i32::MIN.into(), i32::MAX.into()),
        ColumnType::Bigint => (i64::MIN, i64::MAX),
        _ => bail!(InvalidParameterValue, "sequence type must be smallint, integer, or bigint"),
    })
}

fn default_bounds(ty: &ColumnType, increment: i64) -> Result<(i64, i64)> {
    type_bounds(ty).map(|(min, max)| if increment < 0 { (min, -1) } else { (1, max) })
}

fn check(sequence: &SequenceDef, position: i64) -> Result<()> {
    let SequenceDef { min, max, start, increment, cache, .. } = *sequence;
    let (least, greatest) = type_bounds(&sequence.value_type)?;
    let problem = if increment == 0 || cache < 1 {
        "INCREMENT must not be zero, and CACHE must be positive"
    } else if min < least || max > greatest || min >= max {
        "MINVALUE must be less than MAXVALUE, and both must suit the sequence's type"
    } else if ![start, position].iter().all(|value| (min..=max).contains(value)) {
        "START and RESTART must lie between MINVALUE and MAXVALUE"
    } else {
        return Ok(());
    };
    bail!(InvalidParameterValue, "{problem}")
}

/// The one row that a query of the sequence gives.
pub(super) fn state(
    sequence: &SequenceDef,
    snapshot: &Snapshot,
    binder: &Binder,
) -> Result<Relation> {
    binder.context().note_volatility(Volatility::Volatile);
    let Position { value, is_called } = snapshot.position(sequence);
    let values = [lit(value), lit(0_i64), lit(is_called)].into_iter().zip(sequence_columns());
    let row = LogicalPlanBuilder::empty(true)
        .project(values.map(|(value, own)| value.alias(own.name)))?;
    binder.adopt(row.build()?)
}
