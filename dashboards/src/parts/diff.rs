//! The difference between two prompts, line by line and, within changed lines, word by word.

use std::time::{Duration, Instant};

use maud::{Markup, html};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};
use spanbook_schema::mask;

use super::text;

const CONTEXT_LINES: usize = 3;
/// After this long, the rest is shown as removed and added whole.
const MOST_TIME: Duration = Duration::from_millis(200);

/// Lines that differ only in times and ids count as the same, as they do for `prompt_hash`.
pub(crate) fn of_prompts(old: &str, new: &str) -> Option<Markup> {
    let deadline = Some(Instant::now() + MOST_TIME);
    let [old, new] = [old, new].map(|text| text.lines().collect::<Vec<_>>());
    let [old_masked, new_masked] =
        [&old, &new].map(|lines| Vec::from_iter(lines.iter().map(|line| mask::prompt(line))));
    let changes = capture_diff_slices_deadline(Algorithm::Patience, &old_masked, &new_masked, deadline);
    let hunks = group_diff_ops(changes, CONTEXT_LINES);
    (!hunks.is_empty()).then(|| {
        html! {
            @for hunk in &hunks { .diff {
                p.place { "From line " (hunk[0].new_range().start + 1) }
                @for (tag, old_range, new_range) in hunk.iter().map(|change| change.as_tag_tuple()) {
                    @let (removed, added) = (old[old_range].join("\n"), new[new_range].join("\n"));
                    @match tag {
                        DiffTag::Equal => p { (text(&added)) },
                        DiffTag::Delete => del { (text(&removed)) },
                        DiffTag::Insert => ins { (text(&added)) },
                        DiffTag::Replace => (replacement(&removed, &added, deadline)),
                    }
                }
            } }
        }
    })
}

fn replacement(old: &str, new: &str, deadline: Option<Instant>) -> Markup {
    let words = [old, new].map(|text| text.split_inclusive(char::is_whitespace).collect::<Vec<_>>());
    let changes = capture_diff_slices_deadline(Algorithm::Myers, &words[0], &words[1], deadline);
    let side = |side: usize| {
        html! {
            @for change in &changes {
                @let piece = words[side][if side == 0 { change.old_range() } else { change.new_range() }].concat();
                @if change.tag() == DiffTag::Equal { (text(&piece)) } @else if !piece.is_empty() { mark { (text(&piece)) } }
            }
        }
    };
    html! { del { (side(0)) } ins { (side(1)) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diff_marks_the_changed_words_and_passes_over_times() {
        let diff =
            of_prompts("It is 2026-01-01 10:00.\nBe <b>brief.", "It is 2026-03-04 11:30.\nBe <b>kind.")
                .unwrap()
                .0;
        assert!(
            diff.contains("<p>It is 2026-03-04 11:30.</p><del>Be <mark>&lt;b&gt;brief.</mark></del>"),
            "{diff}"
        );
        assert!(of_prompts("same", "same").is_none());
    }
}
