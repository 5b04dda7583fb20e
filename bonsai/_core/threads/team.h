/* Running the shares of a job on several threads. `machine` holds the code, once for the process,
 * and hands `run_shares` to the other extensions in a capsule. */
#ifndef BONSAI_TEAM_H
#define BONSAI_TEAM_H

#define MOST_SHARES 1024
#define RUN_SHARES_CAPSULE "bonsai._core.machine.run_shares"

typedef void Share(void* job, int index);
typedef void RunShares(Share* share, void* job, int n);

/* Call share(job, i) once for each i below n, and return when all calls have. They may run at once
 * or one after another, so none may wait for another. */
RunShares run_shares;

/* Let the workers that start from now on use these cores. With none, they inherit their caller's. */
void place_workers(const int* cores, int n);

#endif
