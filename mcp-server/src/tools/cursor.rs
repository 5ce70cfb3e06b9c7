//! Cursors of two numbers. They carry all state, since the server keeps none between calls.

use spanbook_schema::Error;

pub(super) fn write(first: usize, second: usize) -> String {
    format!("{first}-{second}")
}

pub(super) fn read(cursor: Option<&str>) -> Result<Option<(usize, usize)>, Error> {
    let Some(cursor) = cursor.filter(|cursor| !cursor.is_empty()) else { return Ok(None) };
    let numbers =
        cursor.split_once('-').and_then(|(first, second)| first.parse().ok().zip(second.parse().ok()));
    numbers.map(Some).ok_or_else(|| {
        Error::bad_request("the cursor does not belong to this tool")
            .with_hint("pass next_cursor unchanged, or leave it out to start again")
    })
}

/// What follows the first `chars` characters.
pub(super) fn rest(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or("", |(start, _)| &text[start..])
}
