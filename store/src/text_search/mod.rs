//! The SQL function behind the search by text.

mod needle;

use std::{error::Error, sync::Arc};

use duckdb::{
    arrow::array::{ArrayRef, BooleanArray},
    core::{DataChunkHandle, FlatVector, LogicalTypeId},
    ffi::duckdb_string_t,
    types::DuckString,
    vscalar::{ScalarFunctionSignature, VScalar},
    vtab::arrow::{WritableVector, write_arrow_array_to_vector},
};
use spanbook_schema::query::TextForm;

use self::needle::Needle;
use crate::error::{Result, StoreError};

/// The function `spanbook_matches(text, is_structured, needle)`. It sees every stored text, so it reads the texts in
/// place and does not convert them to Arrow.
pub(crate) struct Matches;

impl VScalar for Matches {
    type State = ();

    fn invoke(
        _: &(),
        input: &mut DataChunkHandle,
        output: &mut dyn WritableVector,
    ) -> Result<(), Box<dyn Error>> {
        let mut needle = None;
        let mut found = Vec::with_capacity(input.len());
        for_each_search(input, |text, is_structured, wanted| {
            let needle = match &needle {
                Some(needle) => needle,
                None => needle.insert(Needle::of(wanted)?),
            };
            let form = if is_structured { TextForm::Structured } else { TextForm::AsSent };
            found.push(needle.is_in(text, form));
            Ok(())
        })?;
        write_arrow_array_to_vector(&(Arc::new(BooleanArray::from(found)) as ArrayRef), output)
    }

    fn signatures() -> Vec<ScalarFunctionSignature> {
        use LogicalTypeId::{Boolean, Varchar};
        vec![ScalarFunctionSignature::exact(
            vec![Varchar.into(), Boolean.into(), Varchar.into()],
            Boolean.into(),
        )]
    }
}

/// Visits each row of [`Matches`]' arguments. `NULL` is read as an empty text, and as structured.
#[expect(unsafe_code, reason = "DuckDB's crate has no safe way to borrow a chunk's values")]
fn for_each_search(
    input: &DataChunkHandle,
    mut visit: impl FnMut(&str, bool, &str) -> Result<()>,
) -> Result<()> {
    let (rows, [texts, flags, needles]) = (input.len(), [0, 1, 2].map(|column| input.flat_vector(column)));
    for row in 0..rows {
        let is_set = |vector: &FlatVector| !vector.row_is_null(row as u64);
        // SAFETY: the signature fixes each vector's type, DuckDB hands over flat vectors of `rows` values
        // that outlive this call, and only values that are not NULL, and so initialised, are read.
        let (mut text, is_structured, mut needle) = unsafe {
            let string = |vector: &FlatVector| {
                is_set(vector).then(|| vector.as_mut_ptr::<duckdb_string_t>().add(row).read())
            };
            (
                string(&texts),
                !is_set(&flags) || flags.as_mut_ptr::<u8>().add(row).read() != 0,
                string(&needles),
            )
        };
        visit(as_str(&mut text)?, is_structured, as_str(&mut needle)?)?;
    }
    Ok(())
}

fn as_str(string: &mut Option<duckdb_string_t>) -> Result<&str> {
    string.as_mut().map_or(Ok(""), |string| {
        str::from_utf8(DuckString::new(string).as_bytes()).map_err(StoreError::damaged)
    })
}
