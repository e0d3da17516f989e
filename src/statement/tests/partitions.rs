use bytes::BufMut;

use crate::{
    moment::Moment,
    protocol::{
        Version,
        reader::Reader,
        request::{self, Source},
        response::Markers,
        rows::{ColumnSpec, type_id},
    },
    statement::{
        Call, Digest, Locator, Need, Reach, Statement,
        schema::{KeyColumn, Schema, TableId},
    },
};

const SEVEN: &[u8] = &[0, 0, 0, 7];
const EIGHT: &[u8] = &[0, 0, 0, 8];

type Named<'a> = (&'a str, &'a [u8]);

/// What is found in a table with this key. Values are sent by name if they have names.
fn locate(
    key: &[(&str, &str)],
    statement: &Statement,
    text: &str,
    values: &[Named<'_>],
) -> (Reach, Vec<(Digest, String)>) {
    let named = values.iter().any(|(name, _)| !name.is_empty());
    let mut body = vec![0, 0, 0, 0, 0, 1, if named { 0x41 } else { 0x01 }];
    body.put_u16(values.len() as u16);
    for (name, value) in values {
        if named {
            body.put_u16(name.len() as u16);
            body.put_slice(name.as_bytes());
        }
        body.put_u32(value.len() as u32);
        body.put_slice(value);
    }
    let values = request::query(Reader::new(&body), Version::V4).unwrap().1.values();
    let call = Call { statement, source: Source::Text(text.as_bytes()), values, in_batch: false };
    let schema = Schema::default();
    let mut locator = Locator::new(&schema, [].into_iter(), text.len(), Moment::START);
    let (mut reach, mut found) = (Reach::Named, Vec::new());
    let Ok(()) = call.try_for_each_piece(|piece| {
        let key = key.iter().map(|(name, ty)| KeyColumn::new(name.as_bytes(), ty.as_bytes())).collect();
        schema.learn(TableId::of(piece.part), key, Moment::START);
        reach = locator.locate(piece, Need::Sample, |partition| {
            found.push((partition.id, partition.key().reveal().unwrap()));
        });
        Ok::<_, std::convert::Infallible>(())
    });
    (reach, found)
}

fn classify(text: &str) -> Statement {
    Statement::classify(text.as_bytes(), Some(b"ks"))
}

/// The keys, or what else the statement reaches.
fn keys(key: &[(&str, &str)], text: &str, values: &[Named<'_>]) -> String {
    match locate(key, &classify(text), text, values) {
        (Reach::Named, found) => found.into_iter().map(|(_, key)| key).collect::<Vec<_>>().join(" | "),
        (reach, _) => format!("{reach:?}"),
    }
}

#[test]
fn a_key_is_found_however_a_statement_names_it() {
    let list = [&[0, 0, 0, 2, 0, 0, 0, 4], SEVEN, &[0, 0, 0, 4], EIGHT].concat();
    let other = ("", &b"other"[..]);
    for (text, values, expected) in [
        ("SELECT k FROM t WHERE K=7LIMIT 1", &[][..], "7"),
        ("SELECT v FROM t WHERE (c, d) > (1, 2) AND ((\"k\" = (int) 007)) ORDER BY c", &[], "7"),
        ("SELECT v FROM t WHERE c = 'k = 1 and' AND /* k = 2 */ k = -7 ALLOW FILTERING", &[], "-7"),
        (
            "SELECT m[?] FROM t WHERE k IN (?, 9, ?) AND c IN (1, 2)",
            &[other, ("", SEVEN), ("", EIGHT)],
            "7 | 9 | 8",
        ),
        ("SELECT v FROM t WHERE k IN ? LIMIT ?", &[("", &list), other], "7 | 8"),
        ("SELECT v FROM t WHERE k IN ?", &[("in(k)", &list)], "7 | 8"),
        ("SELECT v FROM t WHERE k IN ()", &[], ""),
        ("SELECT v FROM t WHERE c = :k AND k = :Key", &[("key", SEVEN), ("k", EIGHT)], "7"),
        ("SELECT v FROM t WHERE c = ? AND k = ?", &[("k", SEVEN), ("c", EIGHT)], "7"),
        (
            "UPDATE t USING TTL ? SET m = {'a': true, :b: :c, d: f(?)} WHERE k = ?",
            &[other, other, other, other, ("", SEVEN)],
            "7",
        ),
        ("UPDATE t SET k2 = 1 WHERE k = 7 IF c = 1 AND k = 8", &[], "7"),
        ("DELETE v FROM t USING TIMESTAMP 1 WHERE k = blobAsInt(0x00000007);", &[], "7"),
        ("DELETE FROM t WHERE k = blob_as_int(int_as_blob(7))", &[], "7"),
        (
            "INSERT INTO ks.json (v, \"K\", k) VALUES ([f(1, 2), ?], 8, ?) USING TTL 1",
            &[other, ("", SEVEN)],
            "7",
        ),
        ("INSERT INTO t (k) VALUES (fromJson('\"7\"'))", &[], "7"),
        ("INSERT INTO json JSON '{\"v\": {\"k\": 8}, \"\\\"K\\\"\": 9, \"K\": 7}' DEFAULT UNSET", &[], "7"),
        ("INSERT INTO t JSON ? IF NOT EXISTS", &[("", b"{\"k\": \"7\"}")], "7"),
        ("INSERT INTO t (k, v) VALUES (uuid(), ?)", &[other], ""),
        ("INSERT INTO t (k, v) VALUES (toTimestamp(NOW()), ?)", &[other], ""),
        ("INSERT INTO t (k, v) VALUES (toDate( now() ), ?)", &[other], "todate(now())"),
        ("INSERT INTO t (k) VALUES ((1, ?))", &[("", b"\xCA")], "(1,0xca)"),
        (
            "BEGIN BATCH USING TIMESTAMP ? UPDATE t SET v = ? WHERE k = ? DELETE FROM t WHERE k = ?; APPLY BATCH",
            &[other, other, ("", SEVEN), ("", EIGHT)],
            "7 | 8",
        ),
        ("BEGIN TRANSACTION LET a = (SELECT v FROM t WHERE k = 7); SELECT a.v; COMMIT TRANSACTION", &[], "7"),
        ("SELECT v FROM t WHERE state = 1", &[], "Table"),
        ("SELECT v FROM t WHERE k >= 7 ALLOW FILTERING", &[], "Table"),
        ("SELECT v FROM t WHERE token(k) = token(7)", &[], "Table"),
        ("SELECT v FROM t", &[], "Table"),
    ] {
        assert_eq!(keys(&[("k", "int")], text, values), expected, "{text}");
    }
}

#[test]
fn lists_for_the_columns_of_a_compound_key_multiply_up_to_a_bound() {
    let key = [("a", "text"), ("b", "int"), ("c", "int")];
    let read = |relations: &str| keys(&key, &format!("SELECT v FROM t WHERE {relations}"), &[]);
    assert_eq!(
        read("c = 3 AND b IN (1, 2) AND a IN ('x', 'y')"),
        "'x', 1, 3 | 'y', 1, 3 | 'x', 2, 3 | 'y', 2, 3"
    );
    assert_eq!(read("a = 'x' AND b = 1"), "Table");
    let list = (0..1000).map(|n| n.to_string()).collect::<Vec<_>>().join(",");
    assert_eq!(read(&format!("a IN ({list}) AND b IN ({list}) AND c IN ({list})")), "TooMany");
}

#[test]
fn a_literal_is_the_partition_that_its_bound_value_is() {
    let instant = 1_296_705_900_000i64.to_be_bytes();
    for (ty, literal, bound) in [
        ("text", "'it''s é'", "it's é".as_bytes()),
        ("ascii", "$$it's$$", b"it's"),
        ("tinyint", "-1", &[0xFF]),
        ("smallint", "258", &[1, 2]),
        ("bigint", "7", &7i64.to_be_bytes()),
        ("varint", "0", &[0]),
        ("varint", "128", &[0, 0x80]),
        ("varint", "-128", &[0x80]),
        ("decimal", "-1.50e1", &[0, 0, 0, 1, 0xFF, 0x6A]),
        ("float", "1.5", &1.5f32.to_be_bytes()),
        ("double", "2", &2f64.to_be_bytes()),
        ("boolean", "TRUE", &[1]),
        ("blob", "0xCAfe", &[0xCA, 0xFE]),
        ("blob", "textAsBlob('a')", b"a"),
        ("uuid", "AAAAAAAA-aaaa-aaaa-aaaa-aaaaaaaaaaaa", &[0xAA; 16]),
        ("inet", "'10.0.0.1'", &[10, 0, 0, 1]),
        ("timestamp", "1296705900000", &instant),
        ("timestamp", "'2011-02-03 04:05'", &instant),
        ("timestamp", "'2011-02-03T04:05:00.000Z'", &instant),
        ("timestamp", "'2011-02-03 05:35:00+0130'", &instant),
        ("timestamp", "'1970-01-02'", &86_400_000i64.to_be_bytes()),
        ("date", "'1970-01-02'", &[0x80, 0, 0, 1]),
        ("time", "'00:00:01.5'", &1_500_000_000i64.to_be_bytes()),
    ] {
        let id = |term: &str| {
            let text = format!("SELECT v FROM t WHERE k = {term}");
            locate(&[("k", ty)], &classify(&text), &text, &[("", bound)]).1[0].0
        };
        assert_eq!(id(literal), id("?"), "{literal}");
    }
}

#[test]
fn the_nodes_word_on_a_marker_is_taken_only_for_an_equality() {
    let id = Digest::EMPTY.with_field(b"ks").with_field(b"t").with_field(EIGHT);
    for (relation, reach, count) in [
        ("c = ? AND k = ?", Reach::Named, 1),
        ("k IN (?, ?)", Reach::Named, 2),
        ("c = ? AND k > ?", Reach::Table, 0),
    ] {
        let text = format!("SELECT v FROM t WHERE {relation}");
        let mut statement = classify(&text).prepared(text.as_bytes());
        let columns = vec![ColumnSpec { name: b"k", type_id: type_id::INT }; 2];
        statement.bind(&Markers { columns, partition_key: Some(vec![1]) }, None);
        let found = locate(&[("k", "int")], &statement, &text, &[("", SEVEN), ("", EIGHT)]);
        assert_eq!((found.0, found.1.len()), (reach, count), "{text}");
        assert!(found.1.last().is_none_or(|(last, _)| *last == id), "{text}");
    }
}
