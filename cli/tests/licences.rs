//! The plugins load into Slurm, which is GPL-2.0-or-later, so every dependency has to be fit for the GPL.

use std::process::Command;

use serde_json::Value;
use spdx::{Expression, Licensee, ParseMode};

/// Apache-2.0 goes with version 3 of the GPL, and the others with version 2 as well.
const ACCEPTED: [&str; 6] = ["MIT", "Apache-2.0", "BSD-3-Clause", "ISC", "Unicode-3.0", "Zlib"];

fn is_accepted(expression: &str) -> bool {
    // Older crates write "MIT/Apache-2.0".
    let mode = ParseMode { allow_slash_as_or_operator: true, ..ParseMode::STRICT };
    let accepted = ACCEPTED.map(|name| Licensee::parse(name).unwrap());
    Expression::parse_mode(expression, mode).is_ok_and(|expression| {
        expression.evaluate(|needed| accepted.iter().any(|it| it.satisfies(needed)))
    })
}

fn cargo(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_dependency_can_be_had_under_an_accepted_licence() {
    let version = cargo(&["-vV"]);
    let host = version.lines().find_map(|line| line.strip_prefix("host: ")).unwrap();
    let shown = cargo(&[
        "metadata",
        "--format-version=1",
        "--locked",
        "--offline",
        "--filter-platform",
        host,
    ]);
    let metadata: Value = serde_json::from_str(&shown).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    assert!(packages.iter().any(|it| it["name"] == "ring"), "no dependencies are listed");

    let refused = packages.iter().filter(|it| !it["license"].as_str().is_some_and(is_accepted));
    let refused = Vec::from_iter(refused.map(|it| format!("{}: {}", it["name"], it["license"])));
    assert!(refused.is_empty(), "not to be had under {ACCEPTED:?}:\n{}", refused.join("\n"));
}

#[test]
fn one_side_of_an_or_is_enough_and_every_other_term_counts() {
    for good in ["SSPL-1.0 OR MIT", "Unlicense/MIT", "(MIT OR CDDL-1.0) AND ISC"] {
        assert!(is_accepted(good), "{good}");
    }
    for bad in [
        "SSPL-1.0",
        "MIT AND OpenSSL",
        "(MIT OR ISC) AND CDDL-1.0",
        "Apache-2.0 WITH LLVM-exception",
        "LicenseRef-our-own",
        "free for all",
        "",
    ] {
        assert!(!is_accepted(bad), "{bad}");
    }
}
