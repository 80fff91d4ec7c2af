#include "policy/spin.h"

#define CREDIT_MAX 16
#define MISS_COST 2 /* so spinning goes on while two waits in three are short */
/* A failed try can delay the thread that it waits for. This keeps such tries out of the p99.9. */
#define MISS_SLEEPS_MAX 1024
/* A thread that spins is not run ahead of others, as one that wakes is, and loses a time slice. */
#define PREEMPTED_AFTER (SPIN_TIME + 500 * USEC)
#define PREEMPTION_SLEEPS_MIN 1024
#define PREEMPTION_SLEEPS_MAX 65536

bool spin_begin(struct spin *spin)
{
    if (spin->sleeps == 0)
        return true;
    spin->sleeps--;
    return false;
}

static void back_off(struct spin *spin, unsigned *sleeps, unsigned least, unsigned most)
{
    *sleeps = (unsigned)min_u64(max_u64(UINT64_C(2) * *sleeps, least), most);
    spin->sleeps = *sleeps;
    spin->credit = 0;
}

void spin_end(struct spin *spin, uint64_t lasted)
{
    if (lasted < SPIN_TIME) {
        spin->credit += spin->credit < CREDIT_MAX;
        spin->sleeps_after_miss -= spin->sleeps_after_miss > 0;
        spin->sleeps_after_preemption -= spin->sleeps_after_preemption > 0;
    } else if (lasted >= PREEMPTED_AFTER) {
        back_off(spin, &spin->sleeps_after_preemption, PREEMPTION_SLEEPS_MIN,
                 PREEMPTION_SLEEPS_MAX);
    } else if (spin->credit >= MISS_COST) {
        spin->credit -= MISS_COST;
    } else {
        back_off(spin, &spin->sleeps_after_miss, 1, MISS_SLEEPS_MAX);
    }
}
