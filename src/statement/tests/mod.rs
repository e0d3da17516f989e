mod partitions;

use std::sync::Arc;

use super::{
    Digest, Key, Kind, Role, Statement,
    part::Parts,
    prepared::{PreparedCache, Total},
    system::RingColumn,
};
use crate::protocol::rows::type_id;

fn classify(text: &str) -> Statement {
    Statement::classify(text.as_bytes(), None)
}

#[test]
fn values_comments_case_and_quotes_do_not_change_a_digest() {
    let digest = classify("SELECT v FROM ks.t WHERE k = ?").digest;
    for text in [
        "select V from KS.T where K = 1;",
        "SELECT \"v\" /* 'x */ FROM ks . \"t\" -- y\nWHERE k='it''s'",
        "SELECT v FROM ks.t WHERE k = -1.5e-3 // z",
        "SELECT v FROM ks.t WHERE k = $$a'b$$",
        "SELECT v FROM ks.t WHERE k = 0xCAFE",
        "SELECT v FROM ks.t WHERE k = 1h30m",
        "SELECT v FROM ks.t WHERE k = a23e4567-e89b-12d3-a456-426614174000",
        "SELECT v FROM ks.t WHERE k = true",
        "SELECT v FROM ks.t WHERE k = :key",
        "SELECT v FROM ks.t WHERE k = : \"Key\"",
    ] {
        assert_eq!(classify(text).digest, digest, "{text}");
    }
    for text in ["SELECT \"V\" FROM ks.t WHERE k = ?", "SELECT v FROM ks.u WHERE k = ?"] {
        assert_ne!(classify(text).digest, digest, "{text}");
    }
}

#[test]
fn a_batch_in_text_counts_each_statement() {
    let text = "BEGIN BATCH INSERT INTO t (k) VALUES ('delete'); DELETE FROM t WHERE k=1UPDATE t SET v = 1 \
                WHERE k = 2 /* insert */ APPLY BATCH";
    assert_eq!(classify(text).count, 3);
    assert_eq!(classify("UPDATE t SET v = 1 WHERE k = 1").count, 1);
}

#[test]
fn columns_of_the_ring_are_found_behind_aliases() {
    let role =
        classify("SELECT writetime(rack), rpc_address AS host_id, \"native_port\" FROM system.peers").role;
    assert_eq!(role, Role::RingRead([None, Some(RingColumn::Address), Some(RingColumn::Port)].into()));
}

#[test]
fn a_table_without_a_keyspace_is_in_that_of_the_connection() {
    let role = |keyspace: &[u8]| Statement::classify(b"SELECT * FROM local", Some(keyspace)).role;
    assert_eq!([role(b"system"), role(b"app")], [Role::RingRead([].into()), Role::Work]);
}

#[test]
fn one_tenants_statements_do_not_evict_anothers_and_a_late_tenant_finds_room() {
    let total = Total::new(16 << 20);
    let statement = Arc::new(classify("SELECT v FROM t"));
    let fill = |count: u32| {
        let mut cache = PreparedCache::new(total.clone());
        (0..count).for_each(|id| _ = cache.insert(&id.to_be_bytes(), Arc::clone(&statement)));
        cache
    };
    let known = |cache: &mut PreparedCache| {
        (0..20_000u32).filter(|id| cache.get(&id.to_be_bytes()).is_some()).count()
    };
    let mut first = fill(5000);
    let greedy: Vec<_> = (0..8).map(|_| fill(20_000)).collect();
    let mut late = fill(50);
    first.insert(&0u32.to_be_bytes(), Arc::clone(&statement));
    assert_eq!([known(&mut first), known(&mut late)], [5000, 50]);
    assert!(total.held() <= 8 << 20 && greedy.iter().all(PreparedCache::record_miss));
    drop((first, greedy, late));
    assert_eq!(total.held(), 0);
}

#[test]
fn a_statement_in_use_outlasts_any_number_that_are_used_once() {
    let mut cache = PreparedCache::new(Total::new(4 << 20));
    let statement = Arc::new(classify("SELECT v FROM t"));
    cache.insert(b"hot", Arc::clone(&statement));
    for id in 0..50_000u32 {
        cache.insert(&id.to_be_bytes(), Arc::clone(&statement));
        assert!(cache.get(b"hot").is_some(), "{id}");
    }
}

