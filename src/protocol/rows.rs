//! A Rows result that names its table and columns, to be read and written again with other cells.

use std::borrow::Cow;

use bytes::BufMut;
use smallvec::SmallVec;

use super::{Malformed, reader::Reader};

const GLOBAL_TABLE: u32 = 0x01;
const MORE_PAGES: u32 = 0x02;
const NO_METADATA: u32 = 0x04;
const METADATA_CHANGED: u32 = 0x08;

/// The types whose values the proxy reads.
pub mod type_id {
    pub const ASCII: u16 = 0x01;
    pub const BIGINT: u16 = 0x02;
    pub const BLOB: u16 = 0x03;
    pub const BOOLEAN: u16 = 0x04;
    pub const DECIMAL: u16 = 0x06;
    pub const DOUBLE: u16 = 0x07;
    pub const FLOAT: u16 = 0x08;
    pub const INT: u16 = 0x09;
    pub const TIMESTAMP: u16 = 0x0B;
    pub const UUID: u16 = 0x0C;
    pub const TEXT: u16 = 0x0D;
    pub const VARINT: u16 = 0x0E;
    pub const TIMEUUID: u16 = 0x0F;
    pub const INET: u16 = 0x10;
    pub const DATE: u16 = 0x11;
    pub const TIME: u16 = 0x12;
    pub const SMALLINT: u16 = 0x13;
    pub const TINYINT: u16 = 0x14;
}

pub type Cell<'a> = Option<Cow<'a, [u8]>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnSpec<'a> {
    pub name: &'a [u8],
    pub type_id: u16,
}

#[derive(Debug)]
pub struct Rows<'a> {
    pub keyspace: &'a [u8],
    pub table: &'a [u8],
    pub columns: Vec<ColumnSpec<'a>>,
    flags: u32,
    /// These three are as sent.
    paging_state: &'a [u8],
    metadata_id: &'a [u8],
    specs: &'a [u8],
    row_count: usize,
    cells: Reader<'a>,
}

impl<'a> Rows<'a> {
    /// Reads from just after the result's kind. `None` for a result that has no metadata or no columns.
    pub fn parse(mut reader: Reader<'a>) -> Result<Option<Self>, Malformed> {
        let flags = reader.bits()?;
        let column_count = u16::try_from(reader.count()?).map_err(|_| Malformed)?;
        if flags & NO_METADATA != 0 || column_count == 0 {
            return Ok(None);
        }
        let start = reader;
        if flags & MORE_PAGES != 0 {
            reader.bytes()?;
        }
        let (paging_state, start) = (reader.since(start), reader);
        if flags & METADATA_CHANGED != 0 {
            reader.string()?;
        }
        let (metadata_id, start) = (reader.since(start), reader);
        let (keyspace, table) = (reader.string()?, reader.string()?);
        let columns = column_specs(&mut reader, column_count, flags)?;
        let specs = reader.since(start);
        let row_count = reader.count()?;
        Ok(Some(Self {
            keyspace,
            table,
            columns,
            flags,
            paging_state,
            metadata_id,
            specs,
            row_count,
            cells: reader,
        }))
    }

    /// Visits the cells of each row. A null one is empty.
    pub fn read(mut self, mut visit: impl FnMut(&[&'a [u8]])) -> Result<(), Malformed> {
        let mut row = Vec::new();
        for _ in 0..self.row_count {
            row.clear();
            for _ in &self.columns {
                row.push(self.cells.bytes()?.unwrap_or_default());
            }
            visit(&row);
        }
        Ok(())
    }

    /// Leaves the metadata out when writing, unless the node says that the client's copy is stale.
    pub fn skip_metadata(&mut self) {
        if self.flags & METADATA_CHANGED == 0 {
            self.flags |= NO_METADATA;
            self.specs = &[];
        }
    }

    pub fn make_last_page(&mut self) {
        self.flags &= !MORE_PAGES;
        self.paging_state = &[];
    }

    /// Writes the result from just after its kind, with each row as `edit` leaves it, if that returns true.
    pub fn write(
        mut self,
        out: &mut Vec<u8>,
        mut edit: impl FnMut(&mut [Cell<'a>]) -> bool,
    ) -> Result<(), Malformed> {
        let int = |value: usize| i32::try_from(value).map_err(|_| Malformed);
        let (mut kept, mut cells, mut row) = (0, Vec::new(), Vec::new());
        for _ in 0..self.row_count {
            row.clear();
            for _ in &self.columns {
                row.push(self.cells.bytes()?.map(Cow::Borrowed));
            }
            if edit(&mut row) {
                kept += 1;
                for cell in &row {
                    cells.put_i32(cell.as_ref().map_or(Ok(-1), |cell| int(cell.len()))?);
                    cells.put_slice(cell.as_deref().unwrap_or_default());
                }
            }
        }
        out.put_u32(self.flags);
        out.put_i32(int(self.columns.len())?);
        for part in [self.paging_state, self.metadata_id, self.specs] {
            out.put_slice(part);
        }
        out.put_i32(kept);
        out.put_slice(&cells);
        Ok(())
    }
}

/// Reads from just after the first column's keyspace and table.
pub(super) fn column_specs<'a>(
    reader: &mut Reader<'a>,
    count: u16,
    flags: u32,
) -> Result<Vec<ColumnSpec<'a>>, Malformed> {
    let mut columns = Vec::new();
    for index in 0..count {
        if index > 0 && flags & GLOBAL_TABLE == 0 {
            reader.string()?;
            reader.string()?;
        }
        columns.push(ColumnSpec { name: reader.string()?, type_id: skip_type(reader)? });
    }
    Ok(columns)
}

/// Returns the outermost id. It follows types to any depth, with no recursion.
fn skip_type(reader: &mut Reader<'_>) -> Result<u16, Malformed> {
    const CUSTOM: u16 = 0x00;
    const LIST: u16 = 0x20;
    const MAP: u16 = 0x21;
    const SET: u16 = 0x22;
    const UDT: u16 = 0x30;
    const TUPLE: u16 = 0x31;

    let mut outermost = None;
    // For each type that has begun: how many types in it are still to come, and whether those have names.
    let mut open = SmallVec::<[(u16, bool); 8]>::from_slice(&[(1, false)]);
    while let Some((left, named)) = open.pop() {
        if left > 1 {
            open.push((left - 1, named));
        }
        if named {
            reader.string()?;
        }
        let id = reader.short()?;
        outermost.get_or_insert(id);
        let children = match id {
            CUSTOM => reader.string().map(|_| 0)?,
            LIST | SET => 1,
            MAP => 2,
            UDT => reader.string().and_then(|_| reader.string()).and_then(|_| reader.short())?,
            TUPLE => reader.short()?,
            _ => 0,
        };
        if children > 0 {
            open.push((children, id == UDT));
        }
    }
    outermost.ok_or(Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_are_found_after_a_type_of_any_depth() {
        // A user-defined type whose two fields are a map to the next one, and an int.
        let (opening, closing) = (b"\0\x30\0\x01k\0\x01u\0\x02\0\x01a\0\x21\0\x0D", b"\0\x01b\0\x09");
        let deep = [opening.repeat(100_000), vec![0, 9], closing.repeat(100_000)].concat();
        let specs = [b"\0\x01v", &deep[..], b"\0\x01k\0\x02"].concat();
        let columns = column_specs(&mut Reader::new(&specs), 2, GLOBAL_TABLE).unwrap();
        assert_eq!(columns[0], ColumnSpec { name: b"v", type_id: 0x30 });
        assert_eq!(columns[1], ColumnSpec { name: b"k", type_id: type_id::BIGINT });
    }
}
