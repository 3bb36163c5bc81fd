//! `nextval` and the other functions of sequences. Each draw is a commit, so a batch draws together.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Builder};
use itertools::Itertools;
use skein_base::error::{Result, bail, error};
use skein_base::types::PgType::{Bool, Int8, Regclass, Text};
use skein_catalog::Privilege::{self, Insert, Select, Update, Usage};
use skein_catalog::{Change, ObjectName, Position, SequenceDef};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use super::{Body, Function, FunctionCall, function, objects, text_result};
use crate::environment::inventory::Class;
use crate::identifiers::qualified;

pub(super) const FUNCTIONS: &[Function] = &[
    function("currval", &[Regclass], Int8, current_value).volatile(),
    function("lastval", &[], Int8, last_value).volatile(),
    Function::new("nextval", &[Regclass], Int8, Body::Batch(next_values)).volatile(),
    function("pg_get_serial_sequence", &[Text, Text], Text, serial_sequence),
    function("pg_sequence_last_value", &[Regclass], Int8, |call| {
        let position = call.environment.snapshot.position(sequence(call, &[Usage, Select])?);
        text_result(position.is_called.then_some(position.value))
    }),
    function("setval", &[Regclass, Int8, Bool], Int8, set_value).optional(1).volatile(),
];

/// The first argument's sequence, on which the user must have one of these privileges.
fn sequence<'a>(call: &FunctionCall<'a>, enough: &[Privilege]) -> Result<&'a Arc<SequenceDef>> {
    let Some(class @ Class::Sequence(sequence)) = call.inventory.classes.get(&call.oid(0)) else {
        bail!(WrongObjectType, "the relation with oid {} is not a sequence", call.oid(0));
    };
    let rights = call.environment.rights();
    let fills_identity = || {
        call.environment.snapshot.owning_column(sequence).is_some_and(|(table, at)| {
            let has =
                |own| rights.has(own, &ObjectName::Relation(table.name.clone()), &table.owner);
            enough.contains(&Insert)
                && table.columns[at].identity.is_some()
                && (has(Insert) || has(Update))
        })
    };
    if !enough.iter().any(|own| *own != Insert && rights.has(*own, &class.object(), class.owner()))
        && !fills_identity()
    {
        bail!(InsufficientPrivilege, "permission denied for sequence {}", sequence.name.name);
    }
    Ok(sequence)
}

/// A function cannot yield, so it lends its thread's other tasks to the rest of the runtime.
fn wait<T>(commit: impl Future<Output = skein_catalog::Result<T>>) -> Result<T> {
    Ok(block_in_place(|| Handle::current().block_on(commit))?)
}

fn next_values(call: &FunctionCall, rows: usize) -> Result<ArrayRef> {
    let (environment, mut results) = (call.environment, Int64Builder::with_capacity(rows));
    for (count, (row, oid)) in
        call.args[0].iter().enumerate().dedup_by_with_count(|a, b| a.1 == b.1)
    {
        if oid.is_none() {
            results.append_nulls(count);
            continue;
        }
        environment.settings.require_writable("nextval()")?;
        // As in PostgreSQL, an identity column needs no right on its sequence.
        let sequence = sequence(&FunctionCall { row, ..*call }, &[Usage, Update, Insert])?;
        let values = wait(environment.services.catalog.draw(sequence, count))?;
        let mut drawn = environment.connection.drawn.lock();
        drawn.current.extend(values.last().map(|last| (sequence.id, *last)));
        drawn.last = Some(sequence.id);
        results.append_slice(&values);
    }
    Ok(Arc::new(results.finish()))
}

fn set_value(call: &FunctionCall) -> Result<Option<String>> {
    let (environment, sequence) = (call.environment, sequence(call, &[Update])?);
    environment.settings.require_writable("setval()")?;
    let SequenceDef { id, name, min, max, .. } = &**sequence;
    let Some(value) = call.text(1).parse().ok().filter(|value| (min..=max).contains(&value)) else {
        bail!(
            NumericValueOutOfRange,
            "setval: value {} is out of bounds for sequence \"{}\" ({min}..{max})",
            call.text(1),
            name.name
        );
    };
    let is_called = call.optional(2).is_none() || call.is_true(2);
    wait(
        environment
            .services
            .catalog
            .commit(vec![Change::SetPosition(*id, Position { value, is_called })]),
    )?;
    environment.connection.drawn.lock().current.extend(is_called.then_some((*id, value)));
    text_result(value)
}

fn current_value(call: &FunctionCall) -> Result<Option<String>> {
    let SequenceDef { id, name, .. } = &**sequence(call, &[Usage, Select])?;
    let value = call.environment.connection.drawn.lock().current.get(id).copied();
    text_result(value.ok_or_else(|| {
        error!(
            ObjectNotInPrerequisiteState,
            "currval of sequence \"{}\" is not yet defined in this session", name.name
        )
    })?)
}

fn last_value(call: &FunctionCall) -> Result<Option<String>> {
    let drawn = call.environment.connection.drawn.lock();
    let value = drawn.last.and_then(|last| drawn.current.get(&last));
    text_result(value.ok_or_else(|| {
        error!(ObjectNotInPrerequisiteState, "lastval is not yet defined in this session")
    })?)
}

fn serial_sequence(call: &FunctionCall) -> Result<Option<String>> {
    let (table, name) =
        (call.inventory.table(objects::look_up(call, call.text(0), Regclass)?), call.text(1));
    let Some((table, column)) = table.and_then(|table| Some((table.id, table.column(name)?.id)))
    else {
        bail!(UndefinedColumn, "column \"{name}\" of table \"{}\" does not exist", call.text(0));
    };
    let mut sequences = call.environment.snapshot.sequences_of(table);
    text_result(
        sequences.find(|own| own.owned_by == Some((table, column))).map(|own| qualified(&own.name)),
    )
}
