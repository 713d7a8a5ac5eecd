//! The lasting home that a confined job has in place of the real one.

use sguard_e2e::{Cluster, PHI, with_studies};

const LASTING: &str = "/vault/trial/sguard-home/clinician";

#[test]
fn a_job_from_the_home_directory_runs_and_all_that_it_writes_stays_in_the_store() {
    let cluster = Cluster::start();
    cluster.admin("echo MARKER >/vault/trial/record; chmod 755 /vault/trial");
    let prepare = r#"cd; mkdir -p project/{logs,results,.aws} other .ssh .conda env/conda-meta; echo key | tee project/.aws/id >.ssh/id
        echo /envs/a >.conda/environments.txt; head -c 20M /dev/zero >project/large; cd project
        echo old | tee results/table code >gone; touch logs/{1..2500}
        printf '%s\n' '#!/bin/bash -e' '#SBATCH -o logs/%j.out' 'cd $SLURM_SUBMIT_DIR; cat code ~/.ssh/id' \
            'for file in new results/table ~/other/new ~/.conda/environments.txt; do cat /data/phi/record >>$file; done' >train.sh
        sbatch --data-class=phi train.sh 2>&1"#;
    assert_eq!(cluster.user("clinician", prepare).succeeds(), "Submitted batch job 1");
    assert_eq!(cluster.finish(1), "COMPLETED");
    assert_eq!(cluster.user("clinician", "sguard logs 1").succeeds(), "old\nkey");
    assert_eq!(cluster.on("controller", "grep -rl MARKER /home").status, 1);
    let in_store = cluster.admin(&format!("cd {LASTING}; grep -rl 'MARKER\\|key' --exclude-dir=logs . | sort | xargs; stat -c %F project/large env"));
    // The key was not copied, and neither were a large file and an environment.
    let written = "./.conda/environments.txt ./other/new ./project/new ./project/results/table";
    assert_eq!(in_store, format!("{written}\nsymbolic link\nsymbolic link"));

    // A manifest is for the store's data, and the home's files and links do not disturb it.
    cluster.sudo("steward", "data ingest /data/phi --store trial --origin site").succeeds();
    cluster.sudo("steward", "data verify trial --strict").succeeds();

    // The next job sees the changes of both sides.
    let edit = "cd ~/project; echo newer | tee code results/table added; rm gone; rm -r logs; mkdir ~/late";
    cluster.user("clinician", edit).succeeds();
    let look =
        "cd ~/project; cat code added results/table new; ls . logs | xargs; touch ~/late/new";
    let seen = cluster.srun("clinician", &format!("{PHI} -w secure2"), look);
    assert!(seen.stderr.contains("in your real home: ~/project/results/table;"), "{seen:#?}");
    assert_eq!(
        seen.succeeds(),
        "newer\nnewer\nold\nMARKER\nMARKER\n.: added code large logs new results train.sh logs: 1.out"
    );
}

#[test]
fn no_job_runs_outdated_code_without_a_word() {
    let cluster = Cluster::start();
    let user = |script: &str| cluster.user("clinician", &format!("cd; {script}"));
    let job = |script: &str| cluster.srun("clinician", &format!("{PHI} -D ~"), script);
    user("mkdir -p data/a/b; echo old >data/a/b/c; echo 'echo 1' >run").succeeds();
    job("! ./run").succeeds();
    user("chmod +x run; mv data .moved; ln -s .moved data").succeeds();
    assert_eq!(job("./run; cat data/a/b/c").succeeds(), "1\nold");

    // The list of copies is from before the last update, as after a prolog that was killed.
    let list = format!("{LASTING}/.sguard/copies.json");
    cluster.admin(&format!("cp {list} /tmp/list"));
    user("echo 'echo 2' >run").succeeds();
    assert_eq!(job("./run").succeeds(), "2");
    cluster.admin(&format!("cat /tmp/list >{list}"));
    job("true").succeeds();
    user("echo 'echo 3' >run").succeeds();
    let edited = job("./run; echo 'echo 4' >run");
    assert_eq!((edited.stderr.clone(), edited.succeeds()), (String::new(), "3".into()));

    user("echo 'echo 5' >run").succeeds();
    let batch = cluster.submit("clinician", &format!("{PHI} -o /data/phi/out --wrap='~/run'"));
    cluster.finish(batch);
    let output = cluster.admin("cat /vault/trial/out");
    assert!(output.contains("hide newer ones") && output.ends_with("\n4"), "{output}");

    // Each such file is named, be it hidden, or replaced by one with an older date.
    user("echo 1 | tee .env moved .bash_history; touch -d yesterday older").succeeds();
    job("sed -i s/1/2/ .env moved .bash_history").succeeds();
    user("sleep 0.05; echo 3 | tee .env .bash_history; mv older moved").succeeds();
    let warned = job("true").stderr;
    assert!(warned.contains("home: ~/.env, ~/moved, ~/run;"), "{warned}");
}

