/* Maps 4 MiB, writes the first byte and unmaps them, as often as the argument says. */
#include <stdlib.h>
#include <sys/mman.h>

int main(int argc, char **argv)
{
	for (int left = atoi(argv[1]); left > 0; left--) {
		char *memory = mmap(NULL, 4 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (memory == MAP_FAILED)
			return 1;
		*memory = 1;
		munmap(memory, 4 << 20);
	}
	return 0;
}
