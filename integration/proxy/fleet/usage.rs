//! Totals by hour, and the spool.

use std::{fs, sync::Arc};

use super::{await_usage, in_fleet, requests};
use crate::support::*;

fn send(proxy: &Proxy, tenant: &str, count: i16) {
    let mut client = proxy.client(tenant);
    client.send(0..count, &Request::read());
    client.expect_results(0..count);
}

#[test]
fn after_a_kill_with_a_full_spool_the_totals_hold_all_that_was_spooled_once() {
    let (node, store) = (Node::start(), Server::valkey());
    let config = in_fleet("", &store.url("redis")) + "max_spool_size = '1KiB'";
    let proxy = Proxy::start(&node, &config);
    send(&proxy, "before", 7);
    await_usage(&proxy, &[("before", 7)]);

    // It takes connections and no command, so nothing that is sent now is counted later.
    store.ask("acl setuser default -@all +acl");
    (0..40).for_each(|tenant| send(&proxy, &format!("t{tenant:02}"), 5));
    let spooled = eventually(|| {
        let (spooled, dropped) = (
            requests(&proxy, "spool").unwrap(),
            proxy.metrics().get("fleet_spool_dropped_total", &[]).unwrap(),
        );
        let all = spooled.values().sum::<u64>() + dropped as u64;
        if all == 200 && dropped > 0.0 {
            Ok(spooled)
        } else {
            Err(format!("{spooled:?}, and {dropped} dropped"))
        }
    });
    assert!(proxy.metrics().get("fleet_spool_fill_ratio", &[]).unwrap() > 0.9);
    let folder = Arc::clone(&proxy.folder);
    proxy.stop("KILL");
    let spool = fs::read_dir(folder.path().join("cql-throttle/spool/default"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let left: Vec<_> = spool.map(|path| (fs::read(&path).unwrap(), path)).collect();

    store.ask("acl setuser default +@all");
    let expected: Vec<_> =
        spooled.iter().map(|(tenant, count)| (tenant.as_str(), *count)).chain([("before", 7)]).collect();
    // The second time is as if the first had been killed between its replay and its removal of the file.
    for _ in 0..2 {
        left.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        let proxy = Proxy::in_folder(Arc::clone(&folder), &[node.address()], &config, &[]);
        await_eq("the tenants in the spool", Some(0), || {
            requests(&proxy, "spool").map(|tenants| tenants.len())
        });
        await_usage(&proxy, &expected);
    }
    assert_eq!(store.ask("keys *t[0-9]*pool").trim(), "", "a replay has touched a live bucket");
}

#[test]
fn what_a_frozen_store_takes_late_is_not_counted_again_from_the_spool() {
    let (node, store) = (Node::start(), Server::valkey());
    let proxy = Proxy::start(&node, &in_fleet("", &store.url("redis")));
    send(&proxy, "etl", 10);
    await_usage(&proxy, &[("etl", 10)]);
    store.signal("STOP");
    send(&proxy, "etl", 30);
    await_eq("the spool", Some([("etl".into(), 30)].into()), || requests(&proxy, "spool"));
    store.signal("CONT");
    proxy.await_metric("fleet_spool_bytes", &[], 0);
    await_usage(&proxy, &[("etl", 40)]);
    let table = proxy.with_file(&["usage", "--tenant", "etl", "--since", "2h"]).1;
    assert!(table.starts_with("HOUR") && table.contains(":00:00Z  etl"), "{table}");
}

#[test]
fn a_stop_spools_the_last_use_and_a_folder_that_cannot_be_written_is_reported() {
    let (node, url) = (Node::start(), format!("redis://{}", fresh_ip()));
    let proxy = Proxy::start(&node, &in_fleet("", &url));
    send(&proxy, "etl", 3);
    let folder = Arc::clone(&proxy.folder);
    assert!(proxy.stop("TERM").0.success());
    let proxy = Proxy::in_folder(folder, &[node.address()], &in_fleet("", &url), &[]);
    await_eq("the spool", Some([("etl".into(), 3)].into()), || requests(&proxy, "spool"));

    let proxy = Proxy::start(&node, &in_fleet("state_dir = 'proxy.toml/state'", &url));
    send(&proxy, "etl", 3);
    proxy.await_metric("fleet_spool_ok", &[], 0);
    proxy.await_positive("fleet_spool_bytes", &[]);
}

#[test]
fn a_tenant_is_found_by_its_name_as_written_and_as_shown() {
    let (node, store) = (Node::start(), Server::valkey());
    let proxy = Proxy::start(&node, &in_fleet("", &store.url("redis")));
    send(&proxy, "José", 7);
    await_usage(&proxy, &[("Jos%C3%A9", 7)]);
    for name in ["José", "Jos%C3%A9"] {
        let (code, stdout, stderr) = proxy.with_file(&["usage", "--tenant", name]);
        assert!(code == 0 && stdout.contains("Jos%C3%A9"), "{stdout}{stderr}");
    }
}
