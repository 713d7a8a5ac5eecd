-- The example policy's checks, as a site would write them. The group's members are a table here,
-- which spares Lua the look-up, and a line in slurmctld's log stands for the audit record.
local classes = {
    public = { partition = "open" },
    phi = { partition = "secure", members = { [20001] = true }, max_minutes = 2880, sensitive = true },
}
local class_of_account = { trial42 = "phi" }

local function refuse(job, why)
    slurm.log_info("refused: uid %d: %s", job.user_id, why)
    slurm.log_user("job refused: %s", why)
    return slurm.ESLURM_ACCESS_DENIED
end

function slurm_job_submit(job, partitions, submit_uid)
    local asked
    for _, entry in pairs(job.spank_job_env or {}) do
        asked = entry:lower():match("^_slurm_spank_option_sguard_data_class=(.*)") or asked
    end
    local of_account = job.account and class_of_account[job.account:lower()]
    if asked and of_account and asked ~= of_account then return refuse(job, "the account has another class") end
    local name = of_account or asked or "public"
    local class = classes[name]
    if not class then return refuse(job, "no such class") end
    if class.members and not class.members[job.user_id] then return refuse(job, "not a member") end

    job.partition = job.partition or class.partition
    for partition in job.partition:gmatch("[^,]+") do
        if partition ~= class.partition then return refuse(job, "wrong partition") end
    end
    if class.max_minutes then
        if job.time_limit == slurm.NO_VAL then job.time_limit = class.max_minutes end
        if job.time_limit > class.max_minutes then return refuse(job, "too long") end
    end
    if class.sensitive then
        local output = job.std_out or "slurm-%j.out"
        if output:sub(1, 1) ~= "/" then output = job.work_dir .. "/" .. output end
        if output:sub(1, 10) ~= "/data/phi/" then return refuse(job, "output outside the store") end
        job.shared = 0
        job.mail_type = 0
    end
    job.admin_comment = "data-class=" .. name
    slurm.log_info("admitted: uid %d as %s on %s", job.user_id, name, job.partition)
    return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, modify_uid)
    return slurm.SUCCESS
end
