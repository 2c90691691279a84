/*
 * The default suite's microbenchmarks. Each repeats one operation for a second, and prints its rate.
 *
 *	gcc -O2 micro.c -pthread && ./a.out NAME
 *
 * All tasks stay on one CPU, because otherwise their placement would decide the result. Files are made in
 * the current folder and unlinked at once, and sockets are on loopback, so a run leaves nothing behind.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KiB 1024L
#define MiB (1024 * KiB)
#define WARM_UP_MS 200
#define MEASURED_MS 800
#define CHECK(call) ({ long result = (long)(call); if (result == -1) err(1, "%s", #call); result; })

static char buffer[64 * KiB];
static long page_size;
static volatile sig_atomic_t time_is_up;

/* System calls and tasks */

static void null_call(long size)
{
	syscall(SYS_getppid);
}

static void reap(void)
{
	int status;

	CHECK(wait(&status));
	if (status)
		errx(1, "a child has failed with the wait status %d", status);
}

static void fork_and_exit(long size)
{
	if (!CHECK(fork()))
		_exit(0);
	reap();
}

static void start_shell(long size)
{
	if (!CHECK(fork()))
		CHECK(execl("/bin/sh", "sh", "-c", ":", NULL));
	reap();
}

static atomic_int turn;

static void pass_turn(int to)
{
	turn = to;
	CHECK(syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0));
}

static void await_turn(int own)
{
	while (turn != own)
		if (syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !own, NULL, NULL, 0) && errno != EAGAIN)
			err(1, "FUTEX_WAIT");
}

static void *return_turns(void *unused)
{
	for (;;) {
		await_turn(1);
		pass_turn(0);
	}
	return NULL;
}

static void start_thread(long size)
{
	pthread_t thread;

	if ((errno = pthread_create(&thread, NULL, return_turns, NULL)))
		err(1, "pthread_create");
}

static void take_turns(long size)
{
	pass_turn(1);
	await_turn(0);
}

/* Files */

static int file = -1;
static char name[] = "micro-XXXXXX";

static void make_file(long size)
{
	file = CHECK(mkstemp(name));
	CHECK(unlink(name));
}

static void write_file(long size)
{
	CHECK(ftruncate(file, 0));
	for (long done = 0; done < size;)
		done += CHECK(pwrite(file, buffer, 4 * KiB, done));
}

static void fill_file(long size)
{
	make_file(size);
	write_file(size);
}

static void read_file(long size)
{
	for (long done = 0; done < size; done += 4 * KiB)
		CHECK(pread(file, buffer, 4 * KiB, done));
}

static void create_and_unlink(long size)
{
	CHECK(close(CHECK(open(name, O_WRONLY | O_CREAT | O_EXCL, 0600))));
	CHECK(unlink(name));
}

static void open_and_stat(long size)
{
	struct stat status;
	int opened = CHECK(open("/bin/sh", O_RDONLY));

	CHECK(fstat(opened, &status));
	CHECK(close(opened));
}

/* Memory */

static void map_and_touch(long size)
{
	int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
	char *memory = (char *)CHECK(mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0));

	for (long place = 0; place < size; place += page_size)
		memory[place] = 1;
	CHECK(munmap(memory, size));
}

static void malloc_and_free(long size)
{
	void *volatile memory = malloc(size);

	if (!memory)
		err(1, "malloc");
	free(memory);
}

/* Pipes and sockets. A child answers each message of `size` bytes with one byte. */

static int to_child, from_child;

static void send_all(int to, long size)
{
	while (size)
		size -= CHECK(write(to, buffer, size < sizeof(buffer) ? size : sizeof(buffer)));
}

/* Returns 0 if the other side has gone. */
static int receive_all(int from, long size)
{
	for (long got = 1; size && got; size -= got)
		got = CHECK(read(from, buffer, size < sizeof(buffer) ? size : sizeof(buffer)));
	return !size;
}

static void start_child(int from_parent, int to_parent, long size)
{
	if (!CHECK(fork())) {
		close(to_child);
		while (receive_all(from_parent, size))
			send_all(to_parent, 1);
		_exit(0);
	}
	close(to_parent);
}

static void over_pipes(long size)
{
	int down[2], up[2];

	CHECK(pipe(down));
	CHECK(pipe(up));
	to_child = down[1];
	from_child = up[0];
	start_child(down[0], up[1], size);
	close(down[0]);
}

static void over_unix_socket(long size)
{
	int ends[2];

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	to_child = from_child = ends[0];
	start_child(ends[1], ends[1], size);
}

