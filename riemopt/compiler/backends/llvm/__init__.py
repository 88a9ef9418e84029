"""CPU kernels: a graph as plain loops in LLVM IR, built by llvmlite."""
