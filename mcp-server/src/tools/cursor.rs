//! Cursors of a few numbers. They carry all state, since the server keeps none between calls.

use spanbook_schema::Error;

pub(super) fn write(first: usize, second: usize) -> String {
    write_numbers([first, second])
}

pub(super) fn read(cursor: Option<&str>) -> Result<Option<(usize, usize)>, Error> {
    Ok(read_numbers::<2>(cursor)?.map(Into::into))
}

pub(super) fn write_numbers<const N: usize>(numbers: [usize; N]) -> String {
    numbers.map(|number| number.to_string()).join("-")
}

pub(super) fn read_numbers<const N: usize>(cursor: Option<&str>) -> Result<Option<[usize; N]>, Error> {
    let Some(cursor) = cursor.filter(|cursor| !cursor.is_empty()) else { return Ok(None) };
    let numbers: Option<Vec<usize>> = cursor.split('-').map(|number| number.parse().ok()).collect();
    numbers.and_then(|numbers| numbers.try_into().ok()).map(Some).ok_or_else(|| {
        Error::bad_request("the cursor does not belong to this tool")
            .with_hint("pass next_cursor unchanged, or leave it out to start again")
    })
}

/// What follows the first `chars` characters.
pub(super) fn rest(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or("", |(start, _)| &text[start..])
}
