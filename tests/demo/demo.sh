#!/bin/bash
# A tour of sguard, for `make demo` to run on the sandbox's controller.
# It stops with an error as soon as a command does not do what the text says.
set -euo pipefail
[[ -d /.sandbox ]] || { echo "This edits the policy, so it runs only in the sandbox: make demo" >&2; exit 2; }

bold='' plain=''
if [[ -t 1 ]]; then bold=$'\e[1m' plain=$'\e[0m'; fi
say() { printf '\n%s# %s%s\n' "$bold" "$1" "$plain"; }

# show STATUS TEXT COMMAND: types COMMAND on a terminal. It must exit with STATUS and print TEXT.
show() {
    local output status=0
    printf '$ %s\n' "$3"
    output=$(SHELL=/bin/bash TERM=dumb script -qec "$3" /dev/null </dev/null | tr -d '\r') || status=$?
    [[ -z $output ]] || printf '%s\n' "$output"
    if [[ $status != "$1" || $output != *"$2"* ]]; then
        echo "demo: expected status $1 and \"$2\", got status $status" >&2
        exit 1
    fi
}

await() {
    local deadline=$((SECONDS + 120))
    until bash -c "$1" &>/dev/null; do
        ((SECONDS < deadline)) || { echo "demo: gave up waiting for: $1" >&2; exit 1; }
        sleep 0.2
    done
}

# run_job ID MARKER
run_job() {
    show 0 "job $1" "runuser -u clinician -- sbatch patient-job.sh $2"
    await "squeue --states=COMPLETED --noheader --job=$1 | grep ."
    show 0 "on secure1, in partition secure" "cat /vault/trial/slurm-$1.out"
}

# search STATUS COUNT MARKER
search() {
    show "$1" "$2" "sguard-sandbox on secure1 -- grep -ac $3 /var/lib/sandbox/scratch.img"
    show "$1" "$3 is in the memory" "sguard-sandbox on secure1 -- gpu-marker find $3"
}

say "A real Slurm cluster. Its policy keeps class phi to group clinical and partition secure."
show 0 idle "sinfo"

say "A student may not use the class, and a clinician may not use it on the open nodes."
show 1 "--data-class=public" "runuser -u student -- sbatch --data-class=phi --wrap=true"
show 1 "--partition=secure" "runuser -u clinician -- sbatch --data-class=phi --partition=open --wrap=true"

say "With no partition named the job goes to secure. It leaves a marker in scratch and in GPU memory."
show 0 phi "grep SBATCH patient-job.sh"
run_job 1 PATIENT-0001

say "Afterwards the marker is in neither the raw bytes of the scratch disk nor the (simulated) GPU."
search 1 0 PATIENT-0001
await "sguard audit show --job 1 | grep -w wipe"
show 0 "scratch key destroyed" "sguard audit show --job 1"

say "The kernel holds the job to its class. What it copies home stays in the store, and it reaches no other host."
phi="runuser -u clinician -- srun --data-class=phi"
show 0 "is confined" "$phi sguard status"
show 0 "" "$phi cp /data/phi/slurm-1.out /home/clinician/"
show 0 "/vault/trial/sguard-home/clinician/slurm-1.out" "find /home /vault -path '*/clinician/slurm-1.out'"
show 1 "No route" "$phi bash -c 'cat /data/phi/slurm-1.out >/dev/tcp/login/8080'"
await "sguard audit show | grep -w deny"
show 0 "10.88.0.2:8080" "sguard audit show | grep -w deny"

say "Outside entitled jobs the store is empty: on the login host, and in the same user's ordinary job."
login="sguard-sandbox on login -- runuser"
show 1 "No such file" "$login -u student -- cat /data/phi/slurm-1.out"
show 1 "Permission denied" "$login -u clinician -- cat /vault/trial/slurm-1.out"
show 1 "No such file" "runuser -u clinician -- srun cat /data/phi/slurm-1.out"

say "If an admin opens it by mistake, its nodes take no job until one command has closed it again."
show 0 "" "chmod 755 /vault"
await "test \$(sinfo -hNR | wc -l) = 3"
show 0 "sguard store close trial" "sinfo -R --format='%N %E'"
show 0 "is closed" "sguard store close trial --login login"
await "test \$(sinfo -h --responding --states=idle --format=%t/%D) = idle/5"

