/* A SPANK plugin that offers --data-class and does nothing. What it costs is Slurm's own cost. */

#include <stddef.h>
#include <stdint.h>

#include <slurm/spank.h>

SPANK_PLUGIN(empty, 1)

static struct spank_option option = { "data-class", "CLASS", "Ignored", 1, 0, NULL };

int slurm_spank_init(spank_t spank, int count, char **arguments)
{
    spank_option_register(spank, &option);
    return 0;
}
