/* An all-reduce with MPICH. Its ABI is fixed, so the tests need no development package. */

#include <stdio.h>
#include <unistd.h>

enum { COMM_WORLD = 0x44000000, INT = 0x4c000405, SUM = 0x58000003 };

int MPI_Init(int *count, char ***arguments);
int MPI_Comm_rank(int communicator, int *rank);
int MPI_Allreduce(const void *own, void *all, int count, int type, int operation, int communicator);
int MPI_Abort(int communicator, int code);
int MPI_Finalize(void);

/* With an argument, rank 1 aborts while the others wait for it. */
int main(int count, char **arguments) {
    int rank, sum;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(COMM_WORLD, &rank);
    if (count > 1 && rank == 1) {
        MPI_Abort(COMM_WORLD, 5);
        /* MPICH returns from that, and the ranks could finish before they are killed. */
        for (;;) pause();
    }
    MPI_Allreduce(&rank, &sum, 1, INT, SUM, COMM_WORLD);
    printf("%d:%d\n", rank, sum);
    return MPI_Finalize();
}
