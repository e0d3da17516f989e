//! The `scylla` driver behind the protocol of ../README.md.

use std::{env, error::Error, io, ops::ControlFlow};

use scylla::{
    client::{SelfIdentity, caching_session::CachingSession, session_builder::SessionBuilder},
    errors::{DbError, ExecutionError, RequestAttemptError},
    response::{PagingState, query_result::QueryResult},
    statement::batch::Batch,
    value::{CqlValue, Row},
};
use serde::Deserialize;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Like an application, the client prepares each statement once.
const MAX_PREPARED: usize = 1000;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
enum Command {
    Query { cql: String },
    Execute { cql: String, values: Vec<String>, page_size: i32 },
    Batch { cql: String, rows: Vec<Vec<String>> },
    Nodes,
    Columns { keyspace: String, table: String },
}

fn first_column(result: QueryResult) -> Result<Vec<String>> {
    if !result.is_rows() {
        return Ok(Vec::new());
    }
    let text = |row: Row| match row.columns.into_iter().next().flatten() {
        Some(CqlValue::Text(text)) => Ok(text),
        Some(CqlValue::Boolean(flag)) => Ok(flag.to_string()),
        Some(CqlValue::Inet(address)) => Ok(address.to_string()),
        other => Err(format!("unexpected value {other:?}").into()),
    };
    result.into_rows_result()?.rows::<Row>()?.map(|row| text(row?)).collect()
}

async fn run(cache: &CachingSession, command: Command) -> Result<Value> {
    let session = cache.get_session();
    Ok(match command {
        Command::Query { cql } => json!({ "values": first_column(session.query_unpaged(cql, ()).await?)? }),
        Command::Execute { cql, values, page_size } => {
            let mut prepared = cache.add_prepared_statement(&cql.into()).await?;
            prepared.set_page_size(page_size);
            let mut pages = Vec::new();
            let mut next = ControlFlow::Continue(PagingState::start());
            while let ControlFlow::Continue(state) = next {
                let (page, more) = session.execute_single_page(&prepared, &values, state).await?;
                pages.push(first_column(page)?);
                next = more.into_paging_control_flow();
            }
            json!({ "values": pages.concat(), "pages": pages.len() })
        }
        Command::Batch { cql, rows } => {
            let prepared = cache.add_prepared_statement(&cql.into()).await?;
            let mut batch = Batch::default();
            for _ in &rows {
                batch.append_statement(prepared.clone());
            }
            session.batch(&batch, rows).await?;
            json!({})
        }
        Command::Nodes => {
            let state = session.get_cluster_state();
            json!({ "values": state.get_nodes_info().iter().map(|node| node.address.to_string()).collect::<Vec<_>>() })
        }
        Command::Columns { keyspace, table } => {
            let state = session.get_cluster_state();
            let table = state.get_keyspace(keyspace).and_then(|keyspace| keyspace.tables.get(&table));
            json!({ "values": table.ok_or("unknown table")?.columns.keys().collect::<Vec<_>>() })
        }
    })
}

fn describe(error: Box<dyn Error>) -> Value {
    match error.downcast_ref() {
        Some(ExecutionError::LastAttemptError(RequestAttemptError::DbError(
            DbError::Overloaded,
            message,
        ))) => {
            json!({ "error": "DbError::Overloaded", "message": message })
        }
        _ => json!({ "error": "other", "message": error.to_string() }),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().collect();
    let [_, host, port, user, password, _datacenter] = arguments.as_slice() else {
        return Err("usage: scylla-client HOST PORT USER PASSWORD DATACENTER".into());
    };
    let mut builder = SessionBuilder::new().known_node(format!("{host}:{port}")).user(user, password);
    if let Ok(application) = env::var("CQL_APPLICATION") {
        builder = builder.custom_identity(SelfIdentity::new().with_application_name(application));
    }
    let session = CachingSession::from(builder.build().await?, MAX_PREPARED);
    println!("{{}}");
    // Blocking here is harmless: the driver's tasks run on the runtime's worker threads.
    for line in io::stdin().lines() {
        println!("{}", run(&session, serde_json::from_str(&line?)?).await.unwrap_or_else(describe));
    }
    Ok(())
}
