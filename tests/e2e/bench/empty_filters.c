/* A SPANK plugin that puts each task behind a seccomp filter and a BPF program for its outgoing
 * packets. Both allow everything in the fewest instructions, so what they cost is the kernel's own. */

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <slurm/spank.h>

SPANK_PLUGIN(filters, 1)

static int filter_system_calls(void)
{
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct sock_fprog program = { 1, &allow };

    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &program);
}

/* The top of this sandbox host's own tree of version 2. */
static int open_cgroup(void)
{
    int beside_v1 = open("/sys/fs/cgroup/unified", O_RDONLY | O_CLOEXEC);

    return beside_v1 >= 0 ? beside_v1 : open("/sys/fs/cgroup", O_RDONLY | O_CLOEXEC);
}

/* A later task's program replaces this one. */
static int filter_packets(void)
{
    struct bpf_insn pass[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1 },
                               { .code = BPF_JMP | BPF_EXIT } };
    union bpf_attr load, attach;

    memset(&load, 0, sizeof(load));
    load.prog_type = BPF_PROG_TYPE_CGROUP_SKB;
    load.insn_cnt = 2;
    load.insns = (uintptr_t)pass;
    load.license = (uintptr_t)"";

    memset(&attach, 0, sizeof(attach));
    attach.target_fd = open_cgroup();
    attach.attach_bpf_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
    attach.attach_type = BPF_CGROUP_INET_EGRESS;
    return syscall(SYS_bpf, BPF_PROG_ATTACH, &attach, sizeof(attach));
}

/* An error fails the task, so no figure is taken without the filters. */
int slurm_spank_task_init_privileged(spank_t spank, int count, char **arguments)
{
    return filter_packets() == 0 && filter_system_calls() == 0 ? 0 : -1;
}
