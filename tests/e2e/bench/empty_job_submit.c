/* A job_submit plugin that accepts every job unread. */

#include <stdint.h>

#include <slurm/slurm.h>

const char plugin_name[] = "empty";
const char plugin_type[] = "job_submit/empty";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

int job_submit(void *job, uint32_t uid, char **message)
{
    return 0;
}

int job_modify(void *change, void *job, uint32_t uid)
{
    return 0;
}
