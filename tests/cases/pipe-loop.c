/* Sends one byte at a time through a pipe, and never has to wait. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>

int main(void)
{
	const int rounds = 50000;
	struct timespec start, end;
	char byte = 0;
	int ends[2];

	if (pipe(ends))
		return 1;
	clock_gettime(CLOCK_MONOTONIC, &start);
	for (int i = 0; i < rounds; i++)
		if (write(ends[1], &byte, 1) != 1 || read(ends[0], &byte, 1) != 1)
			return 1;
	clock_gettime(CLOCK_MONOTONIC, &end);
	printf("latency: %.1f ns\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / rounds);
	return 0;
}
