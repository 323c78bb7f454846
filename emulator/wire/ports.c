/* The packet sockets by which frames reach the link and leave it. */
#define _GNU_SOURCE
#include "ports.h"

#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/net_tstamp.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clock.h"

#define TAG_BYTES 4 /* of a VLAN tag, which follows the two addresses */
#define SEND_BUFFER_BYTES (16 << 20)
#define RING_BLOCK_BYTES (32 << 10) /* the size of the pieces in which a Unix socket holds data */
#define MOST_HOLDERS 64
#define HEAVY_WINDOW_NS 100000000
#define HEAVY_FRAMES 5000       /* this many in one window are heavy traffic */
#define LEAST_QUEUED_BYTES 512 /* of a socket's buffer that a frame takes */
#ifndef SO_RCVMARK
#define SO_RCVMARK 75
#endif

/* Frames wait for us in the plain socket's queue, which is ready at once and takes memory only as they come. A ring is
 * slow to make and to close, but a frame in it costs us a third less. So a port makes one only in heavy traffic, or
 * where the kernel allows the queue too little room. The two sockets then share the side's frames as a fanout group.
 *
 * Closing a socket takes an RCU grace period, so the plain one also sends, until traffic is heavy. A socket that is
 * bound to the way out then takes over, which spares the kernel a lookup for each frame. */
struct port {
    int plain, ring_in, bound_out; /* sockets. The last two are -1 until they are needed. */
    int side_index, out_index;     /* interfaces */
    int ip_offset, buffer_bytes, frame_size, frames, next, queued;
    int64_t window, window_frames; /* the latest HEAVY_WINDOW_NS, and the frames that came in it */
    enum { NO_RING, MAKING_RING, RING_TRIED } stage;
    pthread_t ring_maker;
    uint8_t *ring, *received;
    struct packet *batch[BATCH];
};

static struct port ports[MAX_PORTS];
static struct pollfd waits[1 + 2 * MAX_PORTS]; /* the descriptor of `await`, each port's plain socket, then the rings */
static int port_count, wait_count = 1;

union control_message {
    struct cmsghdr head;
    char room[256];
};

static void must(bool ok, const char *attempt) {
    if (!ok) err(1, "cannot %s", attempt);
}

/* Given an error of a socket that is bound to a side interface. */
static void check_side(int error) {
    if (error == ENETDOWN) errx(1, "a side interface went down");
}

static int packet_socket(void) {
    int fd = socket(AF_PACKET, SOCK_RAW, 0);
    must(fd >= 0, "open a packet socket");
    return fd;
}

static bool set_option(int fd, int level, int name, int value) {
    return !setsockopt(fd, level, name, &value, sizeof value);
}

/* Whether a socket's queue got room for `buffer_bytes`, or half of that. Without root, net.core.rmem_max decides. */
static bool enlarge_queue(int fd, int buffer_bytes) {
    int granted = 0;
    if (!set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, buffer_bytes)) set_option(fd, SOL_SOCKET, SO_RCVBUF, buffer_bytes);
    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &granted, &(socklen_t){sizeof granted});
    return granted >= buffer_bytes / 2;
}

static void enlarge_send_buffer(int fd) {
    if (!set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, SEND_BUFFER_BYTES))
        set_option(fd, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER_BYTES);
}

static void open_bound_out(struct port *port) {
    struct sockaddr_ll out = {AF_PACKET, .sll_ifindex = port->out_index};
    port->bound_out = packet_socket();
    enlarge_send_buffer(port->bound_out);
    /* This fails only if the interface is gone, and then so does each send, which counts its frame as dropped. */
    bind(port->bound_out, (struct sockaddr *)&out, sizeof out);
}

/* Receive the side's frames, as a member of a fanout group. With no program, its first member gets them all. */
static void listen_to_side(struct port *port, int fd, int group) {
    struct sockaddr_ll side = {AF_PACKET, .sll_protocol = htons(ETH_P_ALL), .sll_ifindex = port->side_index};
    must(!bind(fd, (struct sockaddr *)&side, sizeof side), "bind to an interface");
    must(set_option(fd, SOL_PACKET, PACKET_FANOUT, group), "join a fanout group");
    waits[wait_count++] = (struct pollfd){.fd = fd, .events = POLLIN};
}

/* Fill this much of the kernel's memory, a little at a time, and free it again, so that a ring gets the same pages.
 *
 * The kernel clears a new ring without yielding. Pages that a hypervisor has yet to back take it 30 times as long,
 * during which no other engine's packet leaves that core. */