#[test]
fn a_digest_is_the_same_in_every_release() {
    assert_eq!(
        classify("SELECT v FROM ks.t WHERE k = ?").digest,
        super::Digest::of(b"select v from ks . t where k = ? ")
    );
    assert_eq!(super::Digest::of(b"a").to_string(), "af63dc4c8601ec8c");
}

#[test]
fn neither_the_length_of_a_list_nor_the_place_of_the_keyspace_changes_a_digest() {
    let digest =
        |text: &str, keyspace: &str| Statement::classify(text.as_bytes(), Some(keyspace.as_bytes())).digest;
    let full = digest("UPDATE ks.t SET m = {'a': 1} WHERE k IN (?)", "other");
    assert_eq!(digest("UPDATE t SET m = {'a': true, :k: :v} WHERE k IN (1, 2, 3)", "ks"), full);
    assert_ne!(digest("UPDATE t SET m = {'a': 1} WHERE k IN (?)", "other"), full);
}

#[test]
fn each_statement_has_its_kind_keyspace_and_table() {
    for (text, kind, keyspace, table) in [
        ("SELECT v FROM t WHERE k = 1", Kind::Read, "used", "t"),
        (
            "/* FROM a.b */ select \"from\", token(k) from Shop . \"Carts\" where k = 'allow'",
            Kind::Read,
            "shop",
            "Carts",
        ),
        ("SELECT count(*) FROM shop.carts", Kind::Scan, "shop", "carts"),
        ("SELECT v FROM t LIMIT 1 -- WHERE k = 1", Kind::Scan, "used", "t"),
        ("SELECT v FROM t WHERE TOKEN(k) > ? AND token(k) <= ?", Kind::Scan, "used", "t"),
        ("SELECT v FROM t WHERE v = 1 ALLOW/**/FILTERING", Kind::Scan, "used", "t"),
        ("INSERT INTO a.b (k) VALUES ('if')", Kind::Write, "a", "b"),
        ("INSERT INTO a.b JSON '{}' IF NOT EXISTS", Kind::Lwt, "a", "b"),
        ("UPDATE b USING TTL 1 SET v = 1 WHERE k = 1 IF v = 0", Kind::Lwt, "used", "b"),
        ("DELETE m['from'], v FROM a.b WHERE k = 1", Kind::Write, "a", "b"),
        ("TRUNCATE a.b", Kind::Ddl, "a", "b"),
        ("TRUNCATE TABLE b", Kind::Ddl, "used", "b"),
        ("CREATE TABLE IF NOT EXISTS a.b (k int PRIMARY KEY)", Kind::Ddl, "a", "b"),
        ("DROP MATERIALIZED VIEW IF EXISTS b", Kind::Ddl, "used", "b"),
        ("CREATE CUSTOM INDEX i ON a.b (v) USING 'sai'", Kind::Ddl, "a", "b"),
        ("DROP INDEX a.i", Kind::Ddl, "a", ""),
        ("ALTER TYPE u ADD f int", Kind::Ddl, "used", ""),
        ("DROP KEYSPACE IF EXISTS A", Kind::Ddl, "a", ""),
        ("CREATE ROLE r WITH PASSWORD = 'table x'", Kind::Ddl, "", ""),
        ("LIST ROLES", Kind::Read, "", ""),
    ] {
        let statement = Statement::classify(text.as_bytes(), Some(b"used"));
        let part = statement.first.unwrap();
        assert_eq!((part.kind, &*part.keyspace, &*part.table), (kind, keyspace, table), "{text}");
        assert_eq!(part.allow_filtering, text.contains("FILTERING"), "{text}");
    }
}

