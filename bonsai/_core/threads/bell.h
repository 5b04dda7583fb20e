/* A semaphore for one sleeper. macOS has no unnamed ones, and those of its dispatch library do not
 * survive a fork. Linux's is kept, because ringing it never waits for a sleeper without a core. */
#ifndef BONSAI_BELL_H
#define BONSAI_BELL_H

#include <stdbool.h>

#ifdef __linux__
#include <semaphore.h>

typedef sem_t Bell;

static inline bool make_bell(Bell* bell) { return sem_init(bell, 0, 0) == 0; }
static inline void drop_bell(Bell* bell) { sem_destroy(bell); }
static inline void ring(Bell* bell) { sem_post(bell); }

static inline void wait_for_ring(Bell* bell) {
    while (sem_wait(bell) != 0) continue; /* a signal interrupted it */
}
#else
#include <pthread.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t change;
    bool has_rung;
} Bell;

static inline bool make_bell(Bell* bell) {
    bell->has_rung = false;
    return !pthread_mutex_init(&bell->lock, NULL) && !pthread_cond_init(&bell->change, NULL);
}

static inline void drop_bell(Bell* bell) {
    pthread_cond_destroy(&bell->change);
    pthread_mutex_destroy(&bell->lock);
}

static inline void ring(Bell* bell) {
    pthread_mutex_lock(&bell->lock);
    bell->has_rung = true;
    pthread_cond_signal(&bell->change);
    pthread_mutex_unlock(&bell->lock);
}

static inline void wait_for_ring(Bell* bell) {
    pthread_mutex_lock(&bell->lock);
    while (!bell->has_rung) pthread_cond_wait(&bell->change, &bell->lock);
    bell->has_rung = false;
    pthread_mutex_unlock(&bell->lock);
}
#endif

#endif
