"""Benchmarks on real Kafka, Redis and MinIO. Run them with `make bench`."""