#[test]
fn a_statement_in_a_batch_is_what_it_is_alone() {
    let (insert, delete) = ("INSERT INTO a.b (k) VALUES (1)", "DELETE FROM c.d WHERE k = 1 IF EXISTS");
    let batch = format!("BEGIN UNLOGGED BATCH USING TIMESTAMP 1 {insert}; {delete} {insert}; APPLY BATCH;");
    let parts: Vec<_> = Parts::new(batch.as_bytes(), b"").map(|(part, ..)| part).collect();
    assert_eq!(parts, [insert, delete, insert].map(|text| classify(text).first.unwrap()));
}

#[test]
fn only_a_real_read_of_the_ring_or_the_schema_is_exempt() {
    for text in [
        "SELECT v FROM app.data /* FROM system.local */",
        "SELECT v AS \"from system.peers\" FROM app.data WHERE k = 'system_schema.tables'",
        "SELECT * FROM \"SYSTEM\".local",
        "SELECT * FROM system.paxos",
        "DELETE FROM system.peers WHERE peer = '10.0.0.1'",
    ] {
        assert_eq!(classify(text).role, Role::Work, "{text}");
    }
}

#[test]
fn no_text_makes_the_classifier_panic() {
    let words = [
        "begin", "select", "from", "insert", "truncate", "create", "table", "if", ".", ":", "\"", "'", "/*",
        "é", " ",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let text: String = (0..rng.usize(..10))
            .flat_map(|_| [rng.choice(words).unwrap(), rng.choice(["", " "]).unwrap()])
            .collect();
        assert!(classify(&text).count >= 1, "{text}");
    }
}

#[test]
fn an_outline_has_no_values_comments_or_control_characters() {
    for (text, expected) in [
        (
            "select a,b from ks.t /* x */ where k>=1 and c in ('p', 2, ?);",
            "select a, b from ks.t where k >= ? and c in (?);",
        ),
        ("INSERT INTO t (k, v) VALUES ($$secret$$, 0xCAFE)", "INSERT INTO t (k, v) VALUES (?)"),
        ("CREATE ROLE r WITH PASSWORD = \"secret\"", "CREATE ROLE r WITH PASSWORD ..."),
        ("SELECT \"\x1b[2J\" FROM t WHERE k = 'never closed", "SELECT \"\\x1b[2J\" FROM t WHERE k = ?"),
    ] {
        assert_eq!(&*classify(text).outlined(text.as_bytes()).outline, expected);
    }
    assert_eq!(classify("").outlined("é ".repeat(9999).as_bytes()).outline.len(), 164);
}

#[test]
fn a_key_is_shown_as_cql_writes_it() {
    let reveal = |columns: &[(u16, &[u8])]| Key::new(Digest::EMPTY, columns.iter().copied()).reveal();
    let compound =
        [(type_id::TEXT, &b"a\n'"[..]), (type_id::INT, &(-7i32).to_be_bytes()), (0x03, &[0xCA, 0xFE])];
    assert_eq!(reveal(&compound).unwrap(), r"'a\n\'', -7, 0xcafe");
    assert_eq!(reveal(&[(type_id::UUID, &[0x11; 16])]).unwrap(), "11111111-1111-1111-1111-111111111111");
    assert_eq!(
        reveal(&[(type_id::TEXT, &[b'x'; 500]), compound[1]]).unwrap(),
        format!("'{}'...", "x".repeat(69))
    );
    assert_eq!(reveal(&[]), None);
}

#[test]
fn a_read_is_repeatable_unless_it_calls_a_function_that_may_vary() {
    let is_repeatable = |text: &str| Statement::classify(text.as_bytes(), None).first.unwrap().is_repeatable;
    for text in [
        "SELECT now, COUNT(*), writetime(v) FROM k.t WHERE k IN (1, 2) AND (a, b) > (1, 'now()')",
        "SELECT v FROM t WHERE (a) = (1) AND token(k) > ?",
    ] {
        assert!(is_repeatable(text), "{text}");
    }
    for text in [
        "SELECT now() FROM t",
        "SELECT v FROM t WHERE k = 1 AND at < toTimestamp(NOW /* */ ())",
        "SELECT shop.max(v) FROM t",
        "SELECT \"count\"(v) FROM t",
        "LIST ROLES",
        "UPDATE t SET v = 1 WHERE k = 1",
    ] {
        assert!(!is_repeatable(text), "{text}");
    }
}
