//! The partitions that a statement touches, however it names them.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{
    Call, Digest, Key, Kind, Part, Piece, json,
    relations::{self, Given},
    schema::{KeyColumn, PartitionKey, Schema, TableId, Wanted},
    term::Value,
};
use crate::{
    moment::Moment,
    protocol::{reader::Reader, rows::type_id},
};

/// A few short `IN` lists multiply to any number of partitions, so the work on a request has a budget. It is
/// counted in bytes read, and this many more for each partition.
const PARTITION_COST: usize = 256;
/// A request may name about 4,000 partitions and one more for each four of its bytes, up to about 250,000.
const BUDGET: usize = 1 << 20;
const BUDGET_PER_BYTE: usize = 64;
const MAX_BUDGET: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Partition<'a> {
    /// Alike in every proxy.
    pub id: Digest,
    /// Empty if the table's key is not known.
    columns: &'a [&'a Value<'a>],
}

impl Partition<'_> {
    pub(super) fn id_of<'a>(part: &Part, fields: impl Iterator<Item = &'a [u8]>) -> Digest {
        fields.fold(TableId::of(part).0, Digest::with_field)
    }

    pub fn key(self) -> Key {
        Key::new(self.id, self.columns.iter().map(|value| (value.type_id, &*value.bytes)))
    }
}

/// What a statement was found to touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The partitions that were visited. One whose key is made up anew, as by `uuid()`, is not among them.
    Named,
    /// More partitions than there was time to visit.
    TooMany,
    /// It is not confined to partitions that it names. For a rule, one stand-in has been visited if it has rows.
    Table,
}

/// What partitions are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Rule,
    Sample,
}

/// Finds the partitions of one request.
#[derive(Debug)]
pub struct Locator<'a> {
    schema: &'a Schema,
    /// Tables of which the node has lately given no key.
    missing: SmallVec<[TableId; 16]>,
    now: Moment,
    /// Whether a request is sampled must make no difference to its rules, so each need has its own budget.
    for_rules: usize,
    /// It does not grow with the request, since a sample may be rough.
    for_sample: usize,
    /// A table that the node should be asked about.
    wanted: Option<Wanted>,
}

/// For each column of a key, the values that a statement gives it.
type Choices<'a> = SmallVec<[Option<SmallVec<[Value<'a>; 1]>>; 4]>;

impl<'a> Locator<'a> {
    pub fn new(
        schema: &'a Schema,
        missing: impl Iterator<Item = TableId>,
        request_size: usize,
        now: Moment,
    ) -> Self {
        let mut locator = Self {
            schema,
            missing: missing.collect(),
            now,
            for_rules: BUDGET,
            for_sample: BUDGET,
            wanted: None,
        };
        locator.allow_for(request_size);
        locator
    }

    /// The text of a prepared statement counts as part of the request that executes it.
    pub fn allow_for_text_of(&mut self, call: Call<'_>) {
        self.allow_for(call.statement.text.len());
    }

    /// Hands over the table that the node should be asked about, unless `wanted` has one that is as urgent.
    pub fn report(&mut self, wanted: &mut Option<Box<Wanted>>) {
        if let Some(own) =
            self.wanted.take().filter(|own| Wanted::goes_before(own.is_urgent, wanted.as_deref()))
        {
            *wanted = Some(own.into());
        }
    }

    fn allow_for(&mut self, bytes: usize) {
        let more = bytes.saturating_mul(BUDGET_PER_BYTE);
        self.for_rules = self.for_rules.saturating_add(more).min(MAX_BUDGET);
    }

    pub fn locate(
        &mut self,
        piece: Piece<'_, '_>,
        need: Need,
        mut visit: impl FnMut(Partition<'_>),
    ) -> Reach {
        let Piece { call, part, .. } = piece;
        if let Some(id) = call.bound_partition() {
            let key =
                call.statement.bound_key(call.values).filter(|_| need == Need::Sample).into_iter().flatten();
            let values: SmallVec<[_; 4]> =
                key.map(|(type_id, bytes)| Value { type_id, bytes: bytes.into() }).collect();
            visit(Partition { id, columns: &values.iter().collect::<SmallVec<[_; 4]>>() });
            return Reach::Named;
        }
        let key = part.has_partitions().then(|| self.key_of(part, need)).flatten();
        let mut budget = Budget(if need == Need::Rule { &mut self.for_rules } else { &mut self.for_sample });
        let reach = match &key {
            Some(key) => visit_named(piece, key, &mut budget, &mut visit).unwrap_or(Reach::TooMany),
            None if part.kind == Kind::Scan || !part.has_partitions() => Reach::Table,
            None => Reach::Named,
        };
        let needs_stand_in = match reach {
            Reach::Named => key.is_none(),
            Reach::Table => need == Need::Rule && !part.table.is_empty() && part.kind != Kind::Ddl,
            Reach::TooMany => false,
        };
        if needs_stand_in {
            let Some(id) = stand_in(piece, &mut budget) else { return Reach::TooMany };
            visit(Partition { id, columns: &[] });
        }
        reach
    }

    fn key_of(&mut self, part: &Part, need: Need) -> Option<PartitionKey> {
        let table = TableId::of(part);
        let (key, is_due) = self.schema.get(table, self.now);
        let is_urgent = key.is_none() && need == Need::Rule;
        let goes_first = Wanted::goes_before(is_urgent, self.wanted.as_ref());
        if is_due && goes_first && !self.missing.contains(&table) {
            self.wanted = Some(Wanted::new(part, is_urgent));
        }
        key
    }
}

/// In place of a partition, where none is known: the same text with the same values is for the same rows.
fn stand_in(piece: Piece<'_, '_>, budget: &mut Budget<'_>) -> Option<Digest> {
    let Call { statement, source, values, .. } = piece.call;
    let text = if statement.is_batch { piece.text.rest } else { source.bytes() };
    let fields = || values.map(|(_, value)| value).chain([text]);
    fields().try_for_each(|field| budget.spend(field.len() + 1))?;
    Some(Partition::id_of(piece.part, fields()))
}

struct Budget<'a>(&'a mut usize);

