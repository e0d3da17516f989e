//! The recorded history, and the commands that read it.

use std::{fs, path::PathBuf, sync::Arc};

use serde_json::json;
use tempfile::TempDir;

use crate::{ONE_AN_HOUR, support::*};

/// A proxy's files go by its address, so that stays the same through restarts.
struct Site {
    node: Node,
    folder: Arc<TempDir>,
    settings: String,
}

impl Site {
    fn new(settings: &str) -> Self {
        let settings = format!("listen = '{}:9043'\n{settings}", fresh_ip());
        Self { node: Node::start(), folder: TempDir::new().unwrap().into(), settings }
    }

    fn start(&self) -> Proxy {
        Proxy::in_folder(Arc::clone(&self.folder), &[self.node.address()], &self.settings, &[])
    }

    fn files(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.folder.path().join("cql-throttle/history"))
            .unwrap()
            .map(|it| it.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "json")).collect()
    }
}

fn send(proxy: &Proxy, user: &str, request: &Request, count: usize) {
    let mut client = proxy.client(user);
    (0..count).for_each(|_| drop(client.ask(request)));
    drop(client);
    proxy.await_idle();
}

fn requests(proxy: &Proxy, tenant: &str) -> serde_json::Value {
    proxy.json(&["top", "--since", "1h"])["tenants"][tenant]["total"]["requests"].clone()
}

#[test]
fn who_used_the_node_and_who_was_held_back_outlives_the_process_and_adds_up_over_proxies() {
    let site = Site::new("[[tenants]]\nname = 'etl'\nrate = '1/h'\nburst = 3\non_limit = 'reject'");
    site.node.set_capacity(1, std::time::Duration::from_millis(5));
    let proxy = site.start();
    send(&proxy, "web", &Request::query("SELECT v FROM app.data WHERE k = 'secret'"), 2);
    send(&proxy, "etl", &Request::heavy(), 5);
    proxy.await_positive("node_time_seconds_total", &[("tenant", "etl"), ("table", "app.heavy")]);
    eventually(|| {
        Some(()).filter(|()| proxy.command(&["status"]).contains("HOLDING BEGAN")).ok_or("no stretch".into())
    });
    let (_, log) = proxy.stop("TERM");
    let lines: Vec<_> = log.iter().filter(|line| line.contains("\"held back\"")).collect();
    assert!(
        matches!(lines[..], [line] if line.contains(r#""tenant":"etl""#) && line.contains("app.heavy")),
        "{log:?}"
    );
    assert!(site.files().iter().all(|file| !fs::read_to_string(file).unwrap().contains("secret")));

    let (proxy, other) = (site.start(), Proxy::start(&site.node, ""));
    send(&other, "web", &Request::read(), 4);
    let both = ["--since", "1h", "--admin", &other.admin.to_string()];
    await_eq("requests", json!(6), || {
        proxy.json(&[&["status"], &both[..]].concat())["tenants"]["web"]["total"]["requests"].clone()
    });
    let past = proxy.json(&["top", "--since", "1h"]);
    assert_eq!(past["tenants"]["etl"]["held"]["rate"]["refused"], 2);
    let text = proxy.command(&["top", "--since", "1h"]);
    let below = |heading| text.lines().skip_while(|line| !line.starts_with(heading)).nth(1).unwrap();
    assert!(below("TENANT").starts_with("etl ") && below("HELD BACK").starts_with("etl "), "{text}");
    assert!(below("STATEMENT").ends_with("[etl] SELECT count (*) FROM app.heavy"), "{text}");

    let minute = below("TENANT").split("  ").last().unwrap().trim();
    assert!(proxy.command(&["status", "--at", minute]).contains("app.heavy"));
    assert!(
        proxy.command(&["status", "--at", "2020-01-01 03:10"]).contains("no requests were recorded then")
    );
}

#[test]
fn a_file_that_is_cut_short_or_not_ours_is_set_aside_with_one_log_line() {
    let damages: [fn(Vec<u8>) -> Vec<u8>; 3] = [
        |bytes| bytes[..bytes.len() / 2].into(),
        |_| b"\x89PNG".into(),
        |bytes| String::from_utf8(bytes).unwrap().replace("\"format\":1", "\"format\":2").into(),
    ];
    for damage in damages {
        let site = Site::new("");
        let proxy = site.start();
        send(&proxy, "old", &Request::read(), 1);
        proxy.stop("TERM");
        let [file] = &site.files()[..] else { panic!("{:?}", site.files()) };
        let damaged = damage(fs::read(file).unwrap());
        fs::write(file, &damaged).unwrap();

        let proxy = site.start();
        send(&proxy, "new", &Request::read(), 1);
        await_eq("requests", json!(1), || requests(&proxy, "new"));
        assert_eq!(requests(&proxy, "old"), json!(null));
        let (_, log) = proxy.stop("TERM");
        assert_eq!(log.iter().filter(|line| line.contains("set aside")).count(), 1);
        assert_eq!(fs::read(file.with_extension("damaged")).unwrap(), damaged);
        assert_eq!(requests(&site.start(), "new"), 1);
    }
}

#[test]
fn usage_and_suggestions_keep_clients_names_as_text() {
    let site = Site::new("");
    let proxy = site.start();
    send(&proxy, "=1+1\n\x1b[2J", &Request::read(), 3);
    let name = "=1+1%0A%1B[2J";
    await_eq("requests", json!(3), || requests(&proxy, name));
    let csv = proxy.command(&["usage", "--since", "7d", "--csv"]);
    assert!(csv.lines().nth(1).unwrap().starts_with(&format!("'{name},app.data,3,")), "{csv}");
    assert_eq!(proxy.json(&["usage", "--tenant", "=1+1\n\x1b[2J"])[0]["table"], "app.data");
    assert!(proxy.command(&["usage"]).lines().nth(1).unwrap().starts_with(name));

    let file = site.folder.path().join("suggested.toml");
    let [file_name, own] = [file.clone(), proxy.file()].map(|path| path.display().to_string());
    for arguments in [&["suggest"][..], &["suggest", "--config", &own]] {
        fs::write(&file, proxy.command(arguments)).unwrap();
        let (code, printed, error) = run(binary().args(["check", "--config", &file_name]));
        assert!(code == 0 && printed.contains(&format!("name = \"{name}\"")), "{printed}{error}");
        assert!(proxy.command(&["suggest", "--try", &file_name]).contains("would have held anything back"));
    }
    fs::write(&file, proxy.complete(ONE_AN_HOUR)).unwrap();
    assert!(proxy.command(&["suggest", "--try", &file_name]).contains(name));
}

#[test]
fn suggest_says_when_nothing_has_been_recorded_and_usage_takes_one_source() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let admin = proxy.admin.to_string();
    let (code, _, error) = run(binary().args(["suggest", "--admin", &admin]));
    assert!(code == 1 && error.contains("no requests have been recorded"), "{error}");
    assert_eq!(proxy.with_file(&["usage", "--admin", &admin]).0, 2);
    assert_eq!(
        run(binary().args(["usage", "--admin", &admin]).env("CQL_THROTTLE_CONFIG", proxy.file())).0,
        0
    );
}
