"""Batches that exceed a device's memory, or a machine."""
