"""Seeded simulators with known truth, for the example, the tests and the benchmarks."""
