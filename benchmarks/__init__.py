"""runlane beside its peers, on one PostgreSQL server in one run: `python -m benchmarks --help`."""
