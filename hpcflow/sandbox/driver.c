/* A pretend NVIDIA driver: libcuda, NVML and, with -DSMI, nvidia-smi. It describes cards, and computes nothing.
 *
 * FOLDER/NODE describes a node's cards, and FOLDER/../gpuN is the device file of card N.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, NO_DEVICE = 100, INVALID_DEVICE = 101, MOST_CARDS = 64, MEBIBYTES = 16384 };

static struct { int cards, major, minor, cuda; char driver[32], model[128]; } node;
static int allowed[MOST_CARDS], allowed_count, shown[MOST_CARDS], shown_count;

/* A card whose device file the job's cgroup denies is not there at all, as with the real driver. */
static void find_cards(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", FOLDER, getenv("HPCFLOW_PRETEND_GPUS") ? getenv("HPCFLOW_PRETEND_GPUS") : "-");
    FILE *file = fopen(path, "r");
    if (!file) return;
    if (fscanf(file, "%d %d.%d %d %31s %127[^\n]", &node.cards, &node.major, &node.minor, &node.cuda, node.driver, node.model) != 6)
        node.cards = 0;
    fclose(file);
    for (int card = 0; card < node.cards && card < MOST_CARDS; card++) {
        snprintf(path, sizeof path, "%s/../gpu%d", FOLDER, card);
        int device = open(path, O_RDONLY);
        if (device >= 0 || errno != EPERM) allowed[allowed_count++] = card;
        if (device >= 0) close(device);
    }
}

int cuInit(unsigned flags) {
    static int started;
    if (!started) {
        started = 1;
        find_cards();
        const char *rest = getenv("CUDA_VISIBLE_DEVICES");
        if (!rest) memcpy(shown, allowed, sizeof shown), shown_count = allowed_count;
        for (int index, length; rest && shown_count < MOST_CARDS && sscanf(rest, "%d%n", &index, &length) == 1;) {
            if (index < 0 || index >= allowed_count) break;
            shown[shown_count++] = allowed[index];
            rest = rest[length] == ',' ? rest + length + 1 : NULL;
        }
    }
    return shown_count ? SUCCESS : NO_DEVICE;
}

int pretend_card(int ordinal) { return shown[ordinal]; }

int cuDriverGetVersion(int *version) { *version = node.cuda; return SUCCESS; }
int cuDeviceGetCount(int *count) { *count = shown_count; return SUCCESS; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0 <= ordinal && ordinal < shown_count ? SUCCESS : INVALID_DEVICE; }
int cuDeviceGetName(char *name, int room, int device) { snprintf(name, room, "Pretend %s", node.model); return SUCCESS; }
int cuDeviceGetPCIBusId(char *id, int room, int device) { snprintf(id, room, "0000:%02x:00.0", 16 + shown[device]); return SUCCESS; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)MEBIBYTES << 20; return SUCCESS; }
int cuDeviceComputeCapability(int *major, int *minor, int device) { *major = node.major; *minor = node.minor; return SUCCESS; }
int cuDeviceCanAccessPeer(int *answer, int device, int peer) { *answer = 0; return SUCCESS; }

/* The numbers are those of CUdevice_attribute. TensorFlow ignores a card with few multiprocessors. */
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { WARP_SIZE = 10, MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76 };
    switch (attribute) {
        case WARP_SIZE: *value = 32; break;
        case MULTIPROCESSORS: *value = 64; break;
        case MAJOR: *value = node.major; break;
        case MINOR: *value = node.minor; break;
        default: *value = 1024;
    }
    return SUCCESS;
}

int cuGetErrorName(int error, const char **name) { *name = error == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN"; return SUCCESS; }
int cuGetErrorString(int error, const char **text) { *text = error == NO_DEVICE ? "no CUDA-capable device is detected" : "this driver is pretend"; return SUCCESS; }
int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int error) { return "this driver is pretend"; }

#ifdef SMI
/* It has no figures of use, so that none is ever reported as measured. */
static void print_field(const char *field, int index) {
    if (!strcmp(field, "name")) printf("Pretend %s", node.model);
    else if (!strcmp(field, "index")) printf("%d", index);
    else if (!strcmp(field, "driver_version")) printf("%s", node.driver);
    else if (!strcmp(field, "memory.total")) printf("%d", MEBIBYTES);
    else if (!strcmp(field, "compute_cap")) printf("%d.%d", node.major, node.minor);
    else printf("[N/A]");
}

int main(int count, char **words) {
    const char *option = "--query-gpu=", *query = "name";
    for (int word = 1; word < count; word++)
        if (!strncmp(words[word], option, strlen(option))) query = words[word] + strlen(option);
    find_cards();
    if (!allowed_count) return puts("No devices were found"), 6;
    for (int index = 0; index < allowed_count; index++)
        for (char *rest = strdup(query), *field; (field = strsep(&rest, ","));) {
            print_field(field, index);
            fputs(rest ? ", " : "\n", stdout);
        }
    return 0;
}
#endif
