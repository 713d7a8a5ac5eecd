//! The id of an ingest, an export or a list of due files: 12 hex digits.

pub fn random() -> std::io::Result<String> {
    Ok(hex::encode(sguard_sys::random::<6>()?))
}

/// Only a valid id may become part of a file's name.
pub fn is_valid(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