static void over_tcp(long size)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t length = sizeof(address);
	int listener = CHECK(socket(AF_INET, SOCK_STREAM, 0)), on = 1, accepted;

	CHECK(bind(listener, (struct sockaddr *)&address, length));
	CHECK(listen(listener, 1));
	CHECK(getsockname(listener, (struct sockaddr *)&address, &length));
	to_child = from_child = CHECK(socket(AF_INET, SOCK_STREAM, 0));
	CHECK(setsockopt(to_child, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
	CHECK(connect(to_child, (struct sockaddr *)&address, length));
	accepted = CHECK(accept(listener, NULL, NULL));
	close(listener);
	start_child(accepted, accepted, size);
}

static void exchange(long size)
{
	send_all(to_child, size);
	if (!receive_all(from_child, 1))
		errx(1, "the child has ended");
}

static const struct benchmark {
	const char *name;
	void (*prepare)(long size), (*operation)(long size);
	long size;
	enum { OPERATIONS, BYTES } counts;
} benchmarks[] = {
	{ "syscall", NULL, null_call },
	{ "context-switch", over_pipes, exchange, 1 },
	{ "futex", start_thread, take_turns },
	{ "fork", NULL, fork_and_exit },
	{ "exec", NULL, start_shell },
	{ "page-fault", NULL, map_and_touch, 1 * MiB, BYTES },
	{ "page-fault-huge", NULL, map_and_touch, 32 * MiB, BYTES },
	{ "page-fault-file", fill_file, map_and_touch, 1 * MiB, BYTES },
	{ "mmap-small", NULL, map_and_touch, 4 * KiB },
	{ "malloc-large", NULL, malloc_and_free, 128 * MiB },
	{ "pipe-stream", over_pipes, exchange, 1 * MiB, BYTES },
	{ "unix-socket", over_unix_socket, exchange, 100 },
	{ "tcp-round-trip", over_tcp, exchange, 1 },
	{ "tcp-stream", over_tcp, exchange, 1 * MiB, BYTES },
	{ "page-cache-read", fill_file, read_file, 8 * MiB, BYTES },
	{ "page-cache-write", make_file, write_file, 1 * MiB, BYTES },
	{ "create-unlink", make_file, create_and_unlink },
	{ "open-close", NULL, open_and_stat },
};

/* The first CPU usually gets the most interrupts. */
static void stay_on_last_cpu(void)
{
	cpu_set_t cpus;
	int last = CPU_SETSIZE - 1;

	CHECK(sched_getaffinity(0, sizeof(cpus), &cpus));
	while (!CPU_ISSET(last, &cpus))
		last--;
	CPU_ZERO(&cpus);
	CPU_SET(last, &cpus);
	CHECK(sched_setaffinity(0, sizeof(cpus), &cpus));
}

static void on_alarm(int number)
{
	time_is_up = 1;
}

static double now(void)
{
	struct timespec time;

	CHECK(clock_gettime(CLOCK_MONOTONIC, &time));
	return time.tv_sec + time.tv_nsec / 1e9;
}

static double operations_per_second(const struct benchmark *benchmark, long milliseconds)
{
	struct itimerval timer = { .it_value = { milliseconds / 1000, milliseconds % 1000 * 1000 } };
	double start = now();
	long count = 0;

	time_is_up = 0;
	CHECK(setitimer(ITIMER_REAL, &timer, NULL));
	do {
		benchmark->operation(benchmark->size);
		count++;
	} while (!time_is_up);
	return count / (now() - start);
}

int main(int argc, char **argv)
{
	const struct benchmark *one = benchmarks, *end = one + sizeof(benchmarks) / sizeof(*one);
	double rate;

	while (one < end && (argc != 2 || strcmp(one->name, argv[1])))
		one++;
	if (one == end) {
		fputs("Name one of these benchmarks:", stderr);
		for (one = benchmarks; one < end; one++)
			fprintf(stderr, " %s", one->name);
		fputs("\n", stderr);
		return 2;
	}
	page_size = sysconf(_SC_PAGESIZE);
	signal(SIGALRM, on_alarm);
	stay_on_last_cpu();
	if (one->prepare)
		one->prepare(one->size);
	operations_per_second(one, WARM_UP_MS);
	rate = operations_per_second(one, MEASURED_MS);
	if (one->counts == BYTES)
		printf("bw: %.0f B/s\n", rate * one->size);
	else
		printf("ops: %.2f ops/s\n", rate);
	return 0;
}
