"""What the Python tests, benchmarks and oracles share. ./dev puts it on the path."""
