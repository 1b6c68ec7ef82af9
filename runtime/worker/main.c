/* Hosts the worker when no tier needs Python. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime/worker/host.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("routerlab-worker is started by router-verify and router-profile: run one of those\n", stderr);
    return 2;
  }
  return rl_worker_serve((int)strtol(argv[1], NULL, 10), NULL);
}
