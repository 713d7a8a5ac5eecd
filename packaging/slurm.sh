# shellcheck shell=bash disable=SC2034
# What the other scripts need to know of the Slurm under SLURM_PREFIX.

slurm_prefix=${SLURM_PREFIX:-/usr}
slurm_number=$(sed -n 's/^#define SLURM_VERSION_NUMBER *//p' "${SLURM_INCLUDE:-$slurm_prefix/include}"/slurm/slurm*.h)
printf -v slurm_release %d.%02d $((slurm_number >> 16)) $((slurm_number >> 8 & 255))
slurm_micro=$((slurm_number & 255))
slurm_version=$slurm_release.$slurm_micro

plugin_dir=${PLUGIN_DIR:-}
for file in "$slurm_prefix"/{lib/*/slurm-wlm,lib*/slurm}/auth_munge.so; do
    [[ $plugin_dir || ! -e $file ]] || plugin_dir=${file%/*}
done
[[ $plugin_dir ]] || { echo "sguard: $slurm_prefix has no plugins of Slurm's; set SLURM_PREFIX or PLUGIN_DIR" >&2; exit 1; }
namespace_kind=job_container
((slurm_number < (25 << 16 | 11 << 8))) || namespace_kind=namespace
