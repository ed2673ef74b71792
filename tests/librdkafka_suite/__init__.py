"""librdkafka's own integration suite, run against Wadi."""
