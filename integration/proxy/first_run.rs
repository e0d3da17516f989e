//! What goes wrong on a first run is said in words: by `check --connect`, and in the log.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    process::{Command, Stdio},
    thread,
};

use tempfile::TempDir;

use crate::support::*;

/// The exit code and the lines of `check --connect`.
fn check(folder: &TempDir, config: &str) -> (i32, Vec<String>) {
    fs::write(folder.path().join("p.toml"), config).unwrap();
    let (code, stdout, _) = run(binary().args(["check", "--connect", "-c", "p.toml"]).current_dir(folder));
    (code, stdout.lines().map(Into::into).collect())
}

#[track_caller]
fn assert_line(line: &str, start: &str, says: &str) {
    assert!(line.starts_with(start) && line.contains(says), "{line}");
}

#[test]
fn check_names_each_node_that_fails_and_why() {
    let (folder, node) = (TempDir::new().unwrap(), Node::start());
    let secured = Tunnel::for_node(node.address(), &Authority::new("ca"), &["n"]);
    let web = TcpListener::bind((fresh_ip(), 0)).unwrap();
    let nodes = [node.address(), (fresh_ip(), 9042).into(), secured.address, web.local_addr().unwrap()];
    let web = thread::spawn(move || {
        let mut socket = web.accept().unwrap().0;
        socket.read_exact(&mut [0; 9]).unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
    });

    let (code, lines) = check(&folder, &format!("cassandra.nodes = {:?}", nodes.map(|at| at.to_string())));
    web.join().unwrap();
    assert_eq!((code, lines.len()), (1, 4));
    assert_line(&lines[0], &format!("ok      node {}", nodes[0]), "answers in plain text");
    assert_line(&lines[1], &format!("FAILED  node {}", nodes[1]), "nothing listens there");
    assert_line(&lines[2], &format!("FAILED  node {}", nodes[2]), "add [cassandra.tls]");
    assert_line(&lines[3], &format!("FAILED  node {}", nodes[3]), "does not answer in CQL");
    assert_eq!(check(&folder, &format!("cassandra.nodes = '{}'", nodes[0])).0, 0);
}

#[test]
fn check_tries_tls_as_far_as_the_node_s_verdict_on_our_certificate() {
    let (folder, authority, node) = (TempDir::new().unwrap(), Authority::new("ca"), Node::start());
    let secured = Tunnel::for_node(node.address(), &authority, &["n", "db.test"]);
    authority.write(folder.path(), "own", &["own"]);
    fs::write(folder.path().join("ca.pem"), authority.pem()).unwrap();
    let keys = "cert_file = 'own.pem'\nkey_file = 'own.key'";
    let base = format!("[cassandra]\nnodes = '{}'\n[cassandra.tls]\nca_file = 'ca.pem'", secured.address);

    let (code, lines) = check(&folder, &format!("{base}\n{keys}\nserver_name = 'db.test'"));
    assert_eq!(code, 0);
    assert_line(&lines[0], "ok      [cassandra.tls]", "valid until 4096-");
    assert_line(&lines[1], "ok      node", "answers over TLS");
    assert_line(&check(&folder, &base).1[0], "FAILED  node", "set cassandra.tls.server_name");
    let (_, lines) = check(&folder, &format!("{base}\nverify = 'ca'"));
    assert_line(&lines[0], "FAILED  node", "may require a certificate");

    let (mut expired, key) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
    expired.not_after = rcgen::date_time_ymd(2020, 1, 2);
    fs::write(folder.path().join("own.pem"), expired.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(folder.path().join("own.key"), key.serialize_pem()).unwrap();
    for table in ["[tls]", "[admin.tls]"] {
        let (code, lines) =
            check(&folder, &format!("cassandra.nodes = '{}'\n{table}\n{keys}", node.address()));
        assert_eq!(code, 1);
        assert_line(&lines[0], &format!("FAILED  {table}"), "expired at 2020-01-02");
    }
}

#[cfg(feature = "fleet")]
#[test]
fn check_tries_the_store_and_etcd() {
    let (folder, node) = (TempDir::new().unwrap(), Node::start());
    let store = Server::valkey_at(fresh_ip(), "--requirepass right");
    let mut etcd = Server::etcd(fresh_ip(), "http", "");
    let config = format!(
        "cassandra.nodes = '{}'\nfleet = {{ store = '{}', password_file = 'password' }}\netcd.endpoints = '{}'",
        node.address(),
        store.url("redis"),
        etcd.url("http")
    );
    fs::write(folder.path().join("password"), "right").unwrap();
    await_eq(
        "the last lines",
        ["ok      store: answers", "ok      etcd: holds no policy yet"].join("\n"),
        || check(&folder, &config).1[1..].join("\n"),
    );

    fs::write(folder.path().join("password"), "wrong").unwrap();
    etcd.kill();
    let (code, lines) = check(&folder, &config);
    assert_eq!(code, 1);
    assert_line(&lines[1], &format!("FAILED  store: {}", store.url("redis")), "assword");
    assert_line(&lines[2], &format!("FAILED  etcd: {}", etcd.url("http")), "refused");
}

#[test]
fn on_a_terminal_the_log_is_text_and_says_why_a_node_is_down() {
    let node = format!("{}:9042", fresh_ip());
    let program = binary().get_program().display().to_string();
    let proxy =
        format!("exec timeout 20 '{program}' run --node {node} --listen 127.0.0.1:0 --admin 127.0.0.1:0");
    // `script` gives it a terminal.
    let mut script = Command::new("script");
    script
        .args(["--quiet", "--command", &proxy, "/dev/null"])
        .env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR"));
    let mut terminal =
        script.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(terminal.stdout.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains("node is down"));
    signal(terminal.id(), "TERM");
    terminal.wait().unwrap();
    let line = line.unwrap();
    assert!(
        line.contains(&format!("WARN node is down node={node} error=nothing listens there; check")),
        "{line}"
    );
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let folder = TempDir::new().unwrap();
    assert!(run(binary().args(["completions", "bash"])).1.contains("--take-over"));
    assert_eq!(run(binary().arg("man-pages").arg(folder.path())).0, 0);
    assert!(fs::read_to_string(folder.path().join("cql-throttle-check.1")).unwrap().contains("connect"));
}
