/* Writes a record and syncs it every 20 ms, as a database does under a steady load. */
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

int main(void)
{
	static char record[4096];
	int fd = open("log", O_CREAT | O_WRONLY, 0600);
	struct timespec due;

	clock_gettime(CLOCK_MONOTONIC, &due);
	for (int commit = 0; commit < 100; commit++) {
		if (pwrite(fd, record, sizeof(record), 0) < 0 || fdatasync(fd))
			return 1;
		due.tv_nsec += 20000000;
		due.tv_sec += due.tv_nsec / 1000000000;
		due.tv_nsec %= 1000000000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
	}
	return 0;
}
