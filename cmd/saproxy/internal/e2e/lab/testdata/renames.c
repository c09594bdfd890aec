/*
 * Renames hosts for OpenSM, which ibsim's console cannot. It is preloaded ahead of libumad2sim,
 * and replaces the description NAME by the text of the file NAME.name in the working directory.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* Offsets in a MAD. */
enum { CLASS = 1, ATTRIBUTE = 16, DESCRIPTION = 64 };

enum { CLASS_DIRECTED_SMP = 0x81, ATTRIBUTE_NODE_DESCRIPTION = 0x10, DESCRIPTION_SIZE = 64 };

size_t umad_size(void);

int umad_recv(int port, void *umad, int *length, int timeout)
{
	int (*receive)(int, void *, int *, int) = dlsym(RTLD_NEXT, "umad_recv");
	int agent = receive(port, umad, length, timeout);
	uint8_t *mad = (uint8_t *)umad + umad_size();
	if (agent < 0 || mad[CLASS] != CLASS_DIRECTED_SMP || mad[ATTRIBUTE] != 0 || mad[ATTRIBUTE + 1] != ATTRIBUTE_NODE_DESCRIPTION)
		return agent;
	char path[DESCRIPTION_SIZE + sizeof ".name"], *description = (char *)mad + DESCRIPTION;
	snprintf(path, sizeof path, "%.*s.name", DESCRIPTION_SIZE, description);
	FILE *f = fopen(path, "r");
	if (f) {
		size_t n = fread(description, 1, DESCRIPTION_SIZE, f);
		memset(description + n, 0, DESCRIPTION_SIZE - n);
		fclose(f);
	}
	return agent;
}
