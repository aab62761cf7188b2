"""Schedules, servers, work pools and alerts."""
