//! `limit`.

use crate::{exceeded, support::*};

const ONCE: [&str; 4] = ["--rate", "1/h", "--on-limit", "reject"];

#[test]
fn a_denial_meets_what_it_names_and_nothing_else_at_once_even_when_observing() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "mode = 'observe'");
    let source = fresh_ip();
    let mut clients = [proxy.client("etl"), Login::user("web").source(source).connect(proxy.listen)];
    let requests =
        [READ, "UPDATE app.data SET v = 1 WHERE k = 1", "SELECT v FROM app.other"].map(Request::query);
    for (on, expected) in [
        (&["--tenant", "e*"][..], "xxx ..."),
        (&["--address", &source.to_string()], "... xxx"),
        (&["--table", "app.data"], "xx. xx."),
        (&["--statement", "select v from app.data where k = 'alice'"], "x.. x.."),
        (&["--tenant", "web", "--table", "other"], "... ..x"),
    ] {
        let id =
            proxy.json(&[&["limit", "--deny"], on].concat())["limits"][0]["id"].as_str().unwrap().to_owned();
        let mut seen = || {
            let marks = |client: &mut Client| {
                requests
                    .each_ref()
                    .map(|request| if client.ask(request).is_result() { "." } else { "x" })
                    .concat()
            };
            clients.each_mut().map(marks).join(" ")
        };
        assert_eq!(seen(), expected, "{on:?}");
        assert!(proxy.command(&["limit", "--remove", &id]).contains(&id));
        assert_eq!(seen(), "... ...");
        proxy.await_log(&[("message", "temporary limit removed"), ("id", &id)]);
    }
    assert!(!proxy.log().contains("alice"));
}

#[test]
fn a_limit_is_listed_logged_and_survives_a_reload_with_its_level() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let mut client = proxy.client("etl");
    proxy.command(&[&["limit", "--tenant", "etl", "--for", "2h"][..], &ONCE].concat());
    client.read();
    proxy.reload("[[rules]]\nname = 'r'\nrate = '1000/s'");
    assert_eq!(
        client.ask(&Request::read()).overloaded(),
        exceeded("etl", "temporary.rate (1/h); retry after N ms")
    );
    let words = "rate 1/h, on_limit reject on tenant etl";
    assert_eq!(proxy.await_log(&[("message", "temporary limit set"), ("limit", words)])["seconds"], 7200);
    assert!(
        [&["limit", "--list"][..], &["status"]].iter().all(|command| proxy.command(command).contains(words))
    );

    proxy.command(&["limit", "--tenant", "etl", "--max-in-flight", "5"]);
    proxy.await_metric("temporary_limits", &[], 1);
    client.read();
}

#[test]
fn a_limit_expires_and_lets_go_what_waited() {
    let node = Node::start();
    // Those that are let go together could otherwise wait for the window next, and be counted under that.
    let proxy = Proxy::start(&node, "defaults.max_wait = '2h'\nadaptive.min_in_flight = 10");
    let mut client = proxy.client("etl");
    proxy.command(&["limit", "--tenant", "etl", "--rate", "1/h", "--for", "3s"]);
    client.send(0..10, &Request::read());
    client.expect_results(0..10);
    proxy.await_decisions("etl", "delayed", "temporary.rate", 9);
    proxy.await_log(&[("message", "temporary limit expired")]);
    assert_eq!(proxy.command(&["limit", "--list"]), "no temporary limits\n");
}

#[test]
fn a_partition_that_one_proxy_ranks_is_limited_in_all_and_never_logged() {
    let node = Node::start();
    let proxies = [(); 2].map(|()| Proxy::start(&node, "log = { level = 'trace', decisions = '100/s' }"));
    let mut clients = proxies.each_ref().map(|proxy| proxy.client("app"));
    let read = clients
        .each_mut()
        .map(|client| Request::execute(&client.prepare("SELECT v FROM app.data WHERE k = ?")));
    let [hot, cold] = [b"alice", b"bobby"].map(|key| read[0].clone().with_values(&[key]));
    clients[0].ask(&hot).expect_result();
    let id = proxies[0].json(&["top"])["partitions"][0]["id"].as_str().unwrap().to_owned();

    let other = proxies[1].admin.to_string();
    let set = proxies[0].json(&[&["limit", "--partition", &id, "--admin", &other][..], &ONCE].concat());
    assert_eq!(set["limits"][0]["proxies"], 2);
    for (client, proxy) in clients.iter_mut().zip(&proxies) {
        assert_eq!(
            [&hot, &hot, &cold, &cold].map(|request| client.ask(request).is_result()),
            [true, false, true, true]
        );
        proxy.await_log(&[("message", "decision"), ("limit", "temporary.rate")]);
        let said = proxy.log() + &proxy.get("/metrics").1;
        assert!([&id, "alice", "616c696365"].iter().all(|secret| !said.contains(secret)), "{said}");
    }
}

#[test]
fn an_unclear_limit_is_refused_before_it_is_sent() {
    for (arguments, says) in [
        ("--rate 5/s", "say what to limit"),
        ("--tenant a", "either a limit"),
        ("--tenant a --deny --rate 5/s", "either a limit"),
        ("--tenant a --rate 5", "--rate: \"5\" has no period"),
        ("--tenant a --deny --for 15", "has no unit"),
        ("--partition alice --deny", "16 hexadecimal digits"),
        ("--remove x", "not the id of a limit"),
    ] {
        let nobody = format!("{}:1", fresh_ip());
        let (code, _, stderr) = run(binary().args(["limit", "--admin", &nobody]).args(arguments.split(' ')));
        assert!(code == 2 && stderr.contains(says), "{arguments}: {stderr}");
    }
}