static void prefault_kernel_memory(int bytes) {
    static char zeros[1 << 20];
    int holders[MOST_HOLDERS], count = 0, ends[2];
    while (bytes > 0 && count < MOST_HOLDERS && !socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends)) {
        set_option(ends[0], SOL_SOCKET, SO_SNDBUF, sizeof zeros / 4);
        bytes -= write(ends[0], zeros, sizeof zeros);
        close(ends[0]);
        holders[count++] = ends[1];
    }
    while (count) close(holders[--count]);
}

/* In a thread, since it waits for an RCU grace period. It gives NULL if there is no memory for the ring. */
static void *make_ring(void *argument) {
    struct port *port = argument;
    int block = port->frame_size > RING_BLOCK_BYTES ? port->frame_size : RING_BLOCK_BYTES;
    struct tpacket_req ring = {block, port->buffer_bytes / block, port->frame_size, port->frames};
    prefault_kernel_memory(port->buffer_bytes);
    return setsockopt(port->ring_in, SOL_PACKET, PACKET_RX_RING, &ring, sizeof ring) ? NULL : port;
}

static void begin_ring(struct port *port) {
    port->ring_in = packet_socket();
    port->frames = port->buffer_bytes / port->frame_size;
    must(set_option(port->ring_in, SOL_PACKET, PACKET_VERSION, TPACKET_V2), "choose a ring format");
    must(set_option(port->ring_in, SOL_PACKET, PACKET_RESERVE, TAG_BYTES), "keep room for VLAN tags");
    port->stage = pthread_create(&port->ring_maker, NULL, make_ring, port) ? RING_TRIED : MAKING_RING;
}

/* From one frame to the next, send frames to the ring. It does not tell marks, so those that name a queue stay. */
static void switch_to_ring(struct port *port) {
    struct sock_filter refuse = BPF_STMT(BPF_RET | BPF_K, 0);
    struct sock_filter choose_member[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_MARK),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, ~QUEUE_BITS),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, QUEUE_MARK, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, 1),
    };
    struct sock_fprog refusal = {1, &refuse}, choice = {sizeof choose_member / sizeof *choose_member, choose_member};
    port->ring = mmap(NULL, port->buffer_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, port->ring_in, 0);
    must(port->ring != MAP_FAILED, "map a receive ring");
    int group;
    must(!getsockopt(port->plain, SOL_PACKET, PACKET_FANOUT, &group, &(socklen_t){sizeof group}), "find a group");
    /* Between binding and joining, the ring would get a second copy of each frame. */
    must(!setsockopt(port->ring_in, SOL_SOCKET, SO_ATTACH_FILTER, &refusal, sizeof refusal), "filter frames");
    listen_to_side(port, port->ring_in, group);
    must(set_option(port->ring_in, SOL_SOCKET, SO_DETACH_FILTER, 0), "stop filtering frames");
    must(!setsockopt(port->plain, SOL_PACKET, PACKET_FANOUT_DATA, &choice, sizeof choice), "sort frames by marks");
}

void open_port(int side, int out, int mtu, bool ethernet, int buffer_bytes) {
    struct port *port = &ports[port_count++];
    *port = (struct port){.ring_in = -1, .bound_out = -1, .side_index = side, .out_index = out};
    port->ip_offset = ethernet ? ETH_HLEN : 0;
    port->buffer_bytes = buffer_bytes;
    port->frame_size = 2048;
    while (port->frame_size < mtu + 128) port->frame_size *= 2;
    must((port->received = malloc((size_t)BATCH * port->frame_size)), "make room for frames");

    port->plain = packet_socket();
    must(set_option(port->plain, SOL_SOCKET, SO_TIMESTAMPNS, 1), "have frames stamped");
    must(set_option(port->plain, SOL_PACKET, PACKET_AUXDATA, 1), "ask for VLAN tags");
    enlarge_send_buffer(port->plain);
    set_option(port->plain, SOL_SOCKET, SO_TIMESTAMPING, SOF_TIMESTAMPING_OPT_TSONLY);
    bool has_room = enlarge_queue(port->plain, buffer_bytes);
    listen_to_side(port, port->plain, (PACKET_FANOUT_CBPF | PACKET_FANOUT_FLAG_UNIQUEID) << 16);
    if (!has_room) begin_ring(port);
}

void start_ports(void) {
    for (struct port *port = ports; port < ports + port_count; port++) {
        if (port->stage == NO_RING) continue;
        void *made = NULL;
        if (port->stage == MAKING_RING) pthread_join(port->ring_maker, &made);
        if (!made) errx(1, "cannot make a receive ring");
        port->stage = RING_TRIED;
        switch_to_ring(port);
    }
}

bool read_marks(void) {
    for (struct port *port = ports; port < ports + port_count; port++)
        if (!set_option(port->plain, SOL_SOCKET, SO_RCVMARK, 1)) return false;
    return true;
}

