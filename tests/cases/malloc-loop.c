/* Allocates and frees 128 MiB, as often as the argument says. */
#include <stdlib.h>

int main(int argc, char **argv)
{
	for (int left = atoi(argv[1]); left > 0; left--) {
		char *memory = malloc(128 << 20);

		if (!memory)
			return 1;
		free(memory);
	}
	return 0;
}
