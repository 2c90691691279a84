/* Moves itself between two cgroups every 0.1 s, and prints the mean time of a move in seconds. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MOVES = 20 };

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void)
{
	double total = 0;

	mkdir("/sys/fs/cgroup/other", 0755);
	for (int move = 0; move < MOVES; move++) {
		int file = open(move % 2 ? "/sys/fs/cgroup/cgroup.procs" : "/sys/fs/cgroup/other/cgroup.procs", O_WRONLY);

		usleep(100000);
		total -= now();
		if (write(file, "0", 1) != 1) {
			perror("cgroup.procs");
			return 1;
		}
		total += now();
		close(file);
	}
	printf("%f\n", total / MOVES);
	return 0;
}
