"""Kernels of plain loops in LLVM IR, built by llvmlite, for the CPU and for GPUs."""
