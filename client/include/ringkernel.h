/* ringkernel's client for C99 and C++. It calls a kernel that another process serves, by
 * `ringkernel serve` or `Kernel.serve`, and needs neither Python nor CUDA.
 *
 * Every later release keeps these names, numbers and meanings. What passes between the library and
 * the server is private, so take both from one installation; rk_connect refuses any other pair.
 *
 * After rk_connect nothing allocates memory. A call makes a system call only to wake a server that
 * has been idle, once it has waited longer than rk_set_spin allows, or if another thread is using
 * the same client at that instant. So give a thread that has a deadline a client of its own.
 *
 * Times are in seconds. Every `error` may be NULL, and is written only if the result is not RK_OK.
 */
#ifndef RINGKERNEL_H
#define RINGKERNEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RK_FOREVER (-1.0) /* As a timeout. */

typedef enum rk_status {
  RK_OK = 0,
  RK_PENDING = 1,      /* rk_poll: the reply has not come yet. */
  RK_INVALID = 2,      /* An argument is wrong. Nothing was sent or changed. */
  RK_NO_SERVER = 3,    /* rk_connect: no server answered in time. */
  RK_REFUSED = 4,      /* rk_connect: it is another user's, is full, or serves no kernel. */
  RK_MISMATCH = 5,     /* The server is of another release, or a handler has other types. */
  RK_NO_HANDLER = 6,   /* rk_find: none of that name is served. */
  RK_FULL = 7,         /* There was no room for the request. It was not sent. */
  RK_TIMEOUT = 8,      /* No reply came in time. The request may still be handled. */
  RK_FAILED = 9,       /* The handler failed this message. The kernel goes on. */
  RK_DEVICE_LOST = 10, /* The GPU faulted. An isolated kernel is restarted, so try again. */
  RK_GONE = 11,        /* The server has closed or died. Close the client and connect again. */
  RK_SYSTEM = 12       /* rk_connect: the system had no memory or no file to spare. */
} rk_status;

typedef struct rk_error {
  rk_status status;
  int32_t code; /* With RK_FAILED, what the handler gave to `ctx.fail`. Otherwise 0. */
  /* 1 if the request had been sent, so that it may have been handled and sending it again could
   * repeat its effect. With 0 the kernel has never seen it. */
  int32_t was_sent;
  int32_t reserved[5];
  char message[480]; /* UTF-8, ending in a zero. */
} rk_error;

typedef struct rk_client rk_client;

/* It belongs to its client, and lasts until that is closed. Later releases may add fields. */
typedef struct rk_handler {
  const char* name;
  const char* request_type; /* As in "float32[48]" or "{x: int32, y: int32}", or "None". */
  const char* reply_type;
  size_t request_size; /* Of the C struct that `ringkernel header` writes, or 0 for "None". */
  size_t reply_size;
} rk_handler;

/* Stands for a submitted message until rk_poll has given its result. It is never 0, and a process
 * is never given the same one twice. */
typedef uint64_t rk_ticket;

/* Waits up to `timeout` for a server to be at the socket `path`. A failure sets `*client` to NULL.
 * Threads may share a client. A forked child must connect for itself. */
rk_status rk_connect(const char* path, double timeout, rk_client** client, rk_error* error);

/* Waits for the client's messages, unless 5 s pass in which none finishes, and frees it whatever
 * the result. That is RK_TIMEOUT or RK_GONE if messages were left, which may never be handled. No
 * other thread may be using the client. NULL is allowed. */
rk_status rk_close(rk_client* client, rk_error* error);

/* Looks a handler up. `types` is the NAME_TYPES that `ringkernel header` wrote with its structs, so
 * that a model with other types is refused. With NULL, any types are taken. */
rk_status rk_find(const rk_client* client, const char* name, const char* types,
                  const rk_handler** handler, rk_error* error);

/* Lists the handlers: `index` counts from 0, and past the last the result is NULL. */
const rk_handler* rk_handler_at(const rk_client* client, size_t index);

/* Sends a request and waits for its reply. Each size must be the handler's own, and a pointer may
 * be NULL if its size is 0. `reply` is written only with RK_OK, and may be the request's memory. */
rk_status rk_call(rk_client* client, const rk_handler* handler, const void* request,
                  size_t request_size, void* reply, size_t reply_size, double timeout,
                  rk_error* error);

/* Copies a request into the ring, waiting up to `timeout` for room. Messages are handled in the
 * order that they were sent. Up to rk_capacity tickets can be out; one more is RK_FULL at once. */
rk_status rk_submit(rk_client* client, const rk_handler* handler, const void* request,
                    size_t request_size, double timeout, rk_ticket* ticket, rk_error* error);

/* Waits up to `timeout`, which may be 0, for a ticket's reply. Tickets may be polled in any order.
 * After RK_PENDING or RK_INVALID the ticket is still good, and after anything else it is spent. */
rk_status rk_poll(rk_client* client, rk_ticket ticket, void* reply, size_t reply_size,
                  double timeout, rk_error* error);

/* For a kernel with several instances, which rk_call and rk_submit refuse. They count from 0. */
rk_status rk_call_instance(rk_client* client, const rk_handler* handler, uint32_t instance,
                           const void* request, size_t request_size, void* reply,
                           size_t reply_size, double timeout, rk_error* error);
rk_status rk_submit_instance(rk_client* client, const rk_handler* handler, uint32_t instance,
                             const void* request, size_t request_size, double timeout,
                             rk_ticket* ticket, rk_error* error);

/* How many instances the kernel has, and how many messages the client can have in flight. */
uint32_t rk_instances(const rk_client* client);
uint32_t rk_capacity(const rk_client* client);

/* A wait spins until the server has owed a reply for this long, which is 0.1 s at first. From then
 * on it sleeps between looks, and only then can it notice that the server has died. */
rk_status rk_set_spin(rk_client* client, double seconds, rk_error* error);

/* The name of a status, as in "RK_GONE". */
const char* rk_status_name(rk_status status);

#ifdef __cplusplus
}
#endif

#endif
