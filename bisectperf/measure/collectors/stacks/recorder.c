/*
 * Runs a command, and records call stacks through perf_event_open(2): where CPUs are busy, and where the
 * command's tasks are off a CPU. It adds them up as it goes, so a run of any length gives a small file.
 *
 * usage: recorder OUTPUT system|command PROGRAM [ARGUMENT...]
 *
 * With `system`, every CPU is sampled, whatever runs on it. With `command`, only the command's tasks are, and
 * their frames in user space are kept too. It needs Linux 4.3. recording.py describes the output.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define HZ 998
#define NS 1000000000ULL
#define RING_BYTES (256 << 10)
#define SLOTS (1 << 19)
#define NODES 300000 /* so that the output stays below 10 MB */
#define NODES_FOR_WHOLE_STACKS 250000
#define NAMES 4096
#define TASKS 32768

enum { ON_CPU = 1, OFF_CPU, FIRST_NODE }; /* the two roots */
enum { TASK_NAME = 1, USER_FRAME };       /* in the top byte of a frame; the kernel's addresses have 0xff */
#define FRAME(kind, name, offset) ((uint64_t)(kind) << 56 | (uint64_t)(name) << 40 | (offset))

struct node { uint64_t frame, ns; uint32_t parent; };
struct map { uint64_t start, end, offset; uint32_t name; struct map *older; };
struct task { uint32_t tid, name, stack; uint64_t off_since; struct map *maps; };
struct ring { struct perf_event_mmap_page *page; int root; };
struct sample { struct perf_event_header header; uint32_t pid, tid; uint64_t time, depth, frames[]; };

/*
 * These add up to HZ. A single timer can keep step with the benchmark's loop, above all under an emulator's
 * exact clock, and would then always find it in the same few places.
 */
static const int timer_rates[] = {139, 149, 163, 173, 181, 193, 0};

static struct node nodes[NODES];
static uint32_t slots[SLOTS], node_count = FIRST_NODE;
static char *names[NAMES];
static struct task tasks[TASKS];
static struct ring *rings;
static struct pollfd *polls;
static int ring_count, own_tasks_only, user_only;
static uint64_t lost, taken;

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NS + time.tv_nsec;
}

/* Number 0 stands for every name for which there is no room. */
static uint32_t name_number(const char *name)
{
	uint32_t at = 0;

	for (const char *c = name; *c; c++)
		at = at * 31 + *c;
	for (int tries = 0; tries < 64; tries++) {
		at = at % (NAMES - 1) + 1;
		if (!names[at])
			names[at] = strdup(name);
		if (!strcmp(names[at], name))
			return at;
	}
	return 0;
}

/* Returns 0 if the node is new and there are `limit` already. */
static uint32_t child_of(uint32_t parent, uint64_t frame, uint32_t limit)
{
	uint32_t at = (frame + ((uint64_t)parent << 20)) * 0x9e3779b97f4a7c15ULL >> 45;

	if (!parent)
		return 0;
	for (; slots[at]; at = (at + 1) % SLOTS)
		if (nodes[slots[at]].parent == parent && nodes[slots[at]].frame == frame)
			return slots[at];
	if (node_count >= limit)
		return 0;
	nodes[node_count] = (struct node){.frame = frame, .parent = parent};
	return slots[at] = node_count++;
}

/* A task that was there before the command has its name only in /proc. */
static struct task *task_of(uint32_t tid)
{
	struct task *task = &tasks[tid % TASKS];
	char path[32], name[17] = "";

	if (task->tid == tid && task->name)
		return task;
	snprintf(path, sizeof(path), "/proc/%u/comm", tid);
	int file = open(path, O_RDONLY);
	if (file < 0 || read(file, name, sizeof(name) - 1) <= 0)
		strcpy(name, tid ? "[unknown]" : "[idle]");
	if (file >= 0)
		close(file);
	name[strcspn(name, "\n")] = 0;
	*task = (struct task){.tid = tid, .name = name_number(name)};
	return task;
}

/* Returns 0 for an address that is not code, as a program without frame pointers gives many. */
static uint64_t user_frame(uint32_t pid, uint64_t address)
{
	for (struct map *map = task_of(pid)->maps; map; map = map->older)
		if (map->start <= address && address < map->end)
			return FRAME(USER_FRAME, map->name, (address - map->start + map->offset) & ((1ULL << 40) - 1));
	return 0;
}

static uint32_t node_of(struct sample *sample, int root)
{
	uint64_t frames[PERF_MAX_STACK_DEPTH + 1], context = 0;
	uint32_t top = child_of(root, FRAME(TASK_NAME, task_of(sample->tid)->name, 0), NODES), node = top;
	int depth = 0;

	for (uint64_t i = 0; i < sample->depth && depth < PERF_MAX_STACK_DEPTH; i++) {
		uint64_t address = sample->frames[i];

		if (address >= (uint64_t)PERF_CONTEXT_MAX) {
			context = address;
			continue;
		}
		if (depth)
			address--; /* A return address lies behind its call, and so perhaps in the next function. */
		if (context != (uint64_t)PERF_CONTEXT_KERNEL)
			address = user_frame(sample->pid, address);
		else if (address >> 56 != 0xff)
			continue;
		if (address || !depth)
			frames[depth++] = address ? address : FRAME(USER_FRAME, 0, 0);
	}
	if (!depth)
		frames[depth++] = FRAME(USER_FRAME, 0, 0);
	while (depth && node)
		node = child_of(node, frames[--depth], NODES_FOR_WHOLE_STACKS);
	return node ? node : child_of(top, frames[0], NODES); /* without room, only the innermost frame is kept */
}

