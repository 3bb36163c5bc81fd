//! Two engines in one process, each within its own limits.

use std::sync::Arc;

use bytesize::ByteSize;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use skein_base::Resources;
use skein_base::admission::Admission;
use skein_base::error::{Result, SqlState};
use skein_base::memory::{Budget, Limits};
use skein_catalog::Catalog;
use skein_planner::parser;
use tokio::runtime::Runtime;

use super::{Engine, EngineConfig, Outcome};
use crate::environment::SUPERUSER;

/// An engine as a server has it, with one slot for heavy queries, and the threads that it runs on.
fn start(memory_limit: ByteSize) -> (Arc<Engine>, Runtime) {
    let limits = Limits { memory_limit: Some(memory_limit), ..Limits::default() };
    let memory = Budget::start(limits).unwrap();
    let threads = memory.runtime_builder("test", || ()).build().unwrap();
    let engine = threads.block_on(async {
        let resources = Resources { admission: Some(Admission::start(1, &memory)?), memory };
        let catalog = Catalog::open(Arc::new(InMemory::new())).await?;
        Engine::open(catalog, None, resources, EngineConfig::default()).await
    });
    (engine.unwrap(), threads)
}

/// Runs a query on the engine's threads up to its first batch, and gives the rest.
fn open_query(
    (engine, threads): &(Arc<Engine>, Runtime),
    sql: &'static str,
) -> Result<impl Send + use<>> {
    let mut session = engine.connect(SUPERUSER);
    let task = threads.spawn(async move {
        let outcome = session.execute(&parser::parse(sql)?[0], &[], Vec::new()).await?;
        let Outcome::Rows { mut stream, .. } = outcome else { panic!("{sql} is a query") };
        stream.try_next().await?;
        Ok(stream)
    });
    threads.block_on(task)?
}

#[test]
fn each_engine_has_its_own_memory_limit() {
    let (small, large) = (start(ByteSize::gb(1)), start(ByteSize::gb(8)));
    let long_text = "SELECT octet_length(repeat('0123456789', 26000000))";
    assert_eq!(open_query(&small, long_text).err().unwrap().state, SqlState::ProgramLimitExceeded);
    assert!(open_query(&large, long_text).is_ok());

    let reservation = large.0.memory().reserve("test");
    reservation.grow(1 << 20);
    assert_eq!([&small, &large].map(|(engine, _)| engine.memory().usage().reserved), [0, 1 << 20]);
}

#[test]
fn each_engine_has_its_own_slots_for_heavy_queries() {
    let (busy, idle) = (start(ByteSize::gb(8)), start(ByteSize::gb(8)));
    let heavy = "SELECT n FROM generate_series(1, 3000000) n WHERE n > 1500000";
    let _unfinished = open_query(&busy, heavy).unwrap();
    let running = |(engine, _): &(Arc<Engine>, Runtime)| {
        engine.resources().admission.as_ref().unwrap().heavy_queries().0
    };
    assert_eq!([running(&busy), running(&idle)], [1, 0]);
}
