//! The JSON objects of a file: one to a line, wrapped over many lines, back to back, or in an array.
//!
//! Objects are only delimited here, not parsed, so that a damaged one costs itself and no other.

use std::io::{self, BufRead};

/// An object's text, or that of whatever stood where one should.
pub(crate) struct Document {
    pub(crate) line: usize,
    pub(crate) text: Vec<u8>,
}

impl Document {
    /// Where in the file a parser's complaint about this text lies, and what it says.
    pub(crate) fn locate(&self, error: &serde_json::Error) -> String {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        let cause = if error.is_eof() { "the JSON is cut off" } else { cause };
        format!("line {}: {cause}", self.line + error.line().saturating_sub(1))
    }
}

pub(crate) struct Documents<R> {
    reader: R,
    line: Vec<u8>,
    line_number: usize,
    /// How much of `line` is used up.
    position: usize,
    has_failed: bool,
}

impl<R: BufRead> Documents<R> {
    pub(crate) fn new(reader: R) -> Self {
        Self { reader, line: Vec::new(), line_number: 0, position: 0, has_failed: false }
    }

    fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.line_number += 1;
        let has_line = self.reader.read_until(b'\n', &mut self.line)? > 0;
        // Files that were joined with `cat` have a BOM in the middle.
        self.position = if self.line.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        Ok(has_line)
    }

    fn read_document(&mut self) -> io::Result<Option<Document>> {
        let is_between = |byte: &u8| byte.is_ascii_whitespace() || b"[],\x1a\x1e".contains(byte);
        loop {
            self.position += self.line[self.position..].iter().take_while(|byte| is_between(byte)).count();
            if self.position < self.line.len() {
                break;
            }
            if !self.read_line()? {
                return Ok(None);
            }
        }
        let mut document = Document { line: self.line_number, text: Vec::new() };
        let mut nesting = Nesting::default();
        loop {
            let rest = &self.line[self.position..];
            let end = nesting.end_within(rest);
            document.text.extend_from_slice(&rest[..end.unwrap_or(rest.len())]);
            self.position += end.unwrap_or(rest.len());
            // No string spans lines, so one that is still open was cut off.
            let is_over = end.is_some() || nesting.is_in_string || document.text[0] != b'{';
            if is_over || !self.read_line()? || self.starts_anew(&document, &nesting) {
                document.text.truncate(document.text.trim_ascii_end().len());
                return Ok(Some(document));
            }
        }
    }

    /// Whether the line just read is the next of JSON Lines, after one that was cut off.
    fn starts_anew(&self, unfinished: &Document, nesting: &Nesting) -> bool {
        let first_key = |text: &[u8]| {
            text.strip_prefix(b"{\"").map(|rest| rest.iter().take(8).copied().collect::<Vec<_>>())
        };
        let line = self.line.trim_ascii_end();
        let is_whole = || Nesting::default().end_within(line) == Some(line.len());
        let can_hold_object = nesting.open.last() == Some(&b'[')
            || (unfinished.text.trim_ascii_end().ends_with(b":") && !is_whole());
        first_key(&self.line).is_some_and(|key| !can_hold_object || Some(key) == first_key(&unfinished.text))
    }
}

impl<R: BufRead> Iterator for Documents<R> {
    type Item = io::Result<Document>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        let next = self.read_document().transpose();
        self.has_failed = matches!(next, Some(Err(_)));
        next
    }
}

#[derive(Default)]
struct Nesting {
    /// The brackets that are not closed yet.
    open: Vec<u8>,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Where in `bytes` the outermost object closes, if it does.
    fn end_within(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, byte) in bytes.iter().enumerate() {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => self.open.push(*byte),
                b'}' | b']' if self.open.len() <= 1 => return Some(index + 1),
                b'}' | b']' => drop(self.open.pop()),
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str) -> Vec<(usize, String)> {
        let documents = Documents::new(text.as_bytes()).map(Result::unwrap);
        documents.map(|document| (document.line, String::from_utf8(document.text).unwrap())).collect()
    }

    #[test]
    fn objects_are_found_in_any_layout() {
        let found = split("\r\n[{\"a\":\"}\\\"\"},\r\n {\n\"b\":{}}{}]\n");
        assert_eq!(found, [(2, "{\"a\":\"}\\\"\"}".into()), (3, "{\n\"b\":{}}".into()), (4, "{}".into())]);
    }

    #[test]
    fn a_cut_line_costs_only_itself() {
        for cut in ["{\"resource\":[{\"a", "{\"resource\":[{\"a\":1},", "{\"other\":1,", "not json"] {
            let found = split(&format!("{cut}\n{{\"resource\":[]}}\n"));
            assert_eq!(found, [(1, cut.into()), (2, "{\"resource\":[]}".into())]);
        }
    }
}