/* Give the link one frame, which has TAG_BYTES of room before it. `facts` has its length and its VLAN tag. */
static void arrive(struct link *link, struct port *port, uint8_t *frame, struct tpacket_auxdata facts, int64_t at_ns,
                   uint32_t mark) {
    if (facts.tp_snaplen < facts.tp_len) {
        link->dropped++;
        return;
    }
    int64_t now = now_ns();
    struct arrival arrival = {.port = port - ports, .out = port->out_index, .mark = mark, .frame = frame};
    arrival.at_ns = at_ns < now ? at_ns : now; /* the wall clock may have been set back */
    arrival.length = facts.tp_len;
    arrival.ip_offset = port->ip_offset;
    if (facts.tp_status & TP_STATUS_VLAN_VALID) {
        /* The kernel took the tag out. From a tunnel's packet, it took four bytes that only looked like one. */
        uint16_t tag[] = {htons(facts.tp_vlan_tpid), htons(facts.tp_vlan_tci)};
        arrival.frame = memmove(frame - TAG_BYTES, frame, 2 * ETH_ALEN);
        memcpy(frame - TAG_BYTES + 2 * ETH_ALEN, tag, TAG_BYTES);
        arrival.length += TAG_BYTES;
        if (port->ip_offset) arrival.ip_offset += TAG_BYTES;
    }
    link_arrive(link, &arrival);
}

static int receive_ring(struct link *link, struct port *port) {
    int count = 0;
    for (int64_t offset = 0; count < 4 * BATCH; count++) {
        struct tpacket2_hdr *head = (void *)(port->ring + (size_t)port->next * port->frame_size);
        if (!(__atomic_load_n(&head->tp_status, __ATOMIC_ACQUIRE) & TP_STATUS_USER)) break;
        if (!count) offset = wall_offset_ns();
        struct tpacket_auxdata facts = {.tp_status = head->tp_status, .tp_len = head->tp_len};
        facts.tp_snaplen = head->tp_snaplen;
        facts.tp_vlan_tci = head->tp_vlan_tci;
        facts.tp_vlan_tpid = head->tp_vlan_tpid;
        int64_t at_ns = head->tp_sec * (int64_t)SECOND + head->tp_nsec - offset;
        arrive(link, port, (uint8_t *)head + head->tp_mac, facts, at_ns, 0);
        __atomic_store_n(&head->tp_status, TP_STATUS_KERNEL, __ATOMIC_RELEASE);
        port->next = (port->next + 1) % port->frames;
    }
    return count;
}

static int receive_batch(struct link *link, struct port *port) {
    static union control_message controls[BATCH];
    struct mmsghdr messages[BATCH];
    struct iovec frames[BATCH];
    for (int i = 0; i < BATCH; i++) {
        uint8_t *room = port->received + (size_t)i * port->frame_size;
        frames[i] = (struct iovec){room + TAG_BYTES, port->frame_size - TAG_BYTES};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &frames[i], .msg_iovlen = 1, .msg_control = &controls[i]};
        messages[i].msg_hdr.msg_controllen = sizeof controls[i];
    }
    int count = recvmmsg(port->plain, messages, BATCH, MSG_DONTWAIT, NULL);
    if (count < 0) check_side(errno);
    if (count <= 0) return 0;
    int64_t offset = wall_offset_ns();
    for (int i = 0; i < count; i++) {
        struct tpacket_auxdata facts = {0};
        struct timespec stamp = {0};
        uint32_t mark = 0;
        struct msghdr *message = &messages[i].msg_hdr;
        for (struct cmsghdr *note = CMSG_FIRSTHDR(message); note; note = CMSG_NXTHDR(message, note)) {
            if (note->cmsg_level == SOL_PACKET) memcpy(&facts, CMSG_DATA(note), sizeof facts);
            else if (note->cmsg_type == SO_TIMESTAMPNS) memcpy(&stamp, CMSG_DATA(note), sizeof stamp);
            else if (note->cmsg_type == SO_MARK) memcpy(&mark, CMSG_DATA(note), sizeof mark);
        }
        facts.tp_snaplen = messages[i].msg_len;
        arrive(link, port, frames[i].iov_base, facts, nanoseconds(stamp) - offset, mark);
    }
    return count;
}

static int receive_plain(struct link *link, struct port *port, int most) {
    int count = 0;
    for (int more = BATCH; more == BATCH && count < most; count += more) more = receive_batch(link, port);
    return count;
}