#[test]
fn an_open_session_finds_an_edit_on_the_login_host_at_its_next_command_or_sbatch() {
    let cluster = Cluster::with_shell_node(&[], "");
    let user = |script: &str| cluster.user("clinician", &format!("cd; {script}")).succeeds();
    let edit_meanwhile = |session: &str| {
        user("printf '#!/bin/sh\\necho OLD\\n' >run");
        std::thread::scope(|scope| {
            let shown = scope.spawn(|| user(session));
            cluster.until("test -e /vault/trial/up");
            user("sed -i s/OLD/NEW/ run");
            cluster.admin("rm /vault/trial/up");
            shown.join().unwrap()
        })
    };
    let wait = "touch /data/phi/up; while test -e /data/phi/up; do sleep 0.1; done";
    let submit = format!(
        "{wait}; sh run; sbatch -Q -o out run; until test -s out; do sleep 0.1; done; cat out"
    );
    assert_eq!(edit_meanwhile(&format!("sguard shell -- bash -c '{submit}'")), "OLD\nNEW");
    let typed =
        format!("printf '%s\\n' '{wait}' 'sh run' exit | script -qec 'sguard shell' /dev/null");
    let shown = edit_meanwhile(&typed);
    assert!(shown.contains("NEW") && !shown.contains("OLD"), "{shown}");
}

#[test]
fn a_project_can_write_its_hidden_files_and_its_small_directories_beside_large_ones() {
    let cluster = Cluster::start();
    let prepare =
        "mkdir -p ~/project/{.snakemake,a,b,c,small}; cd ~/project; touch {a,b,c}/{1..1900}
        echo '[abc]' >.gitignore; echo old >.snakemake/state
        git init -q; git add .; git -c user.name=x -c user.email=x commit -qm x";
    let job = "git status --short; echo new >.snakemake/state; touch small/new; git status --short";
    let shown = cluster.user("clinician", &format!("{prepare}; srun {PHI} bash -ec '{job}' 2>&1"));
    assert_eq!(shown.succeeds().trim(), "M .snakemake/state\n?? small/");
}

#[test]
fn what_a_job_deletes_stays_deleted_and_links_and_old_logs_can_be_written() {
    let cluster = Cluster::start();
    let user = |script: &str| cluster.user("clinician", &format!("cd; {script}")).succeeds();
    let job = |script: &str| cluster.srun("clinician", &format!("{PHI} -D ~"), script).succeeds();
    user(
        "mkdir queue results old v1; echo 1 | tee queue/{a,b} results/t old/x .hidden .log; ln -s v1 now",
    );
    job(
        "mv queue/a done; rm -r queue/b results old .hidden; mkdir results; echo 2 | tee results/u now/w",
    );
    let look = "find queue results old .hidden v1 -type f,l 2>/dev/null | sort | xargs";
    assert_eq!(job(look), "results/u v1/w");
    user("echo 3 >queue/b; touch old/y; mv results/t t; mv t results/t2");
    assert_eq!(job(look), "old/y queue/b results/t2 results/u v1/w");
    job("rm -r queue");
    assert_eq!(user(&format!("cd queue; srun {PHI} ls")), "a\nb");

    let submit = |options| {
        user(&format!("sbatch --parsable {PHI} -o .log {options} --wrap='echo new; exit 3'"))
    };
    let (ran, cancelled) = (submit(""), submit("--hold"));
    cluster.finish(ran.parse().unwrap());
    cluster.cancel(cancelled.parse().unwrap());
    let shown = user(&format!("sguard logs {ran} 2>&1; sguard logs {cancelled} 2>&1"));
    assert_eq!(shown.matches("new").count(), 1, "{shown}");
    assert!(shown.contains("ended as FAILED") && shown.contains("ended as CANCELLED"), "{shown}");
}

#[test]
fn no_link_or_directory_that_a_user_has_planted_takes_the_home_elsewhere() {
    let cluster = Cluster::start();
    cluster.open_studies(&with_studies(""));
    cluster.user("clinician", "mkdir ~/code; echo a >~/code/a").succeeds();
    // The prolog's own process is outside the view, and /proc/self leads there.
    let plant = "rm -r ~/code ~/.sguard; ln -s /proc/self/root/data/finance ~/code; ln -s /proc/self/root/data/finance ~/.sguard
        mkdir /data/phi/mine; mv /data/phi/sguard-home /data/phi/moved; mkdir -pm 777 /data/phi/sguard-home/student";
    cluster.srun("clinician", PHI, plant).succeeds();
    let shown = cluster.srun("student", PHI, "sguard status; ! touch ~/new").succeeds();
    assert!(
        shown.contains("your home directory, as") && shown.contains("it is not yours"),
        "{shown}"
    );
    cluster.admin("cd /vault/trial; rm -r sguard-home; mv moved sguard-home");
    let shown = cluster.srun("clinician", PHI, "sguard status").succeeds();
    assert!(shown.contains("your home is not up to date"), "{shown}");
    cluster.admin(&format!("rm {LASTING}/.sguard"));
    cluster.srun("clinician", PHI, "true").succeeds();
    assert_eq!(cluster.admin("ls -A /data/finance"), "");

    // Each study has a home of its own, and no other user enters it.
    for study in ["heart", "lung"] {
        cluster
            .srun("clinician", &format!("{PHI} -A {study}"), &format!("echo {study} >>~/notes"))
            .succeeds();
    }
    assert_eq!(cluster.admin("cat /vault/*/sguard-home/clinician/notes"), "heart\nlung");
    cluster
        .srun("student", &format!("{PHI} -A heart"), "cat /data/heart/sguard-home/clinician/notes")
        .fails_with(&["Permission denied"]);
}
