//! What the scan finds, and what it leaves alone.

use std::io::{self, Read, Write};

use flate2::write::GzEncoder;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sguard_data::FilePath;
use sguard_data::scan::{Scanned, Scanner};

fn scanner() -> Scanner {
    Scanner::new(&[("mrn".into(), r"^MRN-\d{6}$".into())].into()).unwrap()
}

fn kinds(scanned: &Scanned) -> String {
    Vec::from_iter(scanned.findings.iter().map(|it| format!("{} {}", it.count, it.kind))).join(", ")
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(plain).unwrap();
    packer.finish().unwrap()
}

#[test]
fn numbers_are_found_as_people_write_them() {
    let mut scanner = scanner();
    for (text, expected) in [
        ("123-45-6789", "1 ssn"),
        ("a,123-45-6789,123-45-6780.\r\n", "2 ssn"),
        ("SSN123-45-6789 id_123-45-6789.csv No.123-45-6789", "3 ssn"),
        ("\"ssn\": \"123456789\", SSN 123 45 6789", "2 ssn"),
        ("4111111111111111;5555 5555 5555 4444 12/28;6011-1111-1111-1117", "3 card"),
        ("378282246310005, 3782 822463 10005, 3056 930902 5904, 2223003122003222", "4 card"),
        ("2024 4111 1111 1111 1111", "1 card"),
        ("Social Security Number: 123 45 6789, {\"ssn_no\" : \"123456789\"}", "2 ssn"),
        ("Name,SSN\r\nDoe,123456789\r\nRoe,\"123456780\"\r\nPoe,123-45-6789,1234567890", "3 ssn"),
        ("ssn\n123456789\n123456780.0\n", "2 ssn"),
        ("{\"ssn\":\"123456789\"}\n{\"ssn\":\"123456780\"}", "2 ssn"),
        ("4111111111111111.0,\"card:\\n4111111111111111\"", "2 card"),
        ("a\nSSN:\n123456789 [SSN] 123456789 ssn=[123456789] SSN:\u{a0}123456789", "4 ssn"),
        ("id,kind,ssn\nx, 123456789\n| x | 123 45 6789 |\n1,ssn,123456789", "3 ssn"),
        ("\u{feff}MRN-123456", "1 pattern.mrn"),
        ("x\r\nMRN-123456\r\nMRN-123456 ", "1 pattern.mrn"),
    ] {
        assert_eq!(kinds(&scanner.content(text.as_bytes())), expected, "{text}");
    }
}

#[test]
fn other_numbers_are_left_alone() {
    let mut scanner = scanner();
    for text in [
        "000-12-3456 666-12-3456 900-12-3456 123-00-4567 123-45-0000 123456789",
        "1123-45-6789 123-45-67890 1-123-45-6789 123-45-6789-0 2024-01-15 555-123-4567",
        "4111111111111112 1111111111111117 41111111111111111 411111111111116",
        "0.4111111111111111 4111111111111111.5 a4111111111111111 4111111111111111f",
        "4111111111111111.05 4111111111111111.0e9 businessNumber=123456789",
        "className,id\nx,123456789",
        "12345678-4111-1111-1111-111123456789",
    ] {
        assert!(scanner.content(text.as_bytes()).is_clean(), "{text}");
    }
}

#[test]
fn a_name_is_shown_without_its_identifiers() {
    let masked = scanner().masked(&FilePath::of("/a/MRN-123456/123-45-6789\n.txt"));
    assert_eq!(masked.to_string(), r"/a/**********/***********\n.txt");
    let masked = scanner().masked(&FilePath::of("2024-01-15-123-45-6789-1/a.4111111111111111.001"));
    assert_eq!(masked.to_string(), "2024-01-15-***********-1/a.****************.001");
    let uid = FilePath::of("1.2.840.4111111111111111.dcm");
    assert_eq!(scanner().masked(&uid), uid);
}

#[test]
fn it_says_what_it_cannot_see_into() {
    let mut scanner = scanner();
    let mut see = |bytes: &[u8]| {
        let scanned = scanner.content(bytes);
        (kinds(&scanned), scanned.not_understood, scanned.unread.is_some())
    };
    let packed = gzip(b"123-45-6789\n");
    assert_eq!(see(&packed.repeat(2)), ("2 ssn".into(), None, false));
    assert_eq!(see(&packed[..packed.len() - 4]), ("1 ssn".into(), None, true));
    assert_eq!(see(&gzip(&gzip(b"a"))).1, Some("gzip within gzip"));
    assert_eq!(see(b"\0 123-45-6789"), ("1 ssn".into(), Some("binary data"), false));
    let wide = Vec::from_iter("\u{feff}é 123-45-6789".encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(see(&wide), ("1 ssn".into(), None, false));
    assert!(see(&[&wide[..], b"123-45-6789\n"].concat()).1.is_some());
    assert_eq!(see(&wide[2..]).1, Some("binary data"));
    assert_eq!(see(b"%PDF-1.7").1, Some("PDF"));
    assert_eq!(see(b"caf\xe9"), (String::new(), None, false));
    // A harmless start does not vouch for what follows.
    assert_eq!(see(&[b"text\n".repeat(300_000), packed].concat()).1, Some("binary data"));
}

#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Implicit,
    Explicit,
    BigEndian,
}

