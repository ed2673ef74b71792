"""Servers and disks that really fail, under load from real clients."""
