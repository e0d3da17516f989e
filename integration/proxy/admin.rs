//! Who may use the routes that change something or show keys.

use std::{fs, net::TcpStream, sync::Arc};

use tempfile::TempDir;

use crate::support::*;

const TOKEN: &str = "0123456789abcdef-token";
const ORDER: &str =
    r#"{"id": "0000000a", "on": {"partition": "00000000000000ab"}, "deny": true, "seconds": 60}"#;

/// The statuses of adding a limit, removing it, and asking for keys.
fn guarded(proxy: &Proxy, headers: &str) -> [u16; 3] {
    let headers = format!("{headers}Content-Type: application/json\r\n");
    [("POST /limits", ORDER), ("DELETE /limits/0000000b", ""), ("GET /top?keys=true", "")]
        .map(|(request, body)| proxy.http(request, &headers, body).0)
}

#[test]
fn on_loopback_a_command_needs_no_token_and_a_web_page_gets_nothing() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for headers in [
        "Origin: https://example.com\r\n",
        "Sec-Fetch-Site: same-origin\r\n",
        "Host: rebound.example.com:9180\r\n",
    ] {
        assert_eq!(guarded(&proxy, headers), [403; 3], "{headers}");
    }
    assert_eq!(proxy.http("POST /limits", "Content-Type: text/plain\r\n", ORDER).0, 415);
    proxy.await_metric("temporary_limits", &[], 0);
    for host in ["localhost:9180", "127.0.0.1:9180", "[::1]:9180"] {
        assert_eq!(guarded(&proxy, &format!("Host: {host}\r\n")), [200; 3], "{host}");
    }
}

#[test]
fn elsewhere_they_need_the_token_which_can_be_changed() {
    let (node, folder) = (Node::start(), Arc::new(TempDir::new().unwrap()));
    let file = folder.path().join("admin.token");
    let mut proxy = Proxy::in_folder(folder, &[node.address()], "admin.listen = '0.0.0.0:0'", &[]);
    proxy.admin.set_ip([127, 0, 0, 1].into());
    let bearer = |token: &str| format!("Authorization: Bearer {token}\r\n");
    assert_eq!(guarded(&proxy, &bearer(TOKEN)), [403; 3]);

    fs::write(&file, format!("\u{feff}{TOKEN}\r\n")).unwrap();
    proxy.reload("admin = { listen = '0.0.0.0:0', token_file = 'admin.token' }");
    assert_eq!([guarded(&proxy, ""), guarded(&proxy, &bearer(&TOKEN[1..]))], [[401; 3]; 2]);
    assert_eq!(guarded(&proxy, &bearer(TOKEN)), [200; 3]);

    proxy.client("app").read();
    let (open, trusted) =
        (proxy.json(&["top"]), proxy.json(&["top", "--token-file", file.to_str().unwrap()]));
    assert_eq!(
        [open, trusted].map(|top| top["partitions"][0]["id"].as_str().unwrap().starts_with("hidden")),
        [true, false]
    );
    assert!(["/status", "/limits"].iter().all(|path| proxy.get(path).1.contains(r#""partition":"hidden""#)));

    fs::write(&file, TOKEN.repeat(2)).unwrap();
    await_eq("the old token's statuses", [401; 3], || guarded(&proxy, &bearer(TOKEN)));
    assert!(!proxy.log().contains(TOKEN));
}

#[test]
fn the_number_of_temporary_limits_and_the_size_of_one_are_bounded() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let post = |body: &str| proxy.http("POST /limits", "Content-Type: application/json\r\n", body).0;
    let statuses = (0..257).map(|n| {
        post(&format!(r#"{{"id": "{n:08x}", "on": {{"tenant": "t{n}"}}, "deny": true, "seconds": 600}}"#))
    });
    assert!(statuses.eq([200; 256].into_iter().chain([409])));
    assert_eq!(post(&ORDER.replace("60", "99999999999999999")), 400);
    assert_eq!(post(&(" ".repeat(17_000) + ORDER)), 413);
}

#[test]
fn connections_that_stay_silent_do_not_lock_the_admin_address() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let _silent: Vec<_> = (0..200).map(|_| TcpStream::connect(proxy.admin).unwrap()).collect();
    proxy.client("app").read();
    assert_eq!(proxy.get("/live").0, 200);
}

#[test]
fn with_tls_the_commands_reach_only_a_proxy_that_they_can_trust() {
    let (node, folder, authority) = (Node::start(), Arc::new(TempDir::new().unwrap()), Authority::new("ca"));
    fs::write(folder.path().join("ca.pem"), authority.pem()).unwrap();
    fs::write(folder.path().join("other.pem"), Authority::new("other").pem()).unwrap();
    fs::write(folder.path().join("admin.token"), TOKEN).unwrap();
    authority.write(folder.path(), "admin", &["admin", "localhost"]);
    let config =
        "[admin]\ntoken_file = 'admin.token'\ntls = { cert_file = 'admin.pem', key_file = 'admin.key' }";
    let proxy = Proxy::in_folder(Arc::clone(&folder), &[node.address()], config, &[]);
    let command = |line: &str| {
        let line = line.replace("PORT", &proxy.admin.port().to_string());
        run(binary().args(line.split(' ')).args(["--token-file", "admin.token"]).current_dir(folder.path()))
    };
    let _stalled_handshakes: Vec<_> = (0..5).map(|_| TcpStream::connect(proxy.admin).unwrap()).collect();
    let mut client = proxy.client("etl");
    client.read();

    for (address, says) in [
        ("localhost:PORT", "write https:// before it"),
        ("https://localhost:PORT --ca-file other.pem", "certificate"),
        ("https://127.0.0.1:PORT --ca-file ca.pem", "not valid for name"),
    ] {
        let (code, _, stderr) = command(&format!("limit --tenant etl --deny --admin {address}"));
        assert!(code == 1 && stderr.contains(says), "{address}: {stderr}");
    }
    client.read();
    for line in [
        "status --admin https://localhost:PORT --ca-file ca.pem",
        "top --keys --admin https://localhost:PORT/ --ca-file ca.pem",
        "limit --tenant etl --deny --admin localhost:PORT --ca-file ca.pem",
    ] {
        let (code, stdout, stderr) = command(line);
        assert!(code == 0 && stdout.contains("etl"), "{line}: {stdout}{stderr}");
    }
    assert!(!client.ask(&Request::read()).is_result());
    assert!(proxy.with_file(&["check"]).1.contains("[admin.tls]\ncert_file"));

    authority.write(folder.path(), "admin", &["admin", "127.0.0.1"]);
    await_eq("the exit code", 0, || command("status --admin 127.0.0.1:PORT --ca-file ca.pem").0);
}
