/*
 * Makes OpenSM send its tables whole under ibsim. It is preloaded ahead of libumad2sim.
 *
 * OpenSM leaves RMPP to the kernel, and ibsim has none, so a table would be cut to one MAD.
 * This sends a long table as RMPP segments. ibsim loses nothing, so the segments go out at
 * once, and the receiver's ACKs are thrown away.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

/* Offsets in a MAD. */
enum { CLASS = 1, METHOD = 3, RMPP_VERSION = 24, RMPP_TYPE, RMPP_FLAGS, RMPP_STATUS, RMPP_SEGMENT };
/* Sizes. Each segment repeats the headers, and RMPP counts the SA's header as payload. */
enum { MAD = 256, HEADERS = 56, SA_HEADER = 20, DATA = MAD - HEADERS, MAX_UMAD_HEADER = 256 };

enum { CLASS_SA = 3, GET_TABLE_RESPONSE = 0x92, TYPE_DATA = 1 };
enum { ACTIVE = 1, FIRST = 2, LAST = 4, NO_RESPONSE_TIME = 0xf8 };

size_t umad_size(void);

int umad_send(int port, int agent, void *umad, int length, int timeout, int retries)
{
	int (*send)(int, int, void *, int, int, int) = dlsym(RTLD_NEXT, "umad_send");
	const uint8_t *table = (uint8_t *)umad + umad_size();
	if (length < MAD || table[CLASS] != CLASS_SA || table[METHOD] != GET_TABLE_RESPONSE)
		return send(port, agent, umad, length, timeout, retries);

	int total = length - HEADERS, segments = (total + DATA - 1) / DATA;
	for (int n = 1; n <= segments; n++) {
		uint8_t packet[MAX_UMAD_HEADER + MAD] = {0}, *mad = packet + umad_size();
		int offset = (n - 1) * DATA, size = n < segments ? DATA : total - offset;
		int payload = n == segments ? size + SA_HEADER : n == 1 ? total + SA_HEADER * segments : 0;
		uint32_t words[] = {htonl(n), htonl(payload)};

		memcpy(packet, umad, umad_size() + HEADERS);
		memcpy(mad + HEADERS, table + HEADERS + offset, size);
		mad[RMPP_VERSION] = 1;
		mad[RMPP_TYPE] = TYPE_DATA;
		mad[RMPP_FLAGS] = NO_RESPONSE_TIME | ACTIVE | (n == 1 ? FIRST : 0) | (n == segments ? LAST : 0);
		mad[RMPP_STATUS] = 0;
		memcpy(mad + RMPP_SEGMENT, words, sizeof words);
		int error = send(port, agent, packet, MAD, 0, 0);
		if (error)
			return error;
	}
	return 0;
}

int umad_recv(int port, void *umad, int *length, int timeout)
{
	int (*receive)(int, void *, int *, int) = dlsym(RTLD_NEXT, "umad_recv");
	const uint8_t *mad = (uint8_t *)umad + umad_size();
	for (int room = *length;; *length = room) {
		int agent = receive(port, umad, length, timeout);
		if (agent < 0 || mad[CLASS] != CLASS_SA || !(mad[RMPP_FLAGS] & ACTIVE) || mad[RMPP_TYPE] <= TYPE_DATA)
			return agent;
	}
}
