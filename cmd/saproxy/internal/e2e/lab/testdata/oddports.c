/*
 * Makes some ports unlike the others for OpenSM, which ibsim's topology file cannot. It is
 * preloaded ahead of libumad2sim, and edits each PortInfo that OpenSM reads by the port's width:
 * a 12x port takes an MTU of only 1,024 bytes, and an 8x port knows no 2X or HDR rates.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

/* Offsets in a MAD, and in its PortInfo. */
enum { CLASS = 1, ATTRIBUTE = 16, PORT_INFO = 64 };
enum { WIDTH = 31, MTU_CAP = 41, CAPABILITIES2 = 60 };

enum { CLASS_DIRECTED_SMP = 0x81, ATTRIBUTE_PORT_INFO = 0x15, WIDTH_8X = 4, WIDTH_12X = 8, MTU_1024 = 3 };

size_t umad_size(void);

int umad_recv(int port, void *umad, int *length, int timeout)
{
	int (*receive)(int, void *, int *, int) = dlsym(RTLD_NEXT, "umad_recv");
	int agent = receive(port, umad, length, timeout);
	uint8_t *mad = (uint8_t *)umad + umad_size(), *info = mad + PORT_INFO;
	if (agent < 0 || mad[CLASS] != CLASS_DIRECTED_SMP || mad[ATTRIBUTE] != 0 || mad[ATTRIBUTE + 1] != ATTRIBUTE_PORT_INFO)
		return agent;
	if (info[WIDTH] == WIDTH_12X)
		info[MTU_CAP] = (info[MTU_CAP] & 0xf0) | MTU_1024;
	if (info[WIDTH] == WIDTH_8X)
		info[CAPABILITIES2] = info[CAPABILITIES2 + 1] = 0;
	return agent;
}
