//! The fields of a DICOM file that name its patient.

/// The elements of group 0010 that identify a patient, with their keywords.
const PATIENT_FIELDS: [(u16, &str); 10] = [
    (0x0010, "PatientName"),
    (0x0020, "PatientID"),
    (0x0030, "PatientBirthDate"),
    (0x1000, "OtherPatientIDs"),
    (0x1001, "OtherPatientNames"),
    (0x1005, "PatientBirthName"),
    (0x1040, "PatientAddress"),
    (0x1060, "PatientMotherBirthName"),
    (0x1090, "MedicalRecordLocator"),
    (0x2154, "PatientTelephoneNumbers"),
];
const META: u16 = 0x0002;
const PATIENT: u16 = 0x0010;
const PIXELS: u16 = 0x7fe0;
/// Items of a sequence, and the marks at their ends.
const ITEMS: u16 = 0xfffe;
const OPEN_ENDED: usize = u32::MAX as usize;
/// The value representations whose length takes four bytes.
const LONG: [&[u8]; 13] =
    [b"OB", b"OD", b"OF", b"OL", b"OV", b"OW", b"SQ", b"SV", b"UC", b"UN", b"UR", b"UT", b"UV"];
const CUT_SHORT: &str = "DICOM whose header cannot be read to its end";

#[derive(Default)]
pub struct Fields {
    /// The keywords of the patient fields that have a value.
    pub found: Vec<&'static str>,
    /// Why the file may hold more fields than were found.
    pub unread: Option<&'static str>,
}

/// `None` if `start` is not that of a DICOM file.
pub fn patient_fields(start: &[u8], is_whole: bool) -> Option<Fields> {
    let mut rest = match (start.get(128..132), start) {
        (Some(b"DICM"), _) => &start[132..],
        // Older files have no preamble, and begin with one of the first elements.
        (_, [2 | 8, 0, ..=0x18, 0, _, _, _, 0, ..]) => start,
        _ => return None,
    };
    let (mut fields, mut is_big_endian) = (Fields::default(), false);
    let is_bare = rest.len() == start.len();
    let offset_of = |rest: &[u8]| start.len() - rest.len();
    // A sequence's item ends either at a mark, or after its length.
    let (mut awaited_marks, mut items_end) = (0u32, 0);
    while !(rest.is_empty() && is_whole) {
        let Some(element) = Element::read(rest, is_big_endian && !rest.starts_with(&[2, 0])) else {
            fields.unread = Some(CUT_SHORT);
            break;
        };
        let is_filled = element.value.iter().any(|byte| !b" ^\0".contains(byte));
        match element.tag {
            (META, 0x0010) => match element.value.strip_suffix(b"\0").unwrap_or(element.value) {
                b"1.2.840.10008.1.2.2" => is_big_endian = true,
                b"1.2.840.10008.1.2.1.99" => {
                    return Some(Fields { unread: Some("deflated DICOM"), ..fields });
                }
                _ => {}
            },
            (PATIENT, number) if is_filled => {
                fields.found.extend(PATIENT_FIELDS.iter().find(|it| it.0 == number).map(|it| it.1));
            }
            (0x0042, 0x0011) => fields.unread = Some("a document within DICOM"),
            _ => {}
        }
        let Some(next) = element.rest else {
            // The pixels of a thumbnail can be followed by the patient's fields.
            let is_in_an_item = awaited_marks > 0 || offset_of(rest) < items_end;
            if is_in_an_item {
                fields.unread = Some(CUT_SHORT);
            }
            break;
        };
        rest = next;
        match (element.tag, element.length) {
            ((ITEMS, 0xe000), OPEN_ENDED) => awaited_marks += 1,
            ((ITEMS, 0xe000), length) => items_end = items_end.max(offset_of(rest) + length),
            ((ITEMS, 0xe00d), _) => awaited_marks = awaited_marks.saturating_sub(1),
            _ => {}
        }
    }
    // Without a preamble, other binary data can begin in the same way.
    Some(fields).filter(|it| !is_bare || !it.found.is_empty())
}

/// `None` if the pixels reach the end of what has been read.
fn after_pixels(body: &[u8], length: usize) -> Option<&[u8]> {
    let rest = if length == OPEN_ENDED { after_fragments(body)? } else { body.get(length..)? };
    if rest.is_empty() { None } else { Some(rest) }
}

/// Compressed pixels come as items, and are always little-endian.
fn after_fragments(mut body: &[u8]) -> Option<&[u8]> {
    while let Some(item) = body.strip_prefix(b"\xfe\xff\0\xe0") {
        let (length, rest) = item.split_first_chunk()?;
        body = rest.get(u32::from_le_bytes(*length) as usize..)?;
    }
    body.strip_prefix(b"\xfe\xff\xdd\xe0")?.get(4..)
}

struct Element<'f> {
    tag: (u16, u16),
    length: usize,
    /// Empty for a sequence or an item, whose elements follow like any others.
    value: &'f [u8],
    /// `None` after pixels that reach the end of what has been read.
    rest: Option<&'f [u8]>,
}

impl<'f> Element<'f> {
    fn read(bytes: &'f [u8], is_big_endian: bool) -> Option<Self> {
        let number = |at: usize, width: usize| {
            let field = bytes.get(at..at + width)?.iter();
            let shift = |sum, &byte| sum << 8 | usize::from(byte);
            Some(if is_big_endian { field.fold(0, shift) } else { field.rev().fold(0, shift) })
        };
        let (tag, form) = ((number(0, 2)? as u16, number(2, 2)? as u16), bytes.get(4..6)?);
        // Files often state a wrong transfer syntax, so each element is checked for an explicit VR.
        let (length, head) = match tag.0 != ITEMS && form.iter().all(u8::is_ascii_uppercase) {
            true if LONG.contains(&form) => (number(8, 4)?, 12),
            true => (number(6, 2)?, 8),
            false => (number(4, 4)?, 8),
        };
        let body = &bytes[head..];
        let holds_items =
            body.starts_with(if is_big_endian { b"\xff\xfe\xe0\0" } else { b"\xfe\xff\0\xe0" });
        let (value, rest) = match tag.0 {
            PIXELS => (&[][..], after_pixels(body, length)),
            _ if tag.0 == ITEMS || length == OPEN_ENDED || holds_items => (&[][..], Some(body)),
            _ => (body.get(..length)?, body.get(length..)),
        };
        Some(Self { tag, length, value, rest })
    }
}
