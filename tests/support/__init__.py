"""Brokers, proxies and clients for the black-box tests. docs/testing.md describes them."""
