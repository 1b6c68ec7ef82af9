/* What librouterlab_worker.so exports to the program that hosts it: routerlab-worker, or Python through ctypes. */
#ifndef ROUTERLAB_WORKER_HOST_H
#define ROUTERLAB_WORKER_HOST_H

#ifdef __cplusplus
extern "C" {
#endif

/* Describes a tier of the host's: "FILE.py:FUNC", "python:NAME" or a peer's name. For the stage "route" it is like
 * rl_describe_tier, and `tier` is an rl_tier. For any other it is like rl_describe_stage. */
typedef const char* (*rl_tier_opener)(const char* stage, const char* target, void* tier);

/* Answers a command's requests on `socket` until it closes, then frees all that it made. It may be called again.
 * `opener` may be NULL. Returns 0, or 1 if the conversation broke off. */
__attribute__((visibility("default"))) int rl_worker_serve(int socket, rl_tier_opener opener);

/* For an opener: the tier was made from this file. The one that holds the tier comes first. */
__attribute__((visibility("default"))) void rl_worker_note_file(const char* path);

/* The CUDA toolkit that this was built with, such as 13000; or 0 if none. */
__attribute__((visibility("default"))) int rl_worker_cuda_version(void);

#ifdef __cplusplus
}
#endif

#endif /* ROUTERLAB_WORKER_HOST_H */
