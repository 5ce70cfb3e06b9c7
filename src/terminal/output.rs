//! Where a result goes: standard output or a file.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
};

use anstream::{AutoStream, ColorChoice};
use spanbook_schema::Error;

pub(crate) struct Output {
    writer: BufWriter<Box<dyn Write + Send>>,
    path: Option<PathBuf>,
    has_colour: bool,
    /// The reader has left, as `head` does. That is no failure, and the rest is dropped.
    is_closed: bool,
}

impl Output {
    pub(crate) fn stdout() -> Self {
        let has_colour = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
        Self { writer: BufWriter::new(Box::new(io::stdout())), path: None, has_colour, is_closed: false }
    }

    /// Standard output for `None` and for `-`.
    pub(crate) fn to(path: Option<&Path>) -> Result<Self, Error> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else { return Ok(Self::stdout()) };
        let file = File::create(path).map_err(|error| unwritable(Some(path), &error))?;
        let writer = BufWriter::new(Box::new(file) as _);
        Ok(Self { writer, path: Some(path.to_owned()), has_colour: false, is_closed: false })
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.path.is_none() && io::stdout().is_terminal()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// The terminal's width in columns. A file or a pipe has none.
    pub(crate) fn width(&self) -> Option<usize> {
        terminal_size::terminal_size_of(io::stdout())
            .filter(|_| self.is_terminal())
            .map(|(width, _)| width.0.into())
    }

    /// Writes text that may hold styles, and a line feed.
    pub(crate) fn line(&mut self, text: impl Display) -> Result<(), Error> {
        let text = format!("{text}\n");
        let text = if self.has_colour { text } else { anstream::adapter::strip_str(&text).to_string() };
        self.bytes(text.as_bytes())
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let written = if self.is_closed { Ok(()) } else { self.writer.write_all(bytes) };
        self.check(written)
    }

    pub(crate) fn finish(mut self) -> Result<(), Error> {
        let flushed = self.writer.flush();
        self.check(flushed)
    }

    fn check(&mut self, outcome: io::Result<()>) -> Result<(), Error> {
        match outcome {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.is_closed = true,
            other => other.map_err(|error| unwritable(self.path.as_deref(), &error))?,
        }
        Ok(())
    }
}

fn unwritable(path: Option<&Path>, error: &io::Error) -> Error {
    let name = path.map_or("standard output".into(), Path::to_string_lossy);
    Error::unavailable(format!("cannot write to {name}: {error}"))
}
