"""Logs as tables: reading them, and writing ours."""
