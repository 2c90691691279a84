/*
 * A client has a server write and sync a record every 20 ms, as with a database under a steady load.
 * Nobody waits for the server to end, so its CPU time is not among the metrics.
 */
#include <fcntl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static char record[4096];

static int serve(int client)
{
	int log = open("log", O_CREAT | O_WRONLY, 0600);

	while (read(client, record, 1) == 1)
		if (pwrite(log, record, sizeof(record), 0) < 0 || fdatasync(log) || write(client, record, 1) != 1)
			return 1;
	return 0;
}

int main(void)
{
	struct timespec due;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends))
		return 1;
	if (!fork())
		return close(ends[0]) || serve(ends[1]);
	close(ends[1]);
	clock_gettime(CLOCK_MONOTONIC, &due);
	for (int commit = 0; commit < 100; commit++) {
		if (write(ends[0], record, 1) != 1 || read(ends[0], record, 1) != 1)
			return 1;
		due.tv_nsec += 20000000;
		due.tv_sec += due.tv_nsec / 1000000000;
		due.tv_nsec %= 1000000000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
	}
	return 0;
}
