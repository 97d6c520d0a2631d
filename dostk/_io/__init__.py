"""The archive, with its schemas and upgrades, and writing files safely."""
