/* A job_submit plugin that loses the smallest possible allocation at each request. */

#include <stdint.h>
#include <stdlib.h>

#include <slurm/slurm.h>

const char plugin_name[] = "leaking";
const char plugin_type[] = "job_submit/leaking";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

/* Without this, the compiler would drop the calls. */
static void *volatile last;

int job_submit(void *job, uint32_t uid, char **message)
{
    last = malloc(1);
    return 0;
}

int job_modify(void *change, void *job, uint32_t uid)
{
    last = malloc(1);
    return 0;
}
