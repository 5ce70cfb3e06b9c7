//! OTLP JSON Lines files: one request on each line, one signal in each file, rotated by size.
//!
//! A file is opened for each batch, so other tools may move or delete it at any time.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use chrono::{NaiveDateTime, Utc};
use parking_lot::Mutex;
use spanbook_otlp::{Encoding, Signal};

use crate::{Accepted, Export, ExportError, Exporter, Fault, Records, UpstreamConfig, exporter::blocking};

const DEFAULT_MAX_FILE_BYTES: u64 = 100_000_000;
/// The format of the time in a rotated file's name. With it, the names sort by time.
const TIMESTAMP_FORMAT: &str = "%Y%m%dT%H%M%S%.6fZ";

pub(crate) struct FileExporter(Arc<FileWriter>);

struct FileWriter {
    paths: BTreeMap<Signal, PathBuf>,
    max_file_bytes: u64,
    max_files: Option<usize>,
    writing: Mutex<()>,
}

impl FileExporter {
    pub(crate) fn new(config: &UpstreamConfig) -> Result<Self, String> {
        let paths = config.signals().into_iter().map(|signal| Ok((signal, config.path(signal)?)));
        Ok(Self(Arc::new(FileWriter {
            paths: paths.collect::<Result<_, String>>()?,
            max_file_bytes: config.max_file_size.unwrap_or(DEFAULT_MAX_FILE_BYTES),
            max_files: config.max_files,
            writing: Mutex::new(()),
        })))
    }
}

impl Exporter for FileExporter {
    fn export(&self, records: Records) -> Export<'_> {
        let files = Arc::clone(&self.0);
        Box::pin(async { blocking(move || files.export(&records)).await? })
    }
}

impl FileWriter {
    fn export(&self, records: &Records) -> Result<Accepted, ExportError> {
        let no_path =
            || ExportError::new(Fault::Misdirected, format!("no file is set for {}", records.signal()));
        let path = self.paths.get(&records.signal()).ok_or_else(no_path)?;
        let mut line = records.encode(Encoding::Json);
        line.push(b'\n');
        self.append(path, &line).map_err(|error| {
            ExportError::new(Fault::Unavailable, format!("cannot write {}: {error}", path.display()))
        })?;
        Ok(Accepted { bytes: line.len(), ..Accepted::default() })
    }

    /// Once this returns, the line survives a crash.
    fn append(&self, path: &Path, line: &[u8]) -> io::Result<()> {
        let _writing = self.writing.lock();
        fs::create_dir_all(folder(path))?;
        let mut file = open(path)?;
        let mut length = end_last_line(&mut file)?;
        if length > 0 && length + line.len() as u64 > self.max_file_bytes {
            self.rotate(path)?;
            (file, length) = (open(path)?, 0);
        }
        if let Err(error) = file.write_all(line).and_then(|()| file.sync_data()) {
            let _ = file.set_len(length);
            return Err(error);
        }
        if length == 0 && cfg!(unix) {
            File::open(folder(path))?.sync_all()?;
        }
        Ok(())
    }

    fn rotate(&self, path: &Path) -> io::Result<()> {
        let prefix = format!("{}-", path.file_stem().unwrap_or_default().display());
        let suffix =
            path.extension().map(|extension| format!(".{}", extension.display())).unwrap_or_default();
        fs::rename(
            path,
            folder(path).join(format!("{prefix}{}{suffix}", Utc::now().format(TIMESTAMP_FORMAT))),
        )?;
        let Some(max_files) = self.max_files else { return Ok(()) };
        let is_rotated = |name: &String| {
            let stamp = name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(&suffix));
            stamp.is_some_and(|stamp| NaiveDateTime::parse_from_str(stamp, TIMESTAMP_FORMAT).is_ok())
        };
        let names =
            fs::read_dir(folder(path))?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let mut rotated: Vec<String> = names.filter(is_rotated).collect();
        rotated.sort();
        rotated.iter().rev().skip(max_files).try_for_each(|name| fs::remove_file(folder(path).join(name)))
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    // The file holds prompts, so only its owner may read it.
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let file = options.read(true).append(true).create(true).open(path)?;
    // Another process, such as `doctor`, must not take a line that is being written for a torn one.
    // Some file systems have no locks, which is no reason to stop.
    let _ = file.lock();
    Ok(file)
}

/// Makes the file end in a whole line, and returns its length. A request that a crash cut short was
/// never counted as delivered, so it is removed. Any other text is kept.
fn end_last_line(file: &mut File) -> io::Result<u64> {
    let length = file.metadata()?.len();
    let mut last = [b'\n'];
    if length > 0 {
        file.seek(SeekFrom::End(-1))?;
        file.read_exact(&mut last)?;
    }
    if last == [b'\n'] {
        return Ok(length);
    }
    file.rewind()?;
    let tail = BufReader::new(&*file).split(b'\n').last().unwrap_or(Ok(Vec::new()))?;
    if serde_json::from_slice::<serde::de::IgnoredAny>(&tail).is_err_and(|error| error.is_eof()) {
        file.set_len(length - tail.len() as u64)?;
    } else {
        file.write_all(b"\n")?;
    }
    Ok(file.metadata()?.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(max_file_bytes: u64, max_files: Option<usize>) -> FileWriter {
        FileWriter { paths: BTreeMap::new(), max_file_bytes, max_files, writing: Mutex::new(()) }
    }

    #[test]
    fn rotation_keeps_the_newest_files_and_touches_no_others() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("traces-mine.jsonl"), "mine\n").unwrap();
        let files = files(4, Some(2));
        for number in 1..=9 {
            files.append(&folder.path().join("traces.jsonl"), format!("{number}\n").as_bytes()).unwrap();
        }
        let mut paths: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let texts: Vec<_> = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        assert_eq!(texts, ["5\n6\n", "7\n8\n", "mine\n", "9\n"]);
    }

    #[test]
    fn only_a_torn_request_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("traces.jsonl");
        for (before, after) in
            [("{}\n{\"resourceSp", "{}\n1\n"), ("{}", "{}\n1\n"), ("a note", "a note\n1\n")]
        {
            fs::write(&path, before).unwrap();
            files(100, None).append(&path, b"1\n").unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), after);
        }
    }
}
