//! Seeds, from the golden files and the sources of the repository.

use std::fs;
use std::path::Path;

use slurmd_wire::{Frame, Message, Version};

/// The content of each file at or below `path` whose name has this ending.
pub fn files(path: impl AsRef<Path>, ending: &str) -> Vec<Vec<u8>> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path);
    match fs::read_dir(&path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files(entry.path(), ending)).collect(),
        Err(_) if path.to_string_lossy().ends_with(ending) => fs::read(path).into_iter().collect(),
        Err(_) => Vec::new(),
    }
}

pub fn texts(path: &str, ending: &str) -> Vec<String> {
    files(path, ending).iter().map(|bytes| String::from_utf8_lossy(bytes).into()).collect()
}

/// Roughly, the string literals of the Rust files at or below `path`.
pub fn literals(path: &str) -> Vec<String> {
    let in_file = |code: &String| {
        let code = code.replace("'\"'", "").replace("\\\\", "\u{1}").replace("\\\"", "\u{2}");
        let unescape = |text: &str| {
            let escapes =
                [("\\\n", ""), ("\\n", "\n"), ("\\t", "\t"), ("\\r", "\r"), ("\\0", "\0")];
            (escapes.into_iter().chain([("\u{1}", "\\"), ("\u{2}", "\"")]))
                .fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
        };
        code.split('"').skip(1).step_by(2).map(unescape).collect::<Vec<_>>()
    };
    texts(path, ".rs").iter().flat_map(in_file).collect()
}

/// The inputs of a text parser's own tests, among other strings.
pub fn quoted_in(path: &str) -> Vec<Vec<u8>> {
    literals(path).into_iter().map(String::into_bytes).collect()
}

pub fn from_hex(hex: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).expect("hexadecimal");
    (0..hex.len()).step_by(2).map(byte).collect()
}

pub fn of(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().into()).collect()
}

/// Stock's frames, without their lengths, from one golden file or, without a `name`, from all.
pub fn golden_frames(name: &str) -> Vec<Vec<u8>> {
    let mut frames = Vec::new();
    for file in files("proto/wire/tests/golden", &format!("{name}.frames")) {
        let mut left = &file[..];
        while let Some((&length, rest)) = left.split_first_chunk() {
            let frame;
            (frame, left) = rest.split_at(u32::from_be_bytes(length) as usize);
            frames.push(frame.to_vec());
        }
    }
    frames
}

/// The messages in [`golden_frames`].
pub fn golden_messages(name: &str) -> Vec<(Version, Message)> {
    let message = |bytes: Vec<u8>| {
        let frame = Frame::decode(&bytes).ok()?;
        Some((frame.header.version, frame.message().ok()?))
    };
    golden_frames(name).into_iter().filter_map(message).collect()
}
