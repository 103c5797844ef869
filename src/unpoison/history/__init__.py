"""What is known of the past: lineage, the archive, snapshots and rounds, and the two ways to fold it again."""
