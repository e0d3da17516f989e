//! `run`, `check` and signals.

use std::{fs, net::TcpListener};

use crate::{discovery::discover, exceeded, support::*};

/// Runs `command --config proxy.toml` to its end, and gives the exit code, stdout and stderr.
fn with_config(command: &str, config: &str) -> (Option<i32>, String, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("proxy.toml"), config).unwrap();
    let output = binary().args([command, "--config", "proxy.toml"]).current_dir(&folder).output().unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

/// Five lines that end inside `[cassandra]`.
fn base_config(node: &Node) -> String {
    format!(
        "listen = '127.0.0.1:0'\n[admin]\nlisten = '127.0.0.1:0'\n[cassandra]\nnodes = ['{}']\n",
        node.address()
    )
}

#[test]
fn run_needs_no_file() {
    let ring = Ring::new(3);
    let [first, second] = [0, 1].map(|number| ring[number].address().to_string());
    let proxy = Proxy::spawn(
        binary()
            .args(["run", "--node", &first, "--node", &second, "--topology", "gateway", "--rate", "1/h"])
            .args(["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]),
    );
    let mut client = Login::user("app").option("THROW_ON_OVERLOAD", "1").connect(proxy.listen);
    assert!(discover(&mut client).into_values().eq([proxy.listen]));
    client.read();
    let refusal = client.ask(&Request::read()).overloaded();
    assert_eq!(refusal, exceeded("app", "global.rate (1/h); retry after N ms"));
}

#[test]
fn check_prints_the_settings_in_force_and_dials_nothing() {
    let node = Node::start();
    let config = format!("{}[[tenants]]\nname = 'etl'\nrate = '2000/s'", base_config(&node));
    let (code, stdout, stderr) = with_config("check", &config);
    assert_eq!((code, stderr.as_str()), (Some(0), ""));
    for expected in
        [&node.address().to_string(), "sidecar", "etl", "2000/s", "burst = 200", "backpressure", "256MiB"]
    {
        assert!(stdout.contains(expected), "no {expected:?} in:\n{stdout}");
    }
    assert_eq!(node.startups(), []);
}

#[test]
fn a_bad_config_is_refused_with_file_line_key_and_fix() {
    let node = Node::start();
    for (lines, expected) in [
        ("[defaults]\nmax_inflight = 8", ["proxy.toml:7", "max_inflight", "max_in_flight"]),
        ("[defaults]\nmax_in_flight = 0", ["proxy.toml:7", "max_in_flight", "unlimited"]),
        ("[global]\n\nrate = '100'", ["proxy.toml:8", "rate", "/s"]),
        ("topology = 'sidecart'", ["proxy.toml:6", "topology", "sidecar"]),
    ] {
        for command in ["check", "run"] {
            let (code, stdout, stderr) = with_config(command, &format!("{}{lines}", base_config(&node)));
            assert_eq!((code, stdout.as_str()), (Some(2), ""), "{stderr}");
            assert!(
                expected.iter().all(|words| stderr.contains(words)),
                "not all of {expected:?} in:\n{stderr}"
            );
        }
    }
}

#[test]
fn a_missing_config_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let output = binary().args(["check", "--config", "absent.toml"]).current_dir(&folder).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("absent.toml"));
}

#[test]
fn a_port_in_use_is_named() {
    let node = Node::start();
    let holder = TcpListener::bind((fresh_ip(), 0)).unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    let (code, _, stderr) = with_config("run", &base_config(&node).replacen("127.0.0.1:0", &taken, 1));
    assert_eq!(code, Some(1));
    assert!(stderr.contains(&taken), "{stderr}");
}

#[test]
fn a_signal_ends_the_proxy_with_success_while_clients_are_connected() {
    let node = Node::start();
    for signal in ["TERM", "INT"] {
        let proxy = Proxy::start(&node, "threads = 2");
        let mut client = proxy.client("app");
        assert_eq!(proxy.stop(signal).0.code(), Some(0));
        client.expect_closed();
        node.await_no_connections();
    }
}

#[test]
fn a_command_whose_reader_has_gone_ends_with_no_message() {
    let proxy = Proxy::start(&Node::start(), "");
    for arguments in [&["completions", "bash"][..], &["status", "--admin", &proxy.admin.to_string()]] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = binary().args(arguments).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(141), &b""[..]), "{arguments:?}");
    }
}
