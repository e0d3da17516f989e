use super::{
    Role, Statement,
    prepared::{PreparedCache, Total},
    system::RingColumn,
};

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
fn one_tenants_statements_do_not_evict_anothers() {
    let total = Total::default();
    let (mut quiet, mut busy) = (PreparedCache::new(total.clone()), PreparedCache::new(total));
    let statement = classify("SELECT v FROM t");
    quiet.insert(b"id", statement.clone());
    (0..50_000u32).for_each(|id| busy.insert(&id.to_be_bytes(), statement.clone()));
    assert_eq!((quiet.get(b"id"), busy.get(&[0; 4])), (Some(&statement), None));
}
