/* A packet's path: classification, loss, duplication, the delay line and then the bottleneck. */
#include "impair.h"

#include <stdlib.h>
#include <string.h>

#define FRAGMENT_HEADER 44

static double uniform(struct link *link) { /* splitmix64 */
    uint64_t z = link->random += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return ((z ^ z >> 31) >> 11) * 0x1p-53;
}

static int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }

static bool before(const struct event *a, const struct event *b) {
    return a->due_ns != b->due_ns ? a->due_ns < b->due_ns : a->order < b->order;
}

static void push(struct link *link, int64_t due_ns, struct packet *packet) {
    struct event event = {due_ns, link->order++, packet};
    int64_t at = link->events++;
    for (; at && before(&event, &link->heap[(at - 1) / 2]); at = (at - 1) / 2) link->heap[at] = link->heap[(at - 1) / 2];
    link->heap[at] = event;
}

static struct event pop(struct link *link) {
    struct event first = link->heap[0], last = link->heap[--link->events];
    int64_t at = 0;
    for (int64_t child; (child = 2 * at + 1) < link->events; at = child) {
        if (child + 1 < link->events && before(&link->heap[child + 1], &link->heap[child])) child++;
        if (!before(&link->heap[child], &last)) break;
        link->heap[at] = link->heap[child];
    }
    link->heap[at] = last;
    return first;
}

static struct queue *classify(struct link *link, const uint8_t *ip, int length) {
    int version = length > 0 ? ip[0] >> 4 : 0, protocol, header, ports[2] = {0, 0};
    bool first_fragment = true;
    uint64_t address[4] = {0};
    if (version == 4 && length >= 20) {
        memcpy(&address[0], ip + 12, 4);
        memcpy(&address[2], ip + 16, 4);
        protocol = ip[9], header = (ip[0] & 15) * 4, first_fragment = !(ip[6] & 0x1f) && !ip[7];
    } else if (version == 6 && length >= 40) {
        memcpy(address, ip + 8, 32);
        protocol = ip[6], header = 40;
        if (protocol == FRAGMENT_HEADER && length >= 48)
            protocol = ip[40], header = 48, first_fragment = !ip[42] && !(ip[43] & 0xf8);
    } else {
        return NULL;
    }
    if (first_fragment && length >= header + 4)
        for (int end = 0; end < 2; end++) ports[end] = ip[header + 2 * end] << 8 | ip[header + 2 * end + 1];

    for (struct queue *q = link->queues; q < link->queues + link->queue_count; q++) {
        uint64_t differs = 0;
        for (int word = 0; word < 4; word++) differs |= (address[word] & q->mask[word]) ^ q->address[word];
        if (differs || q->version != version) continue;
        if (q->protocols[0] && protocol != q->protocols[0] && protocol != q->protocols[1]) continue;
        if (!q->port || q->port == ports[0] || q->port == ports[1]) return q;
    }
    return NULL;
}

static const struct step *step_at(const struct link *link, const struct queue *queue, int64_t at_ns) {
    const struct timeline *timeline = &link->timelines[queue->timeline];
    int64_t elapsed = at_ns > link->epoch_ns ? at_ns - link->epoch_ns : 0;
    if (timeline->period_ns) elapsed %= timeline->period_ns;
    int low = 0, high = timeline->count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (timeline->steps[middle].start_ns <= elapsed) low = middle;
        else high = middle;
    }
    return &timeline->steps[low];
}

static void hold(struct link *link, struct queue *queue, int64_t due_ns, int port, const uint8_t *frame, int length) {
    if (link->events == link->room) {
        int64_t room = link->room * 2 + 64;
        struct event *heap = realloc(link->heap, room * sizeof *heap);
        if (heap) link->heap = heap, link->room = room;
    }
    bool fits = link->events < link->room && link->bytes + length <= link->byte_limit;
    struct packet *packet = fits ? malloc(sizeof *packet + length) : NULL;
    if (!packet) {
        link->dropped++;
        return;
    }
    *packet = (struct packet){.queue = queue, .port = port, .length = length};
    memcpy(packet->frame, frame, length);
    link->bytes += length;
    if (queue) queue->held++;
    push(link, due_ns, packet);
}

void link_arrive(struct link *link, int64_t at_ns, int port, const uint8_t *frame, int length) {
    struct queue *queue = classify(link, frame + ETHERNET, length - ETHERNET);
    if (!queue) return hold(link, NULL, at_ns, port, frame, length);
    const struct step *step = step_at(link, queue, at_ns);
    if ((queue->losing = uniform(link) < step->loss[queue->losing])) {
        queue->lost++;
        return;
    }
    for (int copies = 1 + (uniform(link) < step->duplicate); copies--;) {
        int64_t delay_ns = step->delay_ns;
        if (step->jitter_ns) {
            const struct table *table = &link->tables[step->table];
            delay_ns += (int64_t)(step->jitter_ns * table->values[(int)(uniform(link) * table->count)]);
        }
        int64_t due_ns = at_ns + later(delay_ns, 0);
        queue->last_due_ns = later(queue->last_due_ns, due_ns);
        hold(link, queue, step->reorder ? due_ns : queue->last_due_ns, port, frame, length);
    }
}

int64_t link_next_ns(const struct link *link) { return link->events ? link->heap[0].due_ns : NEVER; }

struct packet *link_depart(struct link *link, int64_t now_ns) {
    while (link->events && link->heap[0].due_ns <= now_ns) {
        struct event event = pop(link);
        struct packet *packet = event.packet;
        struct queue *queue = packet->queue;
        bool overflows = false;
        if (queue && packet->in_bottleneck) {
            queue->waiting--;
        } else if (queue) {
            /* Reckoned from when the packet was due, so that a late wake-up does not slow the line. */
            const struct step *step = step_at(link, queue, event.due_ns);
            overflows = step->rate_bps && queue->waiting >= step->queue_limit;
            if (!overflows && (step->rate_bps || queue->waiting)) {
                int64_t sending_ns = step->rate_bps ? (packet->length - ETHERNET) * 8000000000 / step->rate_bps : 0;
                queue->busy_until_ns = later(queue->busy_until_ns, event.due_ns) + sending_ns;
                queue->waiting++;
                packet->in_bottleneck = true;
                push(link, queue->busy_until_ns, packet);
                continue;
            }
        }
        link->bytes -= packet->length;
        if (queue) queue->held--, queue->overflowed += overflows, queue->passed += !overflows;
        if (!overflows) return packet;
        free(packet);
    }
    return NULL;
}
