//! Tells text from the formats in which a search of the raw bytes proves little.

pub const GZIP: &[u8] = b"\x1f\x8b";

/// An offset, the magic bytes there, and the format's name.
const FORMATS: [(usize, &[u8], &str); 15] = [
    (0, GZIP, "gzip within gzip"),
    (0, b"PK\x03\x04", "a zip archive, such as .xlsx, .npz or .pt"),
    (257, b"ustar", "a tar archive"),
    (0, b"\xfd7zXZ", "xz"),
    (0, b"\x28\xb5\x2f\xfd", "zstd"),
    (4, b"1AY&SY", "bzip2"),
    (0, b"%PDF-", "PDF"),
    (0, b"\x89HDF", "HDF5"),
    (0, b"PAR1\x15", "Parquet"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (344, b"n+1\0", "NIfTI"),
    (0, b"\x89PNG", "an image"),
    (0, b"\xff\xd8\xff", "an image"),
    (0, b"II*\0", "an image"),
    (0, b"GIF8", "an image"),
];

pub fn known(start: &[u8]) -> Option<&'static str> {
    let has = |at: usize, mark| start.get(at..).is_some_and(|it| it.starts_with(mark));
    FORMATS.iter().find(|(at, mark, _)| has(*at, mark)).map(|(.., name)| *name)
}

/// A zero byte in any part of a file makes it binary.
pub fn binary(part: &[u8]) -> Option<&'static str> {
    memchr::memchr(0, part).map(|_| "binary data")
}

/// Other data can begin with UTF-16's byte order mark, or follow UTF-16 text. Such data shows as
/// characters from U+2000 up: any two ASCII characters decode as one, and so does invalid UTF-16.
pub fn doubtful_utf16(start: &[u8], decoded: &[u8]) -> Option<&'static str> {
    let is_marked = matches!(start, b"\xff\xfe" | b"\xfe\xff");
    (is_marked && decoded.iter().any(|&byte| byte >= 0xe2))
        .then_some("UTF-16 with characters that may be other data")
}
