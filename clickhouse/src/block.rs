//! Rows to insert, column by column, in ClickHouse's Native format: the one that it reads without parsing.

use bytes::Bytes;
use foldhash::HashMap;
use prost::encoding::encode_varint;
use spanbook_otlp::{SpanId, TraceId};
use spanbook_schema::time::Timestamp;

pub(crate) struct Block {
    pub(crate) rows: usize,
    pub(crate) names: Vec<String>,
    data: Vec<u8>,
}

/// Adds columns to a block, each from the same items.
pub(crate) struct Columns<'b, R> {
    block: &'b mut Block,
    items: Vec<R>,
    /// For arrays: the name that they share, and where each row's items end.
    nesting: Option<(&'static str, Vec<u8>)>,
}

impl Block {
    pub(crate) fn new(rows: usize) -> Self {
        Self { rows, names: Vec::new(), data: Vec::new() }
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.data.reserve(bytes);
    }

    /// Columns with one value for each row.
    pub(crate) fn columns<R>(&mut self, rows: impl IntoIterator<Item = R>) -> Columns<'_, R> {
        Columns { block: self, items: rows.into_iter().collect(), nesting: None }
    }

    /// Columns named `prefix.*`, with an array for each row.
    pub(crate) fn nested<R>(
        &mut self,
        prefix: &'static str,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = R>>,
    ) -> Columns<'_, R> {
        let mut ends = Vec::new();
        let items = flatten(rows, &mut ends);
        Columns { block: self, items, nesting: Some((prefix, ends)) }
    }

    /// The header, and the columns.
    pub(crate) fn into_bytes(self) -> [Bytes; 2] {
        let mut header = Vec::new();
        encode_varint(self.names.len() as u64, &mut header);
        encode_varint(self.rows as u64, &mut header);
        [header.into(), self.data.into()]
    }
}

impl<R: Copy> Columns<'_, R> {
    pub(crate) fn add<C: Cell>(&mut self, name: &str, cell: impl Fn(R) -> C) -> &mut Self {
        let (name, type_name, ends) = match &self.nesting {
            Some((prefix, ends)) => (format!("{prefix}.{name}"), Vec::<C>::type_name(), ends.as_slice()),
            None => (name.to_owned(), C::type_name(), &[][..]),
        };
        let out = &mut self.block.data;
        name.put(out);
        type_name.put(out);
        out.extend_from_slice(ends);
        C::write(self.items.iter().copied().map(cell), out);
        self.block.names.push(name);
        self
    }
}

fn flatten<T>(lists: impl IntoIterator<Item = impl IntoIterator<Item = T>>, ends: &mut Vec<u8>) -> Vec<T> {
    let mut items = Vec::new();
    for list in lists {
        items.extend(list);
        (items.len() as u64).put(ends);
    }
    items
}

/// What a column can hold.
pub(crate) trait Cell: Sized {
    fn type_name() -> String;

    fn write(cells: impl Iterator<Item = Self>, out: &mut Vec<u8>);
}

pub(crate) trait Scalar {
    const TYPE: &'static str;
    /// What stands in the place of a NULL.
    const BLANK: &'static [u8];

    fn put(&self, out: &mut Vec<u8>);
}

impl<T: Scalar> Cell for T {
    fn type_name() -> String {
        T::TYPE.to_owned()
    }

    fn write(cells: impl Iterator<Item = Self>, out: &mut Vec<u8>) {
        cells.for_each(|cell| cell.put(out));
    }
}

impl<T: Scalar> Cell for Option<T> {
    fn type_name() -> String {
        format!("Nullable({})", T::TYPE)
    }

    fn write(cells: impl Iterator<Item = Self>, out: &mut Vec<u8>) {
        let mut values = Vec::new();
        for cell in cells {
            out.push(cell.is_none().into());
            match cell {
                Some(value) => value.put(&mut values),
                None => values.extend_from_slice(T::BLANK),
            }
        }
        out.append(&mut values);
    }
}

impl<T: Cell> Cell for Vec<T> {
    fn type_name() -> String {
        format!("Array({})", T::type_name())
    }

    fn write(cells: impl Iterator<Item = Self>, out: &mut Vec<u8>) {
        let items = flatten(cells, out);
        T::write(items.into_iter(), out);
    }
}

/// A string that many rows have, and that is sent once. It cannot be within an array.
pub(crate) struct Shared<'a>(pub(crate) &'a [u8]);

impl Cell for Shared<'_> {
    fn type_name() -> String {
        "LowCardinality(String)".to_owned()
    }

    fn write(cells: impl Iterator<Item = Self>, out: &mut Vec<u8>) {
        const VERSION: u64 = 1;
        const OWN_DICTIONARY_AND_32_BIT_INDEXES: u64 = 0x602;
        let (mut known, mut dictionary) = (HashMap::default(), Vec::new());
        let index = |Shared(value)| {
            *known.entry(value).or_insert_with(|| {
                dictionary.push(value);
                dictionary.len() as u32 - 1
            })
        };
        let indexes: Vec<u32> = cells.map(index).collect();
        u64::write([VERSION, OWN_DICTIONARY_AND_32_BIT_INDEXES, dictionary.len() as u64].into_iter(), out);
        Cell::write(dictionary.into_iter(), out);
        (indexes.len() as u64).put(out);
        Cell::write(indexes.into_iter(), out);
    }
}

macro_rules! fixed_size {
    ($($type:ty: $name:literal = |$it:ident| $number:ty: $value:expr;)*) => {$(
        impl Scalar for $type {
            const TYPE: &'static str = $name;
            const BLANK: &'static [u8] = &[0; size_of::<$number>()];

            fn put(&self, out: &mut Vec<u8>) {
                let $it = *self;
                out.extend_from_slice(&<$number>::to_le_bytes($value));
            }
        }
    )*};
}

fixed_size! {
    bool: "Bool" = |it| u8: it.into();
    u8: "UInt8" = |it| u8: it;
    u32: "UInt32" = |it| u32: it;
    u64: "UInt64" = |it| u64: it;
    u128: "UInt128" = |it| u128: it;
    i32: "Int32" = |it| i32: it;
    i64: "Int64" = |it| i64: it;
    f64: "Float64" = |it| f64: it;
    Timestamp: "DateTime64(6, 'UTC')" = |it| i64: it.timestamp_micros();
}

macro_rules! strings {
    ($($type:ty = |$it:ident| $bytes:expr;)*) => {$(
        impl Scalar for $type {
            const TYPE: &'static str = "String";
            const BLANK: &'static [u8] = &[0];

            fn put(&self, out: &mut Vec<u8>) {
                let $it = self;
                put_string($bytes, out);
            }
        }
    )*};
}

strings! {
    &[u8] = |it| it;
    &str = |it| it.as_bytes();
    String = |it| it.as_bytes();
    TraceId = |it| it.hex().as_str().as_bytes();
    SpanId = |it| it.hex().as_str().as_bytes();
}

fn put_string(bytes: &[u8], out: &mut Vec<u8>) {
    encode_varint(bytes.len() as u64, out);
    out.extend_from_slice(bytes);
}