static uint64_t time_of(struct perf_event_header *header)
{
	return header->type == PERF_RECORD_SAMPLE ? ((struct sample *)header)->time
						  : *(uint64_t *)((char *)header + header->size - 8);
}

static void take(struct perf_event_header *header, int root)
{
	uint32_t *words = (uint32_t *)(header + 1);
	uint64_t *longs = (uint64_t *)(header + 1);
	struct task *task, parent;
	struct map *map;
	uint32_t node;

	switch (header->type) {
	case PERF_RECORD_SAMPLE:
		node = node_of((struct sample *)header, root);
		if (node)
			taken++;
		else
			lost++;
		if (root == ON_CPU) {
			nodes[node].ns += NS / HZ;
		} else {
			task = task_of(words[1]);
			task->stack = node;
			task->off_since = time_of(header);
		}
		break;
	case PERF_RECORD_SWITCH:
		task = task_of(words[1]);
		if (!(header->misc & PERF_RECORD_MISC_SWITCH_OUT)) {
			nodes[task->stack].ns += time_of(header) - task->off_since;
			task->stack = 0;
		}
		break;
	case PERF_RECORD_FORK:
		parent = *task_of(words[3]);
		tasks[words[2] % TASKS] = (struct task){.tid = words[2], .name = parent.name, .maps = task_of(words[1])->maps};
		break;
	case PERF_RECORD_COMM:
		task = task_of(words[1]);
		task->name = name_number((char *)(words + 2));
		if (header->misc & PERF_RECORD_MISC_COMM_EXEC)
			task->maps = NULL;
		break;
	case PERF_RECORD_MMAP:
		task = task_of(words[0]);
		if ((map = malloc(sizeof(*map)))) {
			*map = (struct map){longs[1], longs[1] + longs[2], longs[3], name_number((char *)(longs + 4)), task->maps};
			task->maps = map;
		}
		break;
	case PERF_RECORD_LOST:
		lost += longs[1];
	}
}

/* The next record of a ring, in one piece even if it wraps round. It holds until the next call. */
static struct perf_event_header *peek(struct ring *ring)
{
	static uint64_t copy[(1 << 16) / 8];
	char *data = (char *)ring->page + getpagesize();
	uint64_t at = ring->page->data_tail % RING_BYTES;
	struct perf_event_header *header = (void *)(data + at);

	if (ring->page->data_tail == __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE))
		return NULL;
	if (at + header->size <= RING_BYTES)
		return header;
	memcpy(copy, header, RING_BYTES - at);
	memcpy((char *)copy + RING_BYTES - at, data, at + header->size - RING_BYTES);
	return (void *)copy;
}

/* A task may go to sleep on one CPU and wake on another, so the records are taken in the order of their times. */
static void drain(void)
{
	for (uint64_t until = now();;) {
		struct perf_event_header *header;
		struct ring *first = NULL;
		uint64_t earliest = until;

		for (int i = 0; i < ring_count; i++) {
			if ((header = peek(&rings[i])) && time_of(header) < earliest) {
				first = &rings[i];
				earliest = time_of(header);
			}
		}
		if (!first)
			return;
		take(header = peek(first), first->root);
		__atomic_store_n(&first->page->data_tail, first->page->data_tail + header->size, __ATOMIC_RELEASE);
	}
}

