#include "fabric/rdma/interrupt.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

/* Ignored by default, and sent by the kernel only to a process that asks for it. */
#define SIGNAL SIGURG

static void do_nothing(int number)
{
    (void)number;
}

static void change_mask(int how)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGNAL);
    pthread_sigmask(how, &set, NULL);
}

void interruptible_begin(struct interruptible *call)
{
    sigaction(SIGNAL, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    change_mask(SIG_UNBLOCK);
    call->thread = gettid();
}

void interruptible_end(struct interruptible *call)
{
    call->thread = 0;
    change_mask(SIG_BLOCK);
}

void interrupt(struct interruptible *call)
{
    pid_t thread = call->thread;

    if (thread)
        tgkill(getpid(), thread, SIGNAL);
}
