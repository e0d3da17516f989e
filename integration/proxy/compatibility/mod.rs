//! What users wrote for release 7e70bf1, and what it stored, means the same today.
//!
//! `examples/` has each configuration from that release's manual, with what its `check` printed. `state/` is a
//! `state_dir` that it wrote. Neither may be changed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use toml::{Table, Value};

use crate::support::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("integration/proxy/compatibility").join(name)
}

/// Adds to `changes` the settings that are no longer as they were. New keys may have been added.
fn compare(path: &str, then: &Value, now: Option<&Value>, changes: &mut Vec<String>) {
    match (then, now) {
        (Value::Table(then), Some(Value::Table(now))) => {
            then.iter()
                .for_each(|(key, then)| compare(&format!("{path}.{key}"), then, now.get(key), changes));
        }
        (Value::Array(then), Some(Value::Array(now))) if then.len() == now.len() => {
            then.iter().zip(now).for_each(|(then, now)| compare(path, then, Some(now), changes));
        }
        _ if Some(then) == now => {}
        // This default has changed. No example writes either of the old ones out.
        (Value::String(then), Some(Value::String(now)))
            if path.ends_with(".max_wait") && ["1s", "10s"].contains(&then.as_str()) && now == "auto" => {}
        // So has this one, which is JSON as before except on a terminal.
        (Value::String(then), Some(Value::String(now)))
            if path == ".log.format" && then == "json" && now == "auto" => {}
        // And this one, which has only grown.
        (Value::String(then), Some(Value::String(now)))
            if path == ".global.max_request_size" && then == "16MiB" && now == "40MiB" => {}
        // And this one, which follows the machine.
        (Value::Integer(1), Some(Value::Integer(1..=8))) if path == ".threads" => {}
        _ => changes.push(format!("{path} was {then}, and is {now:?}")),
    }
}

fn settings(printed: &str) -> Value {
    printed.parse::<Table>().unwrap().into()
}

#[test]
fn every_example_loads_with_the_same_meaning() {
    let folder = tempfile::tempdir().unwrap();
    let authority = Authority::new("ca");
    authority.write(folder.path(), "proxy", &["proxy"]);
    fs::write(folder.path().join("ca.pem"), authority.pem()).unwrap();
    fs::create_dir(folder.path().join("secrets")).unwrap();
    for name in ["admin.token", "secrets/admin.token", "store.password"] {
        fs::write(folder.path().join(name), "0123456789abcdef").unwrap();
    }
    let files = fs::read_dir(fixture("examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples: Vec<_> = files.filter(|path| path.extension().unwrap() == "toml").collect();
    assert_eq!(examples.len(), 17);
    for path in examples {
        let example = fs::read_to_string(&path).unwrap();
        if !cfg!(feature = "fleet") && (example.contains("[fleet]") || example.contains("[etcd]")) {
            continue;
        }
        fs::write(folder.path().join("example.toml"), &example).unwrap();
        let is_server = example.contains("[quota_server]");
        let mut check = binary();
        check.args(if is_server { &["quota-server", "--check"][..] } else { &["check"] });
        check.args(["--config", "example.toml"]).current_dir(&folder);
        let (code, now, stderr) =
            run(check.env_clear().envs([("POD_IP", "10.0.0.7"), ("NODE_IP", "10.0.0.1")]));
        assert_eq!(code, 0, "{}: {stderr}", path.display());
        if is_server {
            continue;
        }
        let then = fs::read_to_string(path.with_extension("printed")).unwrap();
        let now = now.replace(folder.path().to_str().unwrap(), "FOLDER");
        let mut changes = Vec::new();
        compare("", &settings(&then), Some(&settings(&now)), &mut changes);
        let contact_points = then.lines().filter(|line| line.starts_with("#   "));
        changes
            .extend(contact_points.filter(|line| !now.contains(line)).map(|line| format!("{line} is gone")));
        assert!(changes.is_empty(), "{}: {changes:#?}", path.display());
    }
}

#[cfg(feature = "fleet")]
mod stored {
    use std::{process::Command, sync::Arc};

    use serde_json::json;

    use super::*;

    fn start(node: &Node, config: &str) -> Proxy {
        let folder = Arc::new(tempfile::tempdir().unwrap());
        assert_eq!(run(Command::new("cp").arg("-R").arg(fixture("state")).arg(folder.path())).0, 0);
        Proxy::in_folder(folder, &[node.address()], &format!("state_dir = 'state'\n{config}"), &[])
    }

    #[test]
    fn a_cached_policy_is_in_force_while_etcd_is_down() {
        let node = Node::start();
        let proxy = start(&node, &format!("etcd.endpoints = 'http://{}'", fresh_ip()));
        proxy.await_metric("policy_version", &[], 1);
        let reads = |name| {
            Login::user("app").application(name).connect(proxy.listen).ask(&Request::read()).is_result()
        };
        assert_eq!(["frozen", "etl"].map(reads), [false, true]);
    }

    #[test]
    fn a_spool_is_listed_whole_and_taken_over() {
        let (node, store, folder) = (Node::start(), Server::valkey(), tempfile::tempdir().unwrap());
        let fleet = format!("fleet.store = '{}'", store.url("redis"));
        let file = folder.path().join("proxy.toml");
        fs::write(&file, format!("cassandra.nodes = 'db'\nstate_dir = {:?}\n{fleet}", fixture("state")))
            .unwrap();
        let (_, listed, complaints) = run(binary().args(["spool", "--json", "--config"]).arg(file));
        let row = |tenant, requests| json!({ "hour": "2026-12-29T23:00:00Z", "tenant": tenant, "requests": requests });
        assert_eq!(serde_json::from_str(&listed).ok(), Some(json!([row("Jos%C3%A9", 3), row("etl", 7)])));
        assert_eq!(complaints, "");

        // Counts that are over a week old are dropped, and counted as that.
        let proxy = start(&node, &fleet);
        await_eq("the requests that are accounted for", 10, || {
            let usage = proxy.with_file(&["usage", "--since", "400d", "--json"]).1;
            let rows: Vec<serde_json::Value> = serde_json::from_str(&usage).unwrap_or_default();
            let delivered: u64 = rows.iter().map(|row| row["requests"].as_u64().unwrap()).sum();
            delivered + proxy.metrics().get("fleet_spool_dropped_total", &[]).unwrap() as u64
        });
        proxy.await_metric("fleet_spool_damaged_total", &[], 0);
    }
}
