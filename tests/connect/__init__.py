"""Kafka Connect in distributed mode, run against Wadi."""