/* Given the frames that just came: equip the port if they make its traffic heavy, or switch to a ring that is ready. */
static void follow_traffic(struct link *link, struct port *port, int frames) {
    void *made;
    if (port->bound_out < 0) {
        int64_t window = now_ns() / HEAVY_WINDOW_NS;
        port->window_frames = window == port->window ? port->window_frames + frames : frames;
        port->window = window;
        if (port->window_frames < HEAVY_FRAMES) return;
        open_bound_out(port);
        if (port->stage == NO_RING) begin_ring(port);
    } else if (port->stage == MAKING_RING && !pthread_tryjoin_np(port->ring_maker, &made)) {
        port->stage = RING_TRIED;
        if (!made) return;
        switch_to_ring(port);
        /* All that the queue holds is older than the ring's first frame. The kernel doubled its size. */
        receive_plain(link, port, 2 * port->buffer_bytes / LEAST_QUEUED_BYTES);
    }
}

/* Empty a socket's queue of transmit timestamps, and give the last, on the wall clock, or 0. */
static int64_t take_send_stamp_ns(int fd) {
    struct timespec stamp = {0};
    while (true) {
        union control_message control = {0};
        struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
        if (recvmsg(fd, &message, MSG_ERRQUEUE | MSG_DONTWAIT) < 0) return nanoseconds(stamp);
        if (control.head.cmsg_level == SOL_SOCKET && control.head.cmsg_type == SO_TIMESTAMPNS)
            memcpy(&stamp, CMSG_DATA(&control.head), sizeof stamp);
    }
}

static void take_errors(int fd) {
    take_send_stamp_ns(fd); /* a stamp that came too late for `send_now` also counts as an error */
    int error = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    check_side(error);
}

/* A ring is read without asking the kernel, since polling it takes a lock that the arriving frames need. */
int receive(struct link *link) {
    int total = 0;
    if (poll(waits + 1, port_count, 0) < 0) return 0;
    for (int i = 0; i < port_count; i++) {
        struct port *port = &ports[i];
        short events = waits[1 + i].revents;
        if (events & POLLERR) take_errors(port->plain);
        int frames = events & POLLIN ? receive_plain(link, port, 4 * BATCH) : 0;
        if (port->ring) frames += receive_ring(link, port);
        if (frames) follow_traffic(link, port, frames);
        total += frames;
    }
    return total;
}

/* Send a port's batch. If `timed`, ask for a transmit timestamp of its first packet. */
static void flush(struct link *link, struct port *port, bool timed) {
    union control_message control = {.head = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SO_TIMESTAMPING}};
    struct mmsghdr messages[BATCH];
    struct iovec frames[BATCH];
    struct sockaddr_ll out = {AF_PACKET, .sll_ifindex = port->out_index};
    bool is_bound = port->bound_out >= 0 && !timed; /* timestamps come back on the plain socket */
    int sender = is_bound ? port->bound_out : port->plain;
    struct sockaddr_ll *to = is_bound ? NULL : &out;
    for (int i = 0; i < port->queued; i++) {
        frames[i] = (struct iovec){port->batch[i]->frame, port->batch[i]->length};
        messages[i] = (struct mmsghdr){.msg_hdr = {to, sizeof out, .msg_iov = &frames[i], .msg_iovlen = 1}};
    }
    if (timed) {
        memcpy(CMSG_DATA(&control.head), &(int){SOF_TIMESTAMPING_TX_SOFTWARE}, sizeof(int));
        messages[0].msg_hdr.msg_control = &control;
        messages[0].msg_hdr.msg_controllen = CMSG_SPACE(sizeof(int));
    }
    for (int done = 0; done < port->queued;) {
        int sent = sendmmsg(sender, messages + done, port->queued - done, MSG_DONTWAIT);
        if (sent <= 0) link->dropped++;
        done += sent > 0 ? sent : 1; /* a frame that cannot be sent is skipped */
    }
    while (port->queued) free(port->batch[--port->queued]);
}

void send_later(struct link *link, struct packet *packet) {
    struct port *port = &ports[packet->port];
    port->batch[port->queued++] = packet;
    if (port->queued == BATCH) flush(link, port, false);
}

int64_t send_now(struct link *link, bool timed) {
    struct port *first = NULL;
    for (struct port *port = ports; port < ports + port_count; port++) {
        if (!port->queued) continue;
        if (!first) first = port;
        flush(link, port, timed && port == first);
    }
    return timed && first ? take_send_stamp_ns(first->plain) : 0;
}

void count_drops(struct link *link) {
    for (int i = 1; i < wait_count; i++) {
        struct tpacket_stats stats;
        socklen_t size = sizeof stats;
        if (!getsockopt(waits[i].fd, SOL_PACKET, PACKET_STATISTICS, &stats, &size)) link->dropped += stats.tp_drops;
    }
}

bool await(int fd, const struct timespec *timeout, bool for_frames) {
    waits[0] = (struct pollfd){.fd = fd, .events = POLLIN};
    return ppoll(waits, for_frames ? wait_count : 1, timeout, NULL) > 0 && waits[0].revents;
}
