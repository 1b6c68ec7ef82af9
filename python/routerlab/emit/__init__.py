"""`router-report pr --emit-test`: a pytest of one kernel, for a tree that has torch and no routerlab."""
