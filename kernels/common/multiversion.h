// Compiles a function once for each x86 vector width. The loader picks the widest that the CPU has.
#pragma once

#if defined(__x86_64__) && !defined(__clang__)
#define ROUTERLAB_MULTIVERSION __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define ROUTERLAB_MULTIVERSION
#endif