say "The owner reads the job's output, and works in the store, on a small node that runs only such sessions."
show 0 PATIENT-0001 "$login -u clinician -- sguard logs 1"
show 0 shell1 "$login -u clinician -- sguard shell -- hostname"

say "srun shows the data on a terminal, and carries it into no file and no pipe."
show 0 PATIENT-0001 "$phi cat /data/phi/slurm-1.out"
show 1 "only on a terminal" "$phi cat /data/phi/slurm-1.out >/home/clinician/copy"
show 1 "only on a terminal" "$phi cat /data/phi/slurm-1.out | grep PATIENT"
show 1 "only on a terminal" "$phi -o /home/clinician/copy cat /data/phi/slurm-1.out"
show 1 "" "grep -r PATIENT /home"

say "A record number in a job's name is seen by its owner and by no other user."
show 0 "Submitted" "runuser -u clinician -- sbatch --hold --job-name=MRN-4711 patient-job.sh"
job=$(squeue --noheader --name=MRN-4711 --format=%i)
show 0 MRN-4711 "runuser -u clinician -- squeue"
show 1 "" "runuser -u student -- squeue | grep MRN"
show 1 "Invalid job id" "runuser -u student -- scontrol show job $job"

say "Nor can a job publish a file in a job's comment."
show 1 "" "$phi bash -c 'scontrol update JobId=$job Comment=\"\$(cat /data/phi/slurm-1.out)\"'"
show 1 "" "scontrol show job $job | grep PATIENT"
await "sguard audit show --event modify | grep -w refused"
show 0 "may set no text" "sguard audit show --event modify"
show 0 "" "scancel $job"

say "A result leaves by the approved way: the job asks, and a steward who is somebody else approves."
show 0 "is waiting for a steward" "$phi bash -c 'cd /data/phi; echo mean 4.2 >mean.txt; sguard data export mean.txt --reason paper'"
id=$(basename /vault/trial/.sguard-exports/*.request .request)
show 0 "is released" "runuser -u steward -- sudo sguard data export approve $id"
show 0 "mean 4.2" "cat /home/clinician/sguard-export-$id/mean.txt"

say "An admin gives the student the class for an hour. No job of theirs may outlast that."
show 0 "until" "runuser -u manager -- sudo sguard grant student phi --for 1h --reason 'covers the night'"
show 0 "secure" "runuser -u student -- srun --data-class=phi hostname"
show 1 "ends before the job would" "runuser -u student -- srun --data-class=phi --time=2:00:00 hostname"

say "With encryption and wipe off, the marker is in both disk and GPU."
show 0 "" "sed -i '/^sensitive/a scratch = \"plain\"\\ngpu_wipe = false' /etc/slurm/sguard.toml"
await "runuser -u clinician -- sbatch --test-only patient-job.sh;
       sguard audit show --json --event submit | tail -n 1 | grep admitted | grep $(sha256sum </etc/slurm/sguard.toml | cut -c -64)"
job=$(scontrol show config | sed -n 's/^NEXT_JOB_ID *= //p')
run_job "$job" PATIENT-0002
search 0 1 PATIENT-0002

say "One GPU overheats, another has an uncorrectable memory error. Their nodes drain."
show 0 "" "sguard-sandbox inject secure1 hot"
show 0 "" "sguard-sandbox inject secure2 ecc"
await "test \$(sguard audit show --event drain | grep -c GPU) = 2"
show 0 "GPU0 hot" "sinfo -R"
show 1 "next: reset the GPU" "sguard status"

say "An auditor gets a report, and a signed certificate of the first job's wipe."
show 0 "0 exceptions" "sguard report --from $(date -ud yesterday +%F) --to $(date -u +%F) --output /tmp/report.html"
show 0 "Cryptographic erase" "sguard certificate 1 --output /tmp/job-1.json"

say "All of it comes from the audit log, which verifies until one byte is changed."
show 0 "verifies" "sguard audit verify"
show 0 "" "sed -i '3s/clinician/clinicion/' /var/log/sguard/secure1/*.jsonl"
show 1 "secure1: record 3 was changed" "sguard audit verify"
