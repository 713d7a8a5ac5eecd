//! The places where a job can say `--data-class`.

/// The variable in which Slurm puts the option's value, in the client and in the request.
pub const CLASS_OPTION_VARIABLE: &str = "_SLURM_SPANK_OPTION_sguard_data_class";

/// The variable that a user can set in place of the option.
pub const CLASS_VARIABLE: &str = "SBATCH_DATA_CLASS";

/// How much of a script is searched. That is far more than its options take.
const LONGEST_HEADER: usize = 64 << 10;

/// The option's value in the `#SBATCH` or `#SCRON` lines at the top of a script. scrontab drops the
/// option and slurmrestd ignores these lines, so without this their jobs would lose their class.
pub fn in_script(script: &[u8]) -> Option<String> {
    let lines = script[..script.len().min(LONGEST_HEADER)].split(|&byte| byte == b'\n');
    let is_header = |line: &&[u8]| line.is_empty() || line.starts_with(b"#");
    let header = lines.map(<[u8]>::trim_ascii).take_while(is_header);
    let options =
        header.filter_map(|line| line.strip_prefix(b"#SBATCH").or(line.strip_prefix(b"#SCRON")));
    options.filter_map(|line| in_options(&String::from_utf8_lossy(line))).last()
}

fn in_options(line: &str) -> Option<String> {
    // sbatch refuses an unmatched quote, but slurmrestd does not, so it must not hide the option.
    let unquoted = || line.split_whitespace().map(String::from).collect();
    let words = shlex::split(line).unwrap_or_else(unquoted);
    let mut words = words.iter().map(String::as_str);
    let mut found = None;
    while let Some(word) = words.next() {
        let (name, value) =
            word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        // Slurm accepts any unambiguous abbreviation of an option.
        if name.len() >= "--da".len() && "--data-class".starts_with(name) {
            found = Some(value.or_else(|| words.next()).unwrap_or_default());
        }
    }
    found.map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_options_at_the_top_of_a_script_count() {
        for (script, class) in [
            ("#!/bin/sh\r\n\r\n#SBATCH -n 2 --data-class=phi # why\r\ntrue", Some("phi")),
            ("#SCRON --data-class=a\n #SCRON --data 'b'", Some("b")),
            ("#SBATCH --data-class", Some("")),
            ("##SBATCH --data-class=phi\n#SBATCH -n 2 # --data-class=phi", None),
            ("#!/bin/sh\ncat <<END\n#SBATCH --data-class=phi", None),
            ("#SBATCH -J \"run #3\" --data-class=\"phi\" # it's why", Some("phi")),
            ("#SBATCH -J it's --data-class=phi", Some("phi")),
            ("#SBATCH --comment='python train.py --data imagenet'", None),
            ("#SBATCH --deadline=now --comment=--data-class=phi", None),
        ] {
            assert_eq!(in_script(script.as_bytes()).as_deref(), class, "{script}");
        }
    }
}
