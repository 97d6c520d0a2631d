/* A barrier for threads that meet every few hundred microseconds, too often to sleep. */
#ifndef DOSTK_BARRIER_H
#define DOSTK_BARRIER_H

#include <sched.h>

typedef struct { int arrived, generation, aborted; } Barrier;

static inline void abort_barrier(Barrier *barrier) {
    __atomic_store_n(&barrier->aborted, 1, __ATOMIC_RELAXED);
}

/* Returns 0 if the barrier was aborted. */
static inline int wait_for_all(Barrier *barrier, int n_threads) {
    if (n_threads == 1) return 1;
    int generation = __atomic_load_n(&barrier->generation, __ATOMIC_ACQUIRE);
    if (__atomic_add_fetch(&barrier->arrived, 1, __ATOMIC_ACQ_REL) == n_threads) {
        __atomic_store_n(&barrier->arrived, 0, __ATOMIC_RELAXED);
        __atomic_add_fetch(&barrier->generation, 1, __ATOMIC_RELEASE);
        return 1;
    }
    for (long spins = 0; __atomic_load_n(&barrier->generation, __ATOMIC_ACQUIRE) == generation;) {
        if (__atomic_load_n(&barrier->aborted, __ATOMIC_RELAXED)) return 0;
        /* The others may be waiting for this core. But a yield can cost a whole time slice, so it
         * comes only after some 100 microseconds. If that is common, Crew uses fewer threads. */
        if (++spins > 300000) sched_yield();
    }
    return 1;
}

#endif
