/* Logs x = step to a run until a file appears, then prints how many points it logged.
 * Usage: steady_job RUN STOP_FILE [die]. With "die" it is killed instead of closing the run. */
#include <signal.h>
#include <stdio.h>
#include <steplog.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    steplog_run *run;
    if (argc < 3 || steplog_open(&run, argv[1], NULL) < 0)
        return 1;
    int step = 0;
    do {
        for (int burst = 0; burst < 20; burst++, step++) {
            if (steplog_scalar(run, "x", step, step) < 0)
                return 1;
        }
        (void)usleep(10000);
    } while (access(argv[2], F_OK) < 0);
    printf("%d\n", step);
    if (fflush(stdout) != 0 || (argc > 3 && raise(SIGKILL) != 0))
        return 1;
    return steplog_sync(run) < 0 || steplog_close(run) < 0;
}
