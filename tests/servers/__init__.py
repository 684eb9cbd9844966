"""Private servers on loopback, in temporary folders, for the tests and the benchmarks."""
