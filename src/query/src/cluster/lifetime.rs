//! Keeps a task on its worker for just as long as the front end's call that sent it.
//!
//! datafusion-distributed holds tasks in a cache. That forgets one which has not been asked for rows in
//! ten minutes, though it may only be waiting for its turn. And it frees a finished one only when the
//! next comes, so a cancelled shuffle would run on and a join would keep its table.

use std::time::Duration;

use datafusion_distributed::{ExecuteTaskRequest, ProducerHead, TaskKey, Worker};
use http_body_util::BodyExt;
use itertools::Itertools;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, HeaderValue, Request, Response};
use tower::ServiceExt;

/// Names the task that a call sends.
const TASK_HEADER: &str = "skein-task";

const TOUCH_INTERVAL: Duration = Duration::from_secs(60);

tokio::task_local! {
    static CALL_ENDED: CancellationToken;
}

pub(super) fn name_task(headers: &mut HeaderMap, task: TaskKey) {
    let TaskKey { query_id, stage_id, task_number } = task;
    let name = HeaderValue::try_from(format!("{query_id} {stage_id} {task_number}"));
    headers.insert(TASK_HEADER, name.expect("numbers are ASCII"));
}

fn named_task(headers: &HeaderMap) -> Option<TaskKey> {
    let (query, stage, task) =
        headers.get(TASK_HEADER)?.to_str().ok()?.split(' ').collect_tuple()?;
    Some(TaskKey {
        query_id: query.parse().ok()?,
        stage_id: stage.parse().ok()?,
        task_number: task.parse().ok()?,
    })
}

/// Cancelled when the call that is being served has ended.
pub(super) fn call_ended() -> Option<CancellationToken> {
    CALL_ENDED.try_with(CancellationToken::clone).ok()
}

pub(super) async fn serve_call(worker: Worker, request: Request<Body>) -> Response<Body> {
    let ended = CancellationToken::new();
    let guard = ended.clone().drop_guard();
    if let Some(task) = named_task(request.headers()) {
        tokio::spawn(ended.clone().run_until_cancelled_owned(keep(worker.clone(), task)));
    }
    let Ok(response) = CALL_ENDED.scope(ended, worker.into_worker_server().oneshot(request)).await;
    let hold = move |frame| {
        _ = &guard;
        frame
    };
    response.map(|body| Body::new(body.map_frame(hold)))
}

/// Asks for none of the task's partitions now and then, which counts as a use.
async fn keep(worker: Worker, task_key: TaskKey) {
    loop {
        tokio::time::sleep(TOUCH_INTERVAL).await;
        let request = ExecuteTaskRequest {
            task_key,
            target_partition_start: 0,
            target_partition_end: 0,
            producer_head: ProducerHead::None,
        };
        worker.execute_task(request).await.ok();
    }
}
