/* A team of threads that does not wait for those who are absent.
 *
 * Each calling thread has workers of its own. It opens the shares of a job and runs the first.
 * Worker i takes share i, so it meets the same rows in each loop, and whoever has finished takes
 * any share that is still open. A worker that has no core just then thus delays nobody, and with
 * no worker at all the caller does the whole job. */
#define _GNU_SOURCE
#include "team.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "bell.h"

#define CACHE_LINE 64
#define STACK_BYTES (8 << 20) /* as is usual on Linux; macOS would give a worker 512 KiB */

/* In nanoseconds. A worker stays awake across the Python code between two rounds, but keeps offering
 * its core to others. A caller waits about as long as a share takes, then frees its core for a
 * worker that was stopped in the middle of one. */
enum { WORKER_SPIN = 1000000, YIELD_EVERY = 5000, CALLER_SPIN = 200000 };

typedef struct Team Team;

typedef struct {
    _Alignas(CACHE_LINE) atomic_bool is_asleep;
    Bell bell;
    Team* team;
    int index;
    pthread_t thread;
} Member;

struct Team {
    Share* share;
    void* job;
    int n_shares;
    atomic_bool is_ending;
    atomic_bool is_open[MOST_SHARES];
    _Alignas(CACHE_LINE) atomic_int n_unfinished;
    _Alignas(CACHE_LINE) int n_members;
    Member members[MOST_SHARES]; /* the caller, then its workers */
};

static pthread_key_t own_team;
static bool has_key;
static _Thread_local bool is_in_job;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* The caller waits for the end of its job, and a worker for its share or the end of the team. */
static bool is_called(const Member* member) {
    Team* team = member->team;
    if (member->index == 0) return team->n_unfinished == 0;
    return team->is_open[member->index] || team->is_ending;
}

static void wake(Member* member) {
    if (member->is_asleep && atomic_exchange(&member->is_asleep, false)) ring(&member->bell);
}

/* Whoever clears `is_asleep` for another rings once, so no call is missed and no ring left over. */
static void sleep_until_woken(Member* member) {
    member->is_asleep = true;
    if (is_called(member) && atomic_exchange(&member->is_asleep, false)) return;
    wait_for_ring(&member->bell);
}

static bool spin(const Member* member, int64_t duration) {
    for (int64_t end = now() + duration; now() < end; relax())
        if (is_called(member)) return true;
    return false;
}

static bool take(Team* team, int index) {
    return team->is_open[index] && atomic_exchange(&team->is_open[index], false);
}

/* Run a share that has been taken, and then any others that are open. The job cannot end, nor the
 * next begin, until they are counted as finished. */
static void run_from(Team* team, int first) {
    int n = team->n_shares, n_run = 1;
    team->share(team->job, first);
    for (int step = 1; step < n; step++) {
        int index = (first + step) % n;
        if (take(team, index)) {
            team->share(team->job, index);
            n_run++;
        }
    }
    if (atomic_fetch_sub(&team->n_unfinished, n_run) == n_run) wake(&team->members[0]);
}

static void wait_for_share(Member* worker) {
    int64_t end = now() + WORKER_SPIN;
    while (!spin(worker, YIELD_EVERY)) {
        if (now() > end) return sleep_until_woken(worker);
        sched_yield();
    }
}

static void* work(void* member) {
    Member* worker = member;
    is_in_job = true;
    while (!worker->team->is_ending) {
        if (take(worker->team, worker->index)) run_from(worker->team, worker->index);
        wait_for_share(worker);
    }
    return NULL;
}

#ifdef __linux__
static cpu_set_t worker_cores;

void place_workers(const int* cores, int n) {
    cpu_set_t listed;
    CPU_ZERO(&listed);
    for (int i = 0; i < n; i++) CPU_SET(cores[i], &listed);
    worker_cores = listed;
}

static void set_up(pthread_t thread) {
    pthread_setname_np(thread, "bonsai-worker");
    if (CPU_COUNT(&worker_cores)) pthread_setaffinity_np(thread, sizeof(cpu_set_t), &worker_cores);
}
#else
void place_workers(const int* cores, int n) {}
static void set_up(pthread_t thread) {}
#endif

static bool start_worker(Member* worker) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before; /* signals are for the program's own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&worker->thread, &attributes, work, worker) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (has_started) set_up(worker->thread);
    return has_started;
}

static bool add_member(Team* team) {
    Member* member = &team->members[team->n_members];
    *member = (Member){.team = team, .index = team->n_members};
    if (!make_bell(&member->bell)) return false;
    if (member->index > 0 && !start_worker(member)) return false;
    team->n_members++;
    return true;
}

static void end_team(void* ended) {
    Team* team = ended;
    team->is_ending = true;
    for (int i = 1; i < team->n_members; i++) wake(&team->members[i]);
    for (int i = 1; i < team->n_members; i++) pthread_join(team->members[i].thread, NULL);
    for (int i = 0; i < team->n_members; i++) drop_bell(&team->members[i].bell);
    free(team);
}

/* A forked child has none of the workers, and starts its own. */
static void forget_team(void) {
    free(pthread_getspecific(own_team));
    pthread_setspecific(own_team, NULL);
}

__attribute__((constructor)) static void prepare(void) {
    has_key = !pthread_key_create(&own_team, end_team) && !pthread_atfork(NULL, NULL, forget_team);
}

/* Return this thread's team, with n members if the system grants them, or NULL without a worker. */
static Team* gather(int n) {
    Team* team = pthread_getspecific(own_team);
    if (team == NULL) {
        if ((team = aligned_alloc(CACHE_LINE, sizeof(Team))) == NULL) return NULL;
        memset(team, 0, offsetof(Team, members));
        if (pthread_setspecific(own_team, team) != 0) {
            free(team);
            return NULL;
        }
    }
    while (team->n_members < n && add_member(team)) continue;
    return team->n_members > 1 ? team : NULL;
}

void run_shares(Share* share, void* job, int n) {
    Team* team = n > 1 && has_key && !is_in_job ? gather(n) : NULL;
    if (team == NULL) {
        for (int i = 0; i < n; i++) share(job, i);
        return;
    }
    team->share = share;
    team->job = job;
    team->n_shares = n;
    atomic_store_explicit(&team->n_unfinished, n, memory_order_relaxed);
    for (int i = 1; i < n; i++) atomic_store_explicit(&team->is_open[i], true, memory_order_release);
    atomic_thread_fence(memory_order_seq_cst);
    for (int i = 1; i < n && i < team->n_members; i++) wake(&team->members[i]);
    is_in_job = true;
    run_from(team, 0);
    is_in_job = false;
    Member* caller = &team->members[0];
    if (spin(caller, CALLER_SPIN)) return;
    while (!is_called(caller)) sleep_until_woken(caller);
}
