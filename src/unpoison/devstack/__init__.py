"""Real Kafka, Redis and MinIO, and the four services, as local processes on loopback ports. No Docker is needed."""