/// A length of `None` is the value's own.
fn element(
    syntax: Syntax,
    tag: (u16, u16),
    form: &str,
    length: Option<u32>,
    value: &[u8],
) -> Vec<u8> {
    let number = |value: u32, width: usize| match syntax {
        Syntax::BigEndian => value.to_be_bytes()[4 - width..].to_vec(),
        _ => value.to_le_bytes()[..width].to_vec(),
    };
    let length = length.unwrap_or(value.len() as u32);
    let head = match form {
        _ if syntax == Syntax::Implicit || form.is_empty() => number(length, 4),
        "SQ" | "OW" => [form.as_bytes(), &[0, 0], &number(length, 4)].concat(),
        _ => [form.as_bytes(), &number(length, 2)].concat(),
    };
    [number(tag.0.into(), 2), number(tag.1.into(), 2), head, value.to_vec()].concat()
}

fn dicom(syntax: Syntax, name: &[u8]) -> Vec<u8> {
    let uid =
        ["1.2.840.10008.1.2\0", "1.2.840.10008.1.2.1\0", "1.2.840.10008.1.2.2\0"][syntax as usize];
    let item = |content: Vec<u8>| element(syntax, (0xfffe, 0xe000), "", None, &content);
    let parts = [
        [&[0; 128][..], b"DICM"].concat(),
        element(Syntax::Explicit, (2, 0x10), "UI", None, uid.as_bytes()),
        element(syntax, (8, 0x16), "UI", None, b"1.22"),
        element(
            syntax,
            (8, 0x1140),
            "SQ",
            Some(u32::MAX),
            &item(element(syntax, (8, 0x1150), "UI", None, b"1.22")),
        ),
        element(syntax, (0xfffe, 0xe0dd), "", None, b""),
        element(syntax, (0x10, 0x10), "PN", None, name),
        element(syntax, (0x10, 0x30), "DA", None, b""),
        element(
            syntax,
            (0x10, 0x1002),
            "SQ",
            None,
            &item(element(syntax, (0x10, 0x20), "LO", None, name)),
        ),
        element(syntax, (0x7fe0, 0x10), "OW", None, &[7; 1 << 20]),
    ];
    parts.concat()
}

#[test]
fn dicom_s_patient_fields_count_if_they_have_a_value() {
    let mut scanner = scanner();
    for syntax in [Syntax::Implicit, Syntax::Explicit, Syntax::BigEndian] {
        let file = dicom(syntax, b"Doe^Jane");
        for form in [&file[..], &gzip(&file), &file[132..]] {
            let scanned = scanner.content(form);
            assert_eq!(
                (kinds(&scanned), scanned.not_understood),
                ("1 dicom.PatientName, 1 dicom.PatientID".into(), None)
            );
        }
        assert!(scanner.content(&dicom(syntax, b"^ ")[..]).is_clean());
        assert!(scanner.content(&file[..171]).not_understood.is_some());
    }
}

#[test]
fn a_thumbnail_does_not_hide_the_fields_after_it() {
    let part =
        |tag, form, length, value: &[u8]| element(Syntax::Explicit, tag, form, length, value);
    let (open, item, end) =
        (Some(u32::MAX), (0xfffe, 0xe000), part((0xfffe, 0xe0dd), "", None, b""));
    let pixels = |bytes| {
        part(
            (0x7fe0, 0x10),
            "OW",
            open,
            &[part(item, "", None, &vec![7; bytes]), end.clone()].concat(),
        )
    };
    for length in [None, open] {
        let scan = |thumbnail| {
            let mark = length.map(|_| part((0xfffe, 0xe00d), "", None, b"")).unwrap_or_default();
            let items = [part(item, "", length, &pixels(thumbnail)), mark, end.clone()].concat();
            let name = part((0x10, 0x10), "PN", None, b"Doe^Jane");
            let sequence = part((9, 0x1110), "SQ", open, &items);
            let file = [&[0; 128][..], b"DICM", &sequence, &name, &pixels(1 << 20)].concat();
            let scanned = scanner().content(&file[..]);
            (kinds(&scanned), scanned.not_understood.is_some())
        };
        assert_eq!(scan(100), ("1 dicom.PatientName".into(), false));
        assert_eq!(scan(1 << 20), (String::new(), true));
    }
}

/// Gives a few bytes at a time.
struct Trickle<'b>(&'b [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let room = buffer.len().min(70_001);
        self.0.read(&mut buffer[..room])
    }
}

#[test]
fn each_is_found_once_and_on_its_line_wherever_two_windows_meet() {
    let (mut scanner, text) = (
        scanner(),
        "\nSocial Security Number:     123456789 123-45-6789,4111111111111111\nMRN-123456\n1123-45-6789 ",
    );
    for seam in [508 << 10, 512 << 10] {
        for start in seam - text.len()..seam + 2 {
            let file = ["\n", &"x".repeat(start - 1), text, &"x".repeat(5000)].concat();
            let scanned = scanner.content(Trickle(file.as_bytes()));
            let mut found = Vec::from_iter(
                scanned.findings.iter().map(|it| (it.kind.as_str(), it.count, it.lines.clone())),
            );
            found.sort();
            assert_eq!(
                found,
                [("card", 1, vec![3]), ("pattern.mrn", 1, vec![4]), ("ssn", 2, vec![3])],
                "{start}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn damaged_dicom_does_not_crash_it(damage in proptest::collection::vec((132..300usize, any::<u8>()), 1..6), end in 132..320usize) {
        let mut file = dicom(Syntax::Explicit, b"Doe^Jane")[..320].to_vec();
        damage.into_iter().for_each(|(at, byte)| file[at] = byte);
        let scanned = Scanner::new(&Default::default()).unwrap().content(&file[..end]);
        prop_assert!(scanned.findings.iter().all(|it| it.kind.starts_with("dicom.")) && scanned.unread.is_none());
    }
}
