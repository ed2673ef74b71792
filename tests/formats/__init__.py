"""Clusters that earlier versions stored, which every later version must open."""
