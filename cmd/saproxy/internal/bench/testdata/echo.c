/*
 * The least that can answer a MAD under ibsim: one blocking read, one write.
 * It is the ceiling that the benchmarks hold saproxy against.
 *
 * Usage: IBSIM_SOCKNAME=BASE echo NODE. It prints "ready" once it is attached.
 */
#include <err.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { CONNECT = 1, DISCONNECT = 2, PACKET_SIZE = 288, MAD_AT = 32, METHOD = 3, RESPONSE = 0x80 };

static struct {
	uint32_t magic, client, type, length;
	uint32_t id, qp, receives_requests;
	char node[52];
} control = { .magic = 0xdeadbeef, .type = CONNECT, .length = 44, .receives_requests = 1 };

static int control_socket;

/* attach binds or connects to the abstract socket BASE:NAME, with n appended unless negative. */
static void attach(int (*call)(int, const struct sockaddr *, socklen_t), int fd, const char *name, int n)
{
	const char *base = getenv("IBSIM_SOCKNAME");
	struct sockaddr_un addr = { .sun_family = AF_UNIX };
	char *path = addr.sun_path + 1;

	snprintf(path, sizeof addr.sun_path - 1, n < 0 ? "%s:%s" : "%s:%s%d", base ? base : "sim", name, n);
	if (call(fd, (struct sockaddr *)&addr, offsetof(struct sockaddr_un, sun_path) + strlen(path) + 2))
		err(1, "%s", path);
}

static void leave(int signal)
{
	(void)signal;
	control.type = DISCONNECT;
	_exit(write(control_socket, &control, sizeof control) < 0);
}

static void swap(uint8_t *a, uint8_t *b)
{
	uint8_t word[4];

	memcpy(word, a, 4);
	memcpy(a, b, 4);
	memcpy(b, word, 4);
}

int main(int argc, char **argv)
{
	int wire = socket(AF_UNIX, SOCK_DGRAM, 0);
	uint8_t packet[PACKET_SIZE];

	if (argc != 2)
		errx(2, "usage: echo NODE");
	control_socket = socket(AF_UNIX, SOCK_DGRAM, 0);
	control.id = getpid();
	snprintf(control.node, 32, "%s", argv[1]);
	attach(bind, control_socket, "ctl", control.id);
	attach(bind, wire, "in", control.id);
	attach(connect, control_socket, "ctl", -1);
	if (write(control_socket, &control, sizeof control) < 0 || read(control_socket, &control, sizeof control) < 0)
		err(1, "talk to ibsim");
	if (control.type != CONNECT)
		errx(1, "ibsim refused node %s", argv[1]);
	control.client = control.id;
	attach(connect, wire, "out", control.client);
	signal(SIGTERM, leave);
	puts("ready");
	fflush(stdout);

	while (read(wire, packet, sizeof packet) > 0) {
		if (packet[MAD_AT + METHOD] & RESPONSE)
			continue;
		packet[MAD_AT + METHOD] |= RESPONSE;
		swap(packet, packet + 4);	/* the LIDs */
		swap(packet + 8, packet + 12);	/* the QPs */
		if (write(wire, packet, sizeof packet) < 0)
			break;
	}
	err(1, "ibsim went away");
}