impl Budget<'_> {
    fn spend(&mut self, cost: usize) -> Option<()> {
        let left = self.0.checked_sub(cost);
        *self.0 = left.unwrap_or(0);
        left.map(drop)
    }
}

/// `None` if the budget runs out.
fn visit_named(
    piece: Piece<'_, '_>,
    key: &[KeyColumn],
    budget: &mut Budget<'_>,
    mut visit: impl FnMut(Partition<'_>),
) -> Option<Reach> {
    let choices = choices(piece, key, budget)?;
    let Some(lists) = choices.iter().map(Option::as_deref).collect::<Option<SmallVec<[_; 4]>>>() else {
        return Some(Reach::Table);
    };
    let count = lists.iter().fold(1, |count: usize, list| count.saturating_mul(list.len()));
    for mut number in 0..count {
        let pick = lists.iter().filter_map(|list| {
            let at = number % list.len();
            number /= list.len();
            list.get(at)
        });
        let columns: SmallVec<[_; 4]> = pick.collect();
        budget.spend(PARTITION_COST + columns.iter().map(|value| value.bytes.len()).sum::<usize>())?;
        let id = Partition::id_of(piece.part, columns.iter().map(|value| &*value.bytes));
        visit(Partition { id, columns: &columns });
    }
    Some(Reach::Named)
}

/// `None` if the budget runs out.
fn choices<'a>(piece: Piece<'a, '_>, key: &[KeyColumn], budget: &mut Budget<'_>) -> Option<Choices<'a>> {
    budget.spend(piece.text.rest.len())?;
    let mut choices: Choices<'a> = key.iter().map(|_| None).collect();
    let mut is_whole = true;
    relations::read(piece.text, |name, given| {
        if let Given::Json(term) = given {
            let Some(row) = Value::of_term(term, type_id::TEXT, b"[json]", piece.bound) else { return };
            is_whole &= budget.spend(row.bytes.len()).is_some();
            json::read_columns(if is_whole { &row.bytes } else { &[] }, |name, value| {
                if let Some((column, choice)) =
                    key.iter().zip(&mut choices).find(|(column, _)| *column.name == *name)
                {
                    *choice = Some([Value::of_json(value, column.type_id)].into());
                }
            });
        } else if let Some(name) = name.identifier()
            && let Some((column, choice)) =
                key.iter().zip(&mut choices).find(|(column, _)| *column.name == *name)
        {
            *choice = values(piece, column, given, budget);
            is_whole &= choice.is_some();
        }
    });
    is_whole.then_some(choices)
}

/// `None` if the budget runs out.
fn values<'a>(
    piece: Piece<'a, '_>,
    column: &KeyColumn,
    given: Given<'a>,
    budget: &mut Budget<'_>,
) -> Option<SmallVec<[Value<'a>; 1]>> {
    let type_id = column.type_id;
    let of_term = |term| Value::of_term(term, type_id, &column.name, piece.bound);
    let pay = |value: Value<'a>| budget.spend(size_of::<Value<'_>>() + value.bytes.len()).map(|()| value);
    match given {
        Given::Term(term) | Given::Json(term) => of_term(term).into_iter().map(pay).collect(),
        Given::List(list) => list.items().filter_map(of_term).map(pay).collect(),
        Given::BoundList(marker) => {
            let name = [b"in(", &*column.name, b")"].concat();
            let list = marker.only().and_then(|marker| piece.bound.get(marker, &name));
            let mut list = Reader::new(list.unwrap_or_default());
            let items = (0..list.count().unwrap_or(0)).map_while(|_| list.bytes().ok()?);
            items.map(|bytes| Value { type_id, bytes: Cow::Borrowed(bytes) }).map(pay).collect()
        }
    }
}
