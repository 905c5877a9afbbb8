/* Stands in for libnvidia-ml. GPUs 0 and 1 are joined by two NVLinks and have each other's minor
 * number, GPU 2 has two MIG instances with a gap between them, and GPU 3 does not answer. */
#include <stdio.h>

enum { OK = 0, UNINITIALIZED = 1, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, NO_DRIVER = 9, LOST = 15 };

typedef struct { const char *name, *uuid; unsigned minor, bus, gi, ci; unsigned long cpus; } device;
typedef struct { char old_address[16]; unsigned numbers[5]; char address[32]; } pci;
typedef struct { unsigned engines[6], gpu_slices, compute_slices; unsigned long long mib; } size;

static device gpus[] = {
    {"Tesla V100-SXM2", "GPU-a", 1, 0x3b, 0, 0, 1},
    {"Tesla V100-SXM2", "GPU-b", 0, 0x5e, 0, 0, 2},
    {"NVIDIA A100-SXM4-40GB", "GPU-c", 2, 0xaf, 0, 0, 3},
};
static device migs[] = {
    {"NVIDIA A100-SXM4-40GB MIG 1g.5gb", "MIG-x", 0, 0, 7, 0, 0},
    {"", "MIG-y", 0, 0, 1, 1, 0},
};
static int started;

static int copy(char *to, unsigned room, const char *text) { snprintf(to, room, "%s", text); return OK; }
static int locate(const device *d, pci *to) {
    *to = (pci){0};
    snprintf(to->address, sizeof to->address, "00000000:%02X:00.0", d->bus);
    return OK;
}

int nvmlInit_v2(void) { started = DRIVER[0] != 0; return started ? OK : NO_DRIVER; }
int nvmlShutdown(void) { started = 0; return OK; }
const char *nvmlErrorString(int code) { return code == LOST ? "GPU is lost" : "Driver Not Loaded"; }
int nvmlSystemGetDriverVersion(char *to, unsigned room) { return copy(to, room, DRIVER); }
int nvmlDeviceGetCount_v2(unsigned *to) { *to = 4; return started ? OK : UNINITIALIZED; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device **to) {
    if (index > 2) return LOST;
    *to = &gpus[index];
    return OK;
}
int nvmlDeviceGetName(device *d, char *to, unsigned room) { return copy(to, room, d->name); }
int nvmlDeviceGetUUID(device *d, char *to, unsigned room) { return copy(to, room, d->uuid); }
int nvmlDeviceGetMinorNumber(device *d, unsigned *to) { *to = d->minor; return OK; }
int nvmlDeviceGetPciInfo_v3(device *d, pci *to) { return locate(d, to); }
int nvmlDeviceGetCpuAffinity(device *d, unsigned words, unsigned long *to) {
    for (unsigned word = 0; word < words; word++) to[word] = word ? 0 : d->cpus;
    return OK;
}
int nvmlDeviceGetNvLinkState(device *d, unsigned link, unsigned *up) {
    if (d == &gpus[2]) return UNSUPPORTED;
    *up = link < 2;
    return link < 6 ? OK : INVALID;
}
int nvmlDeviceGetNvLinkRemotePciInfo_v2(device *d, unsigned link, pci *to) {
    return link < 6 ? locate(&gpus[d == &gpus[0]], to) : INVALID;
}
int nvmlDeviceGetMigMode(device *d, unsigned *now, unsigned *pending) {
    if (d != &gpus[2]) return UNSUPPORTED;
    *now = *pending = 1;
    return OK;
}
int nvmlDeviceGetMaxMigDeviceCount(device *d, unsigned *to) { *to = d == &gpus[2] ? 7 : 0; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(device *d, unsigned index, device **to) {
    if (d != &gpus[2] || (index != 0 && index != 2)) return NOT_FOUND;
    *to = &migs[index / 2];
    return OK;
}
int nvmlDeviceGetGpuInstanceId(device *d, unsigned *to) { *to = d->gi; return OK; }
int nvmlDeviceGetComputeInstanceId(device *d, unsigned *to) { *to = d->ci; return OK; }
int nvmlDeviceGetAttributes_v2(device *d, size *to) {
    *to = d == &migs[0] ? (size){{0}, 1, 1, 4864} : (size){{0}, 3, 1, 20096};
    return OK;
}