static int open_event(struct perf_event_attr attr, pid_t pid, int cpu)
{
	attr.size = PERF_ATTR_SIZE_VER5;
	attr.exclude_kernel = user_only;
	return syscall(SYS_perf_event_open, &attr, pid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

/* Returns 0 unless the hardware's counter really counts. A hypervisor may offer one that does not. */
static uint64_t cycles_per_second(void)
{
	int event = open_event((struct perf_event_attr){.type = PERF_TYPE_HARDWARE}, 0, -1);
	uint64_t cycles = 0;
	clock_t began = clock();

	if (event < 0)
		return 0;
	while (clock() - began < CLOCKS_PER_SEC / 50)
		;
	if (read(event, &cycles, sizeof(cycles)) < 0)
		cycles = 0;
	close(event);
	return cycles * 50 > NS / 10 ? cycles * 50 : 0;
}

/*
 * Returns whether any CPU has taken the event. One that is offline does not. For each of `more_rates`, a timer
 * of that rate writes into the same ring.
 */
static int open_on_all_cpus(struct perf_event_attr attr, pid_t pid, int root, int cpus, const int *more_rates)
{
	int before = ring_count;

	attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CALLCHAIN;
	attr.sample_id_all = attr.use_clockid = attr.watermark = 1;
	attr.clockid = CLOCK_MONOTONIC;
	attr.wakeup_watermark = RING_BYTES / 4;
	attr.exclude_callchain_user = !own_tasks_only;
	attr.inherit = attr.disabled = attr.enable_on_exec = pid > 0;
	for (int cpu = 0; cpu < cpus; cpu++) {
		int event = open_event(attr, pid, cpu);
		void *page = event < 0 ? MAP_FAILED
				       : mmap(NULL, getpagesize() + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);

		if (page == MAP_FAILED)
			continue;
		polls[ring_count] = (struct pollfd){.fd = event, .events = POLLIN};
		rings[ring_count++] = (struct ring){page, root};
		for (const int *rate = more_rates; rate && *rate; rate++) {
			struct perf_event_attr other = attr;

			other.sample_period = NS / *rate;
			if (ioctl(open_event(other, pid, cpu), PERF_EVENT_IOC_SET_OUTPUT, event))
				return 0;
		}
	}
	return ring_count > before;
}

/* Returns the name of the event that samples the CPUs, or NULL. */
static const char *open_events(pid_t child)
{
	struct perf_event_attr timer = {
		.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK, .sample_period = NS / timer_rates[0]};
	struct perf_event_attr switches = {
		.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CONTEXT_SWITCHES, .sample_period = 1,
		.context_switch = 1, .comm = 1, .comm_exec = 1, .task = 1, .mmap = own_tasks_only};
	struct perf_event_attr cycles = {.type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_CPU_CYCLES};
	int cpus = sysconf(_SC_NPROCESSORS_CONF), sampled = own_tasks_only ? child : -1;

	rings = calloc(2 * cpus, sizeof(*rings));
	polls = calloc(2 * cpus, sizeof(*polls));
	if (!open_on_all_cpus(switches, child, OFF_CPU, cpus, NULL)) {
		user_only = own_tasks_only; /* that much is allowed with kernel.perf_event_paranoid = 2 */
		if (!user_only || !open_on_all_cpus(switches, child, OFF_CPU, cpus, NULL))
			return NULL;
	}
	cycles.sample_period = cycles_per_second() / HZ;
	if (cycles.sample_period && open_on_all_cpus(cycles, sampled, ON_CPU, cpus, NULL))
		return "cycles";
	return open_on_all_cpus(timer, sampled, ON_CPU, cpus, timer_rates + 1) ? "cpu-clock" : NULL;
}

static void write_output(FILE *output, const char *event, uint64_t elapsed, struct rusage *usage)
{
	unsigned long long busy = (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * NS +
				  (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * 1000;

	fprintf(output, "run %s %llu %llu %llu %llu %d\n", event, (unsigned long long)elapsed, busy,
		(unsigned long long)taken, (unsigned long long)lost, user_only);
	for (int i = 1; i < NAMES; i++)
		if (names[i])
			fprintf(output, "name %x %.*s\n", i, (int)strcspn(names[i], "\n"), names[i]);
	for (uint32_t i = FIRST_NODE; i < node_count; i++)
		fprintf(output, "%x %llx %llx\n", nodes[i].parent, (unsigned long long)nodes[i].frame,
			(unsigned long long)nodes[i].ns / 1000);
	fputs("end\n", output);
}

static void do_nothing(int signal)
{
	(void)signal;
}

int main(int argc, char **argv)
{
	FILE *output = argc > 3 ? fopen(argv[1], "we") : NULL;
	struct rlimit files;
	struct rusage usage;
	sigset_t blocked, usual;
	int gate[2], status;
	pid_t child;

	if (!output || pipe2(gate, O_CLOEXEC) || (child = fork()) < 0) {
		perror("recorder");
		return 1;
	}
	if (!child) { /* It waits until the events are open. */
		close(gate[1]);
		if (read(gate[0], &status, 1) == 1)
			execvp(argv[3], argv + 3);
		_exit(127);
	}
	own_tasks_only = !strcmp(argv[2], "command");
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	const char *event = open_events(child);
	if (!event) {
		fprintf(output, "error %s\n", strerror(errno));
		return 1;
	}
	/* Page faults during the run would be counted as the benchmark's. */
	memset(slots, 0, sizeof(slots));
	memset(nodes, 0, sizeof(nodes) / 8);
	setpriority(PRIO_PROCESS, 0, -10); /* or a benchmark with many tasks would let the rings run over */
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGCHLD);
	sigprocmask(SIG_BLOCK, &blocked, &usual);
	signal(SIGCHLD, do_nothing);

	uint64_t began = now();
	if (write(gate[1], "", 1) != 1)
		return 1;
	while (wait4(child, &status, WNOHANG, &usage) != child) {
		ppoll(polls, ring_count, &(struct timespec){1, 0}, &usual);
		drain();
	}
	uint64_t elapsed = now() - began;
	drain();
	write_output(output, event, elapsed, &usage);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
