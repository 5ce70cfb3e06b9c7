//! Files as people save them. What a file is follows from its bytes, never from its name.

mod documents;
mod otlp;

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read},
    path::Path,
};

use spanbook_schema::Error;

pub(crate) use self::{
    documents::Documents,
    otlp::{Entry, read_otlp},
};

/// Enough to see past blank lines to what a file holds.
const HEAD_BYTES: u64 = 4096;

/// The content of a file, or of standard input for `-`: decompressed, and if it is text, UTF-8 with no BOM.
pub(crate) fn open(path: &Path) -> Result<Box<dyn BufRead>, Error> {
    let source = if path == Path::new("-") {
        Ok(Box::new(io::stdin()) as _)
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    source.and_then(decompressed).and_then(as_utf8).map_err(|error| unreadable(path, &error))
}

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        Error::bad_request(format!("{}: line {line} is not UTF-8", path.display()))
            .with_hint("save the file as UTF-8")
    })
}

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Error {
    let failure = Error::bad_request(format!("cannot read {}: {error}", path.display()));
    match error.kind() {
        io::ErrorKind::IsADirectory => {
            failure.with_hint(format!("name the files in it: {}", path.join("*").display()))
        }
        _ => failure,
    }
}

/// The first bytes, and a reader that starts with them again. A fault among them shows on that reader.
fn peek(mut reader: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut head = Vec::new();
    if let Err(error) = reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)
        && head.is_empty()
    {
        return Err(error);
    }
    Ok((head.clone(), Box::new(Cursor::new(head).chain(reader))))
}

fn decompressed(source: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let (head, reader) = peek(source)?;
    Ok(match head.as_slice() {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(reader)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(reader)?),
        _ => reader,
    })
}

fn as_utf8(source: Box<dyn Read>) -> io::Result<Box<dyn BufRead>> {
    let (head, mut reader) = peek(source)?;
    // PowerShell's `>` writes UTF-16. Without a BOM, it shows in the zero half of each ASCII letter.
    let code_unit: fn([u8; 2]) -> u16 = match head.as_slice() {
        [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127, ..] => u16::from_be_bytes,
        _ => {
            if head.starts_with("\u{feff}".as_bytes()) {
                reader.read_exact(&mut [0; 3])?;
            }
            return Ok(Box::new(BufReader::with_capacity(1 << 16, reader)));
        }
    };
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(code_unit).collect();
    let text = String::from_utf16_lossy(units.strip_prefix(&[0xfeff]).unwrap_or(&units));
    Ok(Box::new(Cursor::new(text.into_bytes())))
}
