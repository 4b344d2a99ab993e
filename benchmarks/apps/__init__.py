"""The apps that the benchmarks serve."""
