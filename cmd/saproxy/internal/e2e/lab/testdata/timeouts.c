/*
 * Makes OpenSM wait for a lost SMP, as on a real fabric, where ibsim reports the loss at once.
 * It is preloaded ahead of libumad2sim, and holds back one such report at a time.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <time.h>

enum { WAIT_MS = 1500, MAD_SIZE = 256 };

size_t umad_size(void);
int umad_status(void *umad);

static long now_ms(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

/* Only OpenSM's receiving thread calls this, and with no timeout. */
int umad_recv(int port, void *umad, int *length, int timeout)
{
	static char held[2 * MAD_SIZE];
	static int held_agent, held_length;
	static long due; /* 0 while nothing is held */
	int (*receive)(int, void *, int *, int) = dlsym(RTLD_NEXT, "umad_recv");
	for (int room = *length;; *length = room) {
		long left = due - now_ms();
		if (due && left <= 0) {
			memcpy(umad, held, umad_size() + MAD_SIZE);
			*length = held_length, due = 0;
			return held_agent;
		}
		int agent = receive(port, umad, length, due ? left : timeout);
		if (agent < 0 && due)
			continue;
		if (agent < 0 || due || umad_status(umad) != ETIMEDOUT)
			return agent;
		memcpy(held, umad, umad_size() + MAD_SIZE);
		held_agent = agent, held_length = *length, due = now_ms() + WAIT_MS;
	}
}
