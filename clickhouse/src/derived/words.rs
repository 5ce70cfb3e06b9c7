//! The columns `words`, which a search for text looks through. A NUL follows each word, so no match spans two.

use spanbook_schema::query::{TextForm, any_searched_word};

pub(super) fn of_message(parts: &str) -> String {
    joined_words([parts], TextForm::Structured)
}

pub(super) fn of_tool(payloads: [Option<&str>; 2]) -> String {
    joined_words(payloads.into_iter().flatten(), TextForm::AsSent)
}

fn joined_words<'a>(texts: impl IntoIterator<Item = &'a str>, form: TextForm) -> String {
    let mut words = String::new();
    for text in texts {
        // No word matches, so every word is visited.
        any_searched_word(text, form, &mut |word| {
            words.extend([word, "\0"]);
            false
        });
    }
    words
}
