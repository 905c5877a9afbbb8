/* Sums the ranks with Open MPI. The tree has the library but not its headers. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char ompi_mpi_comm_world[], ompi_mpi_int[], ompi_mpi_op_sum[];
int MPI_Init(int *, char ***), MPI_Finalize(void), MPI_Comm_rank(void *, int *), MPI_Comm_size(void *, int *);
int MPI_Allreduce(const void *, void *, int, void *, void *, void *), MPI_Abort(void *, int);

int main(int argc, char **argv) {
    int rank, size, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(ompi_mpi_comm_world, &rank);
    MPI_Comm_size(ompi_mpi_comm_world, &size);
    const char *order = argc > 1 ? argv[1] : "";
    if (!strcmp(order, "wait")) puts("up"), fflush(stdout), pause();
    if (!strcmp(order, "abort") && rank == size - 1) MPI_Abort(ompi_mpi_comm_world, 42);
    MPI_Allreduce(&rank, &sum, 1, ompi_mpi_int, ompi_mpi_op_sum, ompi_mpi_comm_world);
    printf("%d ranks sum to %d\n", size, sum);
    return MPI_Finalize();
}
